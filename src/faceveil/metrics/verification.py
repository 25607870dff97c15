"""Error rates of one-to-one comparison. A score equal to the threshold is a match."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from faceveil.embeddings import Array
from faceveil.errors import InputError

_SAMPLE = 16_384
_SAMPLE_ERROR = 0.015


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
        after = max(int(np.argmax(gap >= 0)), 1)
        return float(np.interp(0, gap[after - 1 : after + 1], self.fmr[after - 1 : after + 1]))

    def interpolated_tmr(self, fmr: float) -> float:
        """The TMR on the straight line between the two points around `fmr`."""
        return float(np.interp(fmr, self.fmr[::-1], self.tmr[::-1]))


def roc(*, genuine: ArrayLike, impostor: ArrayLike) -> Roc:
    """A point for every distinct score."""
    return _roc_between(as_scores(genuine, "genuine"), as_scores(impostor, "impostor"), -np.inf, np.inf)


def eer(*, genuine: ArrayLike, impostor: ArrayLike) -> float:
    """The equal error rate. All scores tied gives 0.5."""
    mated, others = as_scores(genuine, "genuine"), as_scores(impostor, "impostor")
    # Only scores near the crossing need sorting. A sample says where that is, and the exact counts confirm it.
    rough = roc(genuine=mated[:: 1 + len(mated) // _SAMPLE], impostor=others[:: 1 + len(others) // _SAMPLE])
    ends = (rough.fnmr - rough.fmr).searchsorted([-_SAMPLE_ERROR, _SAMPLE_ERROR])
    near = _roc_between(mated, others, rough.thresholds[ends[0] - 1], rough.thresholds[ends[1]])
    if near.fnmr[0] < near.fmr[0] and near.fnmr[-1] >= near.fmr[-1]:
        return near.eer()
    return roc(genuine=mated, impostor=others).eer()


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


def _roc_between(mated: Array, others: Array, low: float, high: float) -> Roc:
    """The points from the threshold `low` up to `high`, which is the last."""
    inside, skipped = [], []
    for scores in (mated, others):
        reaching = scores[scores >= np.float64(low)]
        inside.append(np.sort(reaching[reaching < np.float64(high)]))
        skipped.append(len(scores) - len(reaching))
    # A stable sort only has to merge the two runs.
    merged = np.sort(np.concatenate([*inside, [high]]), kind="stable")
    thresholds = merged[np.append(True, merged[1:] != merged[:-1])]
    rejected = [below + scores.searchsorted(thresholds) for below, scores in zip(skipped, inside, strict=True)]
    return Roc(thresholds, (len(others) - rejected[1]) / len(others), rejected[0] / len(mated))
