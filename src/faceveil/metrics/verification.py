"""Error rates of one-to-one comparison. A score equal to the threshold is a match."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from faceveil.embeddings import Array
from faceveil.errors import InputError


@dataclass(frozen=True, eq=False)
class Roc:
    """Error rates at rising thresholds, from accepting everyone to accepting nobody. A DET plots the same points."""

    thresholds: Array
    fmr: Array
    fnmr: Array

    @property
    def tmr(self) -> Array:
        return 1 - self.fnmr

    def eer(self) -> float:
        """Where the straight line between the two points around it has FMR equal to FNMR."""
        gap = self.fnmr - self.fmr
        after = int(np.argmax(gap >= 0))
        return float(np.interp(0, gap[after - 1 : after + 1], self.fmr[after - 1 : after + 1]))


def roc(*, genuine: ArrayLike, impostor: ArrayLike) -> Roc:
    """A point for every distinct score."""
    mated, others = np.sort(as_scores(genuine, "genuine")), np.sort(as_scores(impostor, "impostor"))
    return _roc_at(np.append(np.unique(np.concatenate([mated, others])), np.inf), mated, others)


def eer(*, genuine: ArrayLike, impostor: ArrayLike) -> float:
    """The equal error rate. All scores tied gives 0.5."""
    mated, others = np.sort(as_scores(genuine, "genuine")), np.sort(as_scores(impostor, "impostor"))

    def crossed(threshold: np.floating) -> bool:
        rejected, accepted = mated.searchsorted(threshold), len(others) - others.searchsorted(threshold)
        return int(rejected) * len(others) >= int(accepted) * len(mated)

    # Only the scores next to the crossing matter, so the rest of the curve is never built.
    near = [np.array([np.inf], mated.dtype)]
    mated, others = (scores.astype(np.result_type(mated, others), copy=False) for scores in (mated, others))
    for scores in (mated, others):
        crossing = bisect_left(scores, True, key=crossed)
        near.append(scores[max(crossing - 1, 0) : crossing + 1])
    return _roc_at(np.unique(np.concatenate(near)), mated, others).eer()


def threshold_at_fmr(*, impostor: ArrayLike, fmr: float) -> float:
    """The lowest threshold that at most a share `fmr` of the impostor scores reach."""
    scores = as_scores(impostor, "impostor")
    if not 0 <= fmr <= 1:
        raise InputError(f"An FMR is a fraction from 0 to 1, found {fmr}. For 0.1%, give 0.001.")
    allowed = int(fmr * len(scores) + 1e-9)
    if allowed >= len(scores):
        return -np.inf
    highest_rejected = np.partition(scores, -allowed - 1)[-allowed - 1]
    return float(np.nextafter(highest_rejected, scores.dtype.type(np.inf)))


def tmr_at_fmr(*, genuine: ArrayLike, impostor: ArrayLike, fmr: float) -> float:
    """The share of genuine scores that reach `threshold_at_fmr`."""
    mated, others = as_scores(genuine, "genuine"), as_scores(impostor, "impostor")
    threshold = threshold_at_fmr(impostor=others.astype(np.result_type(mated, others), copy=False), fmr=fmr)
    return float(np.mean(mated >= np.float64(threshold)))


def as_scores(scores: ArrayLike, name: str) -> Array:
    """A flat array of finite floats, with at least one."""
    try:
        values = np.asarray(scores).ravel()
        values = values if values.dtype in (np.float32, np.float64) else values.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(f"The {name} scores must be a list of numbers.") from None
    if not values.size:
        raise InputError(f"There are no {name} scores. Give at least one.")
    if not np.isfinite(values).all():
        raise InputError(f"The {name} scores hold NaN or an infinite value. Remove those comparisons.")
    return values


def _roc_at(thresholds: Array, mated: Array, others: Array) -> Roc:
    accepted = len(others) - others.searchsorted(thresholds)
    return Roc(thresholds, accepted / len(others), mated.searchsorted(thresholds) / len(mated))
