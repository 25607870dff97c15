"""The cosines of all pairs of rows, counted into fine bins so that the pairs themselves are never held."""

from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise

import numpy as np

from faceveil._runtime.progress import track
from faceveil.embeddings import Array
from faceveil.errors import InputError
from faceveil.metrics.verification import Roc

MAX_ROWS = 12_000

_BINS = 16_384
_TILE_ROWS = 512
_MAX_SAMPLES_A_PERSON = 200
_RANGE_SAMPLE_ROWS = 256


@dataclass(frozen=True, eq=False)
class PairScores:
    """Counts of same-person and different-person scores.

    People are dealt into groups, whose spread gives the uncertainty that comes from having drawn these people.
    """

    edges: Array  # (bins + 1,) the lowest score of each bin; the first bin takes all lower ones too
    genuine: Array  # (groups, bins)
    impostor: Array  # (groups, bins); a pair counts once for each of its two people
    people: int

    def roc(self) -> Roc:
        if not self.genuine.any():
            raise InputError("Nobody has two samples, so there are no genuine scores. Give people with several.")
        return Roc(self.edges, self.fmr_curve(), 1 - _share_reaching(self.genuine.sum(axis=0)))

    def fmr_curve(self) -> Array:
        """The FMR at each edge."""
        if not self.impostor.any():
            raise InputError("All rows belong to one person, so there are no impostor scores. Give several people.")
        return _share_reaching(self.impostor.sum(axis=0))

    def fmr_standard_error(self) -> Array:
        """The standard error of `fmr_curve`, over draws of as many people."""
        totals = self.impostor.sum(axis=1, keepdims=True)
        reaching = np.hstack([self.impostor[:, ::-1].cumsum(axis=1)[:, ::-1], np.zeros_like(totals)])
        return 2 * np.linalg.norm(reaching - totals * self.fmr_curve(), axis=0) / totals.sum()

    def eer(self) -> float:
        return self.roc().eer()

    def threshold_at_fmr(self, fmr: float) -> float:
        return float(self.edges[np.argmax(self.fmr_curve() <= fmr)])

    def tmr_at_fmr(self, fmr: float) -> float:
        return self.tmr_at(self.threshold_at_fmr(fmr))

    def tmr_at(self, threshold: float) -> float:
        return float(np.interp(threshold, self.edges, self.roc().tmr))

    def fmr_at(self, threshold: float) -> float:
        return float(np.interp(threshold, self.edges, self.fmr_curve()))


def pair_scores(
    vectors: Array, codes: Array, *, max_rows: int = MAX_ROWS, min_groups: int = 1, seed: int = 0
) -> PairScores:
    """Scores between (n, d) unit rows, where equal `codes` mean one person. Past `max_rows`, a sample of people.

    A standard error needs a few dozen groups.
    """
    rows, people = sample_people(codes, max_rows, seed)
    vectors = vectors[rows]
    starts = np.flatnonzero(np.diff(people, prepend=-1))
    group_count = min(max(min_groups, -(-len(rows) // _TILE_ROWS)), len(starts))
    bounds = [int(group[0]) for group in np.array_split(starts, group_count)] + [len(rows)]
    groups = [slice(*pair) for pair in pairwise(bounds)]

    # Off-centre embeddings score in a narrow band, which the bins must resolve.
    sample = vectors[:: -(-len(rows) // _RANGE_SAMPLE_ROWS)]
    low = max(-1.0, 1 - 1.5 * (1 - float((sample @ sample.T).min())) - 1e-3)
    edges = np.linspace(low, 1 + 1e-6, _BINS + 1)

    def count(scores: Array) -> Array:
        scores -= low
        scores *= _BINS / (edges[-1] - low)
        return np.bincount(scores.clip(0, _BINS - 1, out=scores).astype(np.intp).ravel(), minlength=_BINS)

    genuine, impostor = np.zeros((2, len(groups), _BINS), np.int64)
    for first, second in track(list(combinations_with_replacement(range(len(groups)), 2)), "Comparing pairs"):
        scores = vectors[groups[first]] @ vectors[groups[second]].T
        if first == second:
            same = people[groups[first], None] == people[groups[first]]
            genuine[first] = count(scores[np.triu(same, 1)])
            scores = scores[np.triu(~same, 1)]
        counts = count(scores)
        impostor[first] += counts
        impostor[second] += counts
    return PairScores(edges, genuine, impostor, len(starts))


def sample_people(codes: Array, max_rows: int, seed: int = 0) -> tuple[Array, Array]:
    """At most `max_rows` row indices with each person's together and people in random order, and their new codes."""
    if not len(codes):
        raise InputError("There are no vectors to compare. Give a table with at least two rows.")
    codes = np.unique(codes, return_inverse=True)[1]
    shuffled = np.random.default_rng(seed).permutation(codes.max() + 1)[codes]
    rows = np.argsort(shuffled, kind="stable")
    sample_number = np.arange(len(rows)) - np.searchsorted(shuffled[rows], shuffled[rows])
    rows = rows[sample_number < _MAX_SAMPLES_A_PERSON][:max_rows]
    return rows, shuffled[rows]


def _share_reaching(counts: Array) -> Array:
    return np.append(counts[::-1].cumsum()[::-1], 0) / counts.sum()
