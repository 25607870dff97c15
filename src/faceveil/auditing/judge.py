"""Marking an attacker's rebuilt faces: would the unprotected system take them for their targets?"""

from dataclasses import dataclass

import numpy as np

from faceveil.auditing.attacks.search import directions
from faceveil.auditing.cohort import Cohort
from faceveil.auditing.estimates import FMRS, Section, rate
from faceveil.embeddings import Array


@dataclass(frozen=True, eq=False)
class Judge:
    """targets: (n, d) unit faces, one for each of n people."""

    targets: Array
    cohort: Cohort

    @classmethod
    def of(cls, cohort: Cohort, count: int, rng: np.random.Generator) -> "Judge":
        sample = cohort.evaluation
        return cls(sample.vectors[sample.pick(rng.permutation(sample.count)[:count], 1, rng)[:, 0]], cohort)

    def success(self, rebuilt: Array) -> Section:
        """The share of (n, d) `rebuilt` faces that match their target, beside the control.

        The control gives the attack someone else's template. A row of zeros stands for no answer.
        There may be fewer rows than targets; they are then for the first ones.
        """
        count = len(rebuilt)
        matched = rebuilt @ self.targets[:count].T >= self.cohort.thresholds[self.cohort.fmr]
        people, own = np.arange(count), matched.diagonal()
        return rate("success", own, people) | rate("control", (matched.sum(axis=0) - own) / (count - 1), people)

    def mark(self, rebuilt: Array) -> Section:
        """`success`, with its value at each threshold and how close the rebuilt faces come."""
        scores = rebuilt @ self.targets.T
        own, thresholds = scores.diagonal(), self.cohort.thresholds
        return self.success(rebuilt) | {
            "by_fmr": {str(fmr): float(np.mean(own >= thresholds[fmr])) if fmr in thresholds else None for fmr in FMRS},
            "mean_cosine": float(own.mean()),
            "picks_owner": float(np.mean(np.count_nonzero(scores >= own[:, None], axis=1) == 1)),
        }

    def mean_face(self) -> Section:
        """The marks for answering every target with the mean of other people, which takes no template."""
        return self.mark(directions(np.tile(self.cohort.prior.mean, (len(self.targets), 1))))


def strongest(attacks: dict[str, Section], measure: str = "success") -> Section:
    """The figures of the attack that does best, with its name and all the attacks."""
    name = max(attacks, key=lambda attack: (attacks[attack][measure], attacks[attack].get("mean_cosine", 0)))
    return {**attacks[name], "attack": name, "attacks": attacks}
