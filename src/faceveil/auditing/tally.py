"""Genuine and impostor scores as histograms, kept per bundle of people so that people can be resampled."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from faceveil.auditing.estimates import BUNDLES, pair_weights, resampling_weights
from faceveil.embeddings import Array

TRIALS = 10

# Bins are even in the distance between unit vectors, so they are finest near a cosine of 1, where scores crowd.
_BINS = 4096
EDGES = 1 - 2 * np.linspace(0, 1, _BINS + 1) ** 2
_COARSER = 4
_BLOCK_ROWS = 600
_KEPT_SCORES = 200_000


@dataclass(frozen=True, eq=False)
class Curve:
    """(bins + 1,) shares of impostor and genuine scores above each of `EDGES`."""

    fmr: Array
    tmr: Array

    def eer(self) -> float:
        return float(np.interp(1.0, self.fmr + self.tmr, self.fmr))

    def tmr_at(self, fmr: float) -> float:
        return float(np.interp(fmr, self.fmr, self.tmr))

    def threshold_at(self, fmr: float) -> float:
        return float(np.interp(fmr, self.fmr, EDGES))


def blocks(codes: Array, rng: np.random.Generator, trials: int = TRIALS) -> Iterator[Array]:
    """For each trial, all rows dealt into blocks of whole people.

    Comparing only within blocks meets every genuine pair and a fair sample of impostor pairs, in linear time.
    """
    count = -(-len(codes) // _BLOCK_ROWS)
    for _ in range(trials):
        places = rng.permutation(int(codes.max()) + 1)[codes]
        order = np.argsort(places, kind="stable")
        cuts = np.searchsorted(places[order], places[order[np.arange(1, count) * len(codes) // count]])
        yield from np.split(order, cuts)


class Tally:
    """Counts the scores within blocks of the rows whose people are `codes`, and keeps a sample for export."""

    def __init__(self, codes: Array) -> None:
        self._codes = codes
        sizes = np.bincount(codes)
        self.repeated_people = int(np.count_nonzero(sizes > 1))
        self.genuine_pairs = int(sizes @ (sizes - 1)) // 2
        self._all_impostor_pairs = len(codes) * (len(codes) - 1) // 2 - self.genuine_pairs
        self._counts = np.zeros((min(len(sizes), BUNDLES), 3, _BINS), dtype=np.int64)  # impostor, genuine, self
        self._impostor_stride = 1 + TRIALS * len(codes) * min(len(codes), _BLOCK_ROWS) // (2 * _KEPT_SCORES)
        self._genuine_share = _KEPT_SCORES / (TRIALS * self.genuine_pairs + 1)
        self._kept_genuine: list[Array] = []
        self._kept_impostor: list[Array] = []
        self._rng = np.random.default_rng(0)

    def add(self, rows: Array, templates: Array) -> Array:
        """Counts all pairs of the unit `templates` (b, k) of these rows, and returns their (b, b) scores."""
        codes = self._codes[rows]
        scores = templates @ templates.T
        kinds = (codes[:, None] == codes).astype(np.int32)
        np.fill_diagonal(kinds, 2)
        bins = np.minimum(np.sqrt(np.maximum(1 - scores, 0) * (_BINS**2 / 2)), _BINS - 1).astype(np.int32)
        cells = (3 * (codes % BUNDLES).astype(np.int32)[:, None] + kinds) * _BINS + bins
        np.add.at(self._counts.reshape(-1), cells.ravel(), 1)

        # People stand in random order, so every so many cells are a fair sample of the impostors.
        some = slice(self._rng.integers(self._impostor_stride), None, self._impostor_stride)
        kinds[np.tri(len(rows), dtype=bool)] = 2  # each pair once
        genuine = scores[kinds == 1]
        self._kept_impostor.append(scores.ravel()[some][kinds.ravel()[some] == 0])
        self._kept_genuine.append(genuine[self._rng.random(len(genuine)) < self._genuine_share])
        return scores

    @property
    def impostor_pairs(self) -> int:
        """How many different impostor pairs were met, at most."""
        return min(int(self._counts[:, 0].sum()) // 2, self._all_impostor_pairs)

    def curve(self) -> Curve:
        return Curve(*_shares_above(self._counts[:, :2].sum(axis=0)))

    def resampled_curves(self) -> list[Curve]:
        """Curves for resampled people, over coarser bins: they give rates, but no thresholds."""
        weights = resampling_weights(len(self._counts))
        counts = self._counts[:, :2].reshape(len(self._counts), 2, -1, _COARSER) @ np.ones(_COARSER)
        impostor, genuine = pair_weights(weights) @ counts[:, 0], weights @ counts[:, 1]
        return list(map(Curve, _shares_above(impostor), _shares_above(genuine)))

    def sample(self) -> tuple[Array, Array]:
        """A bounded random sample of the genuine scores, and one of the impostor scores, each sorted."""
        return np.sort(np.concatenate(self._kept_genuine)), np.sort(np.concatenate(self._kept_impostor))


def _shares_above(histograms: Array) -> Array:
    # First-order weights can be negative, so a resampled sum may dip.
    sums = np.maximum.accumulate(np.pad(np.cumsum(histograms, axis=1), ((0, 0), (1, 0))), axis=1)
    return sums / np.maximum(sums[:, -1:], 1)
