"""One-to-many search: how often the right person comes first, and how often a stranger is taken for someone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from faceveil.embeddings import Array
from faceveil.errors import InputError

_SCORES_AT_ONCE = 4_000_000


@dataclass(frozen=True, eq=False)
class Searches:
    """What each of n probes found. A tie with another person counts against the probe.

    rank: (n,) the place of the probe's own gallery entry, from 1.
    own: (n,) the score of that entry.
    best_other: (n,) the best score of anyone else, which is what the probe would find if it were not enrolled.
    """

    rank: Array
    own: Array
    best_other: Array

    @classmethod
    def joined(cls, parts: Sequence["Searches"]) -> "Searches":
        return cls(*map(np.concatenate, zip(*((part.rank, part.own, part.best_other) for part in parts), strict=True)))

    def rank_rate(self, rank: int) -> float:
        """Closed set: the share of probes whose own entry is among the first `rank`."""
        return float(np.mean(self.rank <= rank))

    def threshold_at_fpir(self, fpir: float) -> float:
        """The lowest threshold at which at most `fpir` of the searches for strangers return someone."""
        if not 0 <= fpir < 1:
            raise InputError(f"A false positive identification rate is a fraction below 1, not {fpir}.")
        return float(np.nextafter(np.sort(self.best_other)[::-1][int(fpir * len(self.rank))], np.inf))

    def found(self, threshold: float) -> Array:
        """Open set: (n,) whether the own entry comes first and scores at least `threshold`."""
        return (self.rank == 1) & (self.own >= threshold)


def search(*, probes: Array, gallery: Array, mates: Array) -> Searches:
    """Searches `gallery` (g, k) with `probes` (n, k), all unit rows. `mates` (n,) is each probe's own gallery row."""
    if len(gallery) < 2 or not len(probes):
        raise InputError(f"A search needs a probe and two gallery entries, not {len(probes)} and {len(gallery)}.")
    step = max(1, _SCORES_AT_ONCE // len(gallery))
    parts = []
    for first in range(0, len(probes), step):
        scores = probes[first : first + step] @ gallery.T
        mine = np.arange(len(scores)), mates[first : first + step]
        own = scores[mine]
        scores[mine] = -np.inf
        parts.append(Searches(1 + np.count_nonzero(scores >= own[:, None], axis=1), own, scores.max(axis=1)))
    return Searches.joined(parts)
