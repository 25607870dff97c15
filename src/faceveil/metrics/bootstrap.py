"""95% confidence intervals from resampling people: the scores of one person rise and fall together."""

from functools import cache

import numpy as np

from faceveil.embeddings import Array

# Beyond this many, people are resampled in bundles, which gives the same intervals in bounded memory.
BUNDLES = 256

_REPLICATES = 400


def bundle_totals(codes: Array, columns: Array | int = 0, values: Array | None = None, width: int = 1) -> Array:
    """(bundles, width): `values`, or ones, summed by column and by the bundle of the people `codes`."""
    cells = codes % BUNDLES * width + columns
    bundles = min(int(codes.max()) + 1, BUNDLES)
    return np.bincount(cells.ravel(), values, bundles * width).reshape(bundles, width)


def resample(totals: Array, *, pairs: bool = False) -> Array:
    """(replicates, ...) sums of (bundles, ...) totals over resampled people. Every figure gets the same resamples.

    pairs: the totals count pairs, once for each of the two people. A resample holds a pair w1 w2 times, which is
        w1 + w2 - 1 to first order. That can be negative.
    """
    weights = _weights(len(totals))
    return (2 * weights - 1 if pairs else weights) @ totals


def interval(replicates: Array) -> tuple[float, float]:
    """The middle 95% of a resampled rate."""
    low, high = np.clip(np.quantile(replicates, [0.025, 0.975]), 0, 1)
    return float(low), float(high)


@cache
def _weights(bundles: int) -> Array:
    """(replicates, bundles): how often each resample holds each bundle."""
    return np.random.default_rng(bundles).multinomial(bundles, np.full(bundles, 1 / bundles), _REPLICATES).astype(float)
