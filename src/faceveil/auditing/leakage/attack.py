"""Every attacker against one set of vectors. Each person is judged by attackers who were trained on other people."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from faceveil.auditing.leakage.classifiers import CLASSIFIERS, Attacker, Lesson, discriminant, views
from faceveil.auditing.leakage.inverting import PreimageSearch
from faceveil.embeddings import Array, Embeddings
from faceveil.erase.components import single
from faceveil.erase.faces import LabelledFaces
from faceveil.erase.labels import MAX_CLASSES, MIN_CLASS_PEOPLE, Labels, large_classes, read_labels
from faceveil.errors import CalibrationError
from faceveil.metrics.bootstrap import bundle_totals, interval, resample

# The two that are quick enough for a whole curve.
QUICK_ATTACKERS = ("linear, whitened", "kernel, whitened")

_FOLDS = 3
_MAX_ROWS = 4000
_MAX_ROWS_EACH = 4
_MAX_ATTRIBUTES = 6


@dataclass(frozen=True)
class Guessing:
    """Balanced accuracies on one attribute: the best attacker's, with its 95% interval, and each attacker's."""

    chance: float
    accuracy: float
    interval: tuple[float, float]
    attacker: str
    attackers: dict[str, float]


def attribute_accuracy(
    vectors: Array, people: Embeddings, *, attackers: Sequence[str] = tuple(CLASSIFIERS), seed: int = 0
) -> dict[str, Guessing]:
    """How well each attribute is guessed from `vectors`, such as stored templates, a row for each of `people`'s."""
    judges, _ = pick_judges(np.asarray(vectors, np.float32), people, list(people.attributes), seed)
    return attack(judges.vectors, judges, list(judges.labels), attackers, seed) if judges.labels else {}


def pick_judges(
    vectors: Array,
    people: Embeddings,
    names: Sequence[str],
    seed: int,
    always: Sequence[str] = (),
    rows: int = _MAX_ROWS,
) -> tuple[LabelledFaces, dict[str, str]]:
    """A bounded sample with the attributes that can be attacked, and why the others cannot."""
    labels = {name: read_labels(name, people.attributes[name]) for name in names if name in people.attributes}
    sample = LabelledFaces(vectors, people.person_codes(), labels).at_most(rows, rows_each=_MAX_ROWS_EACH, seed=seed)
    kept: dict[str, Labels] = {}
    skipped = {name: f"The data has no column {name!r}." for name in names if name not in labels}
    for name, drawn in sample.labels.items():
        if len(kept) >= _MAX_ATTRIBUTES and name not in always:
            skipped[name] = f"{name!r} was left out: only the first {_MAX_ATTRIBUTES} attributes are attacked."
            continue
        try:
            kept[name] = large_classes(name, drawn, sample.persons)
        except CalibrationError:
            skipped[name] = f"{name!r} was left out: it needs 2 to {MAX_CLASSES} classes of {MIN_CLASS_PEOPLE} people."
    return LabelledFaces(sample.vectors, sample.persons, kept), skipped


def attack(
    vectors: Array,
    cohort: LabelledFaces,
    attributes: Sequence[str],
    attackers: Sequence[str],
    seed: int,
    erase: Callable[[Array], Array] | None = None,
) -> dict[str, Guessing]:
    """How well each attribute is guessed from `vectors`, which have a row for each of the cohort's.

    attackers: classifiers, each either with every view ("mlp") or with one ("mlp, raw").
    erase: the public map from the cohort's own vectors to `vectors`, which adds the inverting attacker.
    """
    inputs = views(vectors)
    pairs = {
        f"{name}, {view}": (classifier, rows)
        for name, classifier in CLASSIFIERS.items()
        for view, rows in inputs.items()
        if {name, f"{name}, {view}"} & set(attackers) and (view != "fully whitened" or name == "linear")
    }
    if "trees, raw" in pairs:
        pairs["trees, raw"] = CLASSIFIERS["trees"], vectors  # trees split along the vectors' own axes
    search = None if erase is None else PreimageSearch(cohort.vectors, erase)
    results = {}
    for attribute in attributes:
        run = trial(cohort, attribute, seed)
        guesses = {name: run.guesses(classifier, rows) for name, (classifier, rows) in pairs.items()}
        if search is not None:
            faces, erased = search.faces(cohort.vectors), search.erased(cohort.vectors)
            guesses["inverting"] = run.guesses(search.evidence, faces, erased)
        results[attribute] = run.summary(guesses)
    return results


def quick_leakage(results: dict[str, Guessing]) -> float:
    """The mean, over the attributes, of the better of the two quick attackers."""
    return float(np.mean([max(each.attackers[name] for name in QUICK_ATTACKERS) for each in results.values()]))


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

    def summary(self, guesses: dict[str, Array]) -> Guessing:
        sizes = bundle_totals(self.persons, self.codes, width=self.classes)
        hits = {
            name: bundle_totals(self.persons, self.codes, guess == self.codes, self.classes)
            for name, guess in guesses.items()
        }
        accuracies = {name: float(_balanced(right.sum(axis=0), sizes.sum(axis=0))) for name, right in hits.items()}
        best = max(accuracies, key=accuracies.__getitem__)
        bounds = interval(_balanced(resample(hits[best]), resample(sizes)))
        return Guessing(1 / self.classes, accuracies[best], bounds, best, accuracies)

    def _out_of_fold(self, attacker: Attacker, known: Array, seen: Array, *, centred: bool) -> Array:
        parts = []
        for fold in range(_FOLDS):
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
    return Trial(rows, codes, persons, np.argsort(dealt)[persons] % _FOLDS, seed)


def _balanced(hits: Array, sizes: Array) -> Array:
    """Balanced accuracy from (..., classes) counts: the mean share that was recognised, over the classes present."""
    return np.mean(hits / np.maximum(sizes, 1), axis=-1, where=sizes > 0)
