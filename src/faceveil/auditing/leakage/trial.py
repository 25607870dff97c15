"""One attribute under attack: every person is judged by attackers who were trained on other people."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from faceveil.auditing.leakage.classifiers import Attacker, Lesson, discriminant
from faceveil.embeddings import Array
from faceveil.erase.components import single
from faceveil.erase.faces import LabelledFaces

FOLDS = 3

_RESAMPLES = 200


@dataclass(frozen=True, eq=False)
class Trial:
    """The labelled `rows` of a cohort, with their classes, people and folds."""

    rows: Array
    codes: Array
    persons: Array
    folds: Array
    seed: int

    @property
    def classes(self) -> int:
        return int(self.codes.max()) + 1

    def guesses(self, attacker: Attacker, known: Array, seen: Array | None = None) -> Array:
        """A class for each labelled row. The attacker learns from rows of `known`, and is shown those of `seen`."""
        known = known[self.rows]
        evidence = self._out_of_fold(attacker, known, known if seen is None else seen[self.rows], centred=True)
        # Raw scores favour the large classes. Weighing them anew, again on other people, finds the small ones.
        evidence = evidence / (evidence.std(axis=0) + 1e-12)
        return self._out_of_fold(discriminant, evidence, evidence, centred=False).argmax(axis=1)

    def accuracy(self, guesses: Array, weights: Array | None = None) -> float:
        """Balanced accuracy: the mean, over the classes, of the share that was recognised."""
        weights = np.ones(len(guesses)) if weights is None else weights
        totals = np.bincount(self.codes, weights)
        recognised = np.bincount(self.codes, weights * (guesses == self.codes))
        return float(np.mean(recognised[totals > 0] / totals[totals > 0]))

    def summary(self, guesses: dict[str, Array]) -> dict[str, Any]:
        """Each attacker's accuracy and the best one's, with a 95% interval from resampling people."""
        accuracies = {name: self.accuracy(guess) for name, guess in guesses.items()}
        best = max(accuracies, key=accuracies.__getitem__)
        draws = np.random.default_rng(self.seed).poisson(1, (_RESAMPLES, self.persons.max() + 1))
        resampled = [self.accuracy(guesses[best], draw[self.persons]) for draw in draws]
        return {
            "chance": 1 / self.classes,
            "accuracy": accuracies[best],
            "interval": np.quantile(resampled, [0.025, 0.975]).tolist(),
            "attacker": best,
            "attackers": accuracies,
        }

    def _out_of_fold(self, attacker: Attacker, known: Array, seen: Array, *, centred: bool) -> Array:
        parts = []
        for fold in range(FOLDS):
            taught = self.folds != fold
            codes, persons = self.codes[taught], self.persons[taught]
            # A person's second photo teaches less than another person's first.
            weights = np.bincount(persons)[persons] ** -0.5
            weights *= weights.sum() / (self.classes * np.bincount(codes, weights)[codes])
            scores = attacker(Lesson(known[taught], codes, single(weights), self.classes, self.seed), seen[~taught])
            # Each fold's model has an offset of its own, which must go before folds are compared.
            parts.append(scores - scores.mean(axis=0) if centred else scores)
        return np.concatenate(parts)[np.argsort(np.argsort(self.folds, kind="stable"))]


def trial(cohort: LabelledFaces, attribute: str, seed: int) -> Trial:
    labels = cohort.labels[attribute]
    rows = np.flatnonzero(labels.known)
    codes = np.unique(labels.codes[rows], return_inverse=True)[1]
    persons = np.unique(cohort.persons[rows], return_inverse=True)[1]
    # People are dealt out class by class, so that every fold has its share of a small one. A person with
    # conflicting labels counts for the rarest.
    rarest = np.full(persons.max() + 1, np.inf)
    np.minimum.at(rarest, persons, np.bincount(codes)[codes] + codes / (codes.max() + 1))
    dealt = np.lexsort((np.random.default_rng(seed).random(len(rarest)), rarest))
    return Trial(rows, codes, persons, np.argsort(dealt)[persons] % FOLDS, seed)
