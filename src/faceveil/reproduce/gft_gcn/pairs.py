"""The balanced pairs of the paper's Appendix B, and the rates that it reports on them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from faceveil._runtime.blocks import map_blocks
from faceveil.embeddings import Array, unit
from faceveil.errors import CalibrationError
from faceveil.metrics import eer, roc

DISTANCE_EDGES = np.linspace(0, 2, 81)

_CURVE_POINTS = 300


class Scores(NamedTuple):
    match: Array
    mismatch: Array


@dataclass(frozen=True, eq=False)
class Pairs:
    match: Array  # (m, 2) rows
    mismatch: Array  # (m, 2)

    def scores(self, first: Array, second: Array | None = None) -> Scores:
        """Cosines. Each pair takes one row from `first` and the other from `second`, by default `first` again."""
        left = unit(first)
        right = left if second is None else unit(second)

        def cosines(pairs: Array) -> Array:
            return np.vecdot(left[pairs[:, 0]], right[pairs[:, 1]])

        return Scores(map_blocks(cosines, self.match), map_blocks(cosines, self.mismatch))


def balanced_pairs(codes: Array, generator: np.random.Generator) -> Pairs:
    """For a person with N scans: all N (N - 1) ordered pairs of them, and as many with other people's scans."""
    people, counts = np.unique(codes, return_counts=True)
    if len(people) < 2 or counts.max() < 2:
        raise CalibrationError(
            "The validation and test sets, 15% of the people each, both need two people and one with two scans. "
            "Add people or scans."
        )
    match, mismatch = [], []
    for person in people[counts > 1]:
        own, others = np.flatnonzero(codes == person), np.flatnonzero(codes != person)
        pairs = own[np.argwhere(~np.eye(len(own), dtype=bool))]
        match.append(pairs)
        mismatch.append(np.column_stack([pairs[:, 0], generator.choice(others, len(pairs))]))
    return Pairs(np.concatenate(match), np.concatenate(mismatch))


def pooled(scores: list[Scores]) -> Scores:
    return Scores(*map(np.concatenate, zip(*scores, strict=True)))


def f1(scores: Scores, threshold: float) -> float:
    accepted = np.sum(scores.match >= threshold)
    return float(2 * accepted / (accepted + np.sum(scores.mismatch >= threshold) + len(scores.match)))


def best_threshold(scores: Scores) -> float:
    """The threshold with the highest F1, placed halfway between the scores on either side of it."""
    curve = roc(genuine=scores.match, impostor=scores.mismatch)
    accepted = curve.tmr * len(scores.match)
    best = int(np.argmax(accepted / (accepted + curve.fmr * len(scores.mismatch) + len(scores.match))))
    return float(np.mean(curve.thresholds[max(best - 1, 0) : best + 1], dtype=float))


def accuracy(validation: Scores, test: Scores) -> dict[str, Any]:
    """Rates, curves and histograms of the test people, at the threshold that suits the validation people best."""
    threshold = best_threshold(validation)
    curve = roc(genuine=test.match, impostor=test.mismatch)
    # The curve lies close to a corner, so points are spaced evenly in the logarithms of both error rates.
    along = np.log(curve.fnmr + 1 / len(test.match)) - np.log(curve.fmr + 1 / len(test.mismatch))
    kept = np.unique(along.searchsorted(np.linspace(along[0], along[-1], _CURVE_POINTS)))
    return {
        "eer": eer(genuine=test.match, impostor=test.mismatch),
        "threshold": threshold,
        "f1": f1(test, threshold),
        "roc": {"fmr": curve.fmr[kept], "tmr": curve.tmr[kept]},
        "distances": {
            kind: np.histogram(np.clip(1 - cosines, 0, 2), DISTANCE_EDGES)[0] / len(cosines)
            for kind, cosines in test._asdict().items()
        },
    }
