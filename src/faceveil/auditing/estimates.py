"""Figures with 95% confidence intervals, from resampling people: the scores of one person rise and fall together."""

from functools import cache
from typing import Any

import numpy as np

from faceveil.embeddings import Array

Section = dict[str, Any]  # a part of the report, ready for JSON

FMRS = (1e-4, 1e-3, 1e-2)
REPLICATES = 400
# Beyond this many, people are resampled in bundles, which gives the same intervals in bounded memory.
BUNDLES = 256
# A rate is reported only if the data holds enough cases to expect this many events.
FEWEST_EVENTS = 3


@cache
def resampling_weights(bundles: int) -> Array:
    """(REPLICATES, bundles): how often each resample holds each bundle. The same for every figure."""
    return np.random.default_rng(bundles).multinomial(bundles, np.full(bundles, 1 / bundles), REPLICATES).astype(float)


def pair_weights(weights: Array) -> Array:
    """Weights for counts of pairs that each of the two people is credited with.

    A resample holds a pair w1 w2 times, which is w1 + w2 - 1 to first order.
    """
    return 2 * weights - 1


def figure(name: str, value: float, replicates: Array, cases: int) -> Section:
    """{name: value, name_interval: [low, high]} for a rate over so many independent `cases`."""
    low, high = np.clip(np.quantile(replicates, [0.025, 0.975]), 0, 1)
    # Where nothing or everything happened, all resamples agree. The rule of three bounds what was not seen.
    unseen = min(3 / cases, 1.0)
    low, high = (1 - unseen if value == 1 else low), (unseen if value == 0 else high)
    return {name: float(value), f"{name}_interval": [float(min(low, value)), float(max(high, value))]}


def unsupported(name: str) -> Section:
    return {name: None, f"{name}_interval": None}


def rate(name: str, hits: Array, codes: Array, tries: Array | None = None, *, pairs: bool = False) -> Section:
    """The figure sum(hits) / sum(tries), from (n,) counts for rows of the people `codes`. One try a row by default."""
    tries = np.ones(len(hits)) if tries is None else tries
    counted = tries > 0
    people, index = np.unique(codes[counted], return_inverse=True)
    if len(people) < 2:
        return unsupported(name)
    hits, tries = (np.bincount(index % BUNDLES, counts[counted]) for counts in (hits, tries))
    weights = resampling_weights(len(hits))
    weights = pair_weights(weights) if pairs else weights
    cases = len(people) * (len(people) - 1) // 2 if pairs else len(people)
    return figure(name, hits.sum() / tries.sum(), weights @ hits / np.maximum(weights @ tries, 1e-9), cases)


def supports(fmr: float, impostor_pairs: int) -> bool:
    return fmr * impostor_pairs >= FEWEST_EVENTS
