"""How well a score tells templates of one person (mated) from templates of two (non-mated).

Both measures compare two histograms, so sampling noise alone lifts them above zero. Read a small value beside
the one that shuffled labels give.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from faceveil.embeddings import Array
from faceveil.errors import InputError
from faceveil.metrics.verification import as_scores

_MAX_BINS = 200
_NEAR_EVEN = 1.1  # odds at which D(s) is about 0.05


@dataclass(frozen=True, eq=False)
class Linkability:
    """Two histograms over the same bins, and the measures that follow from them.

    edges: (bins + 1,). A score on an edge counts towards the bin above.
    mated, non_mated: (bins,) shares of the scores.
    omega: the prior odds that a pair is mated. 1 is the worst case.
    """

    edges: Array
    mated: Array
    non_mated: Array
    omega: float = 1.0

    @property
    def local(self) -> Array:
        """(bins,) D(s) of Gomez-Barrero et al.: 0 where a score does not favour "mated", 1 where it proves it."""
        weighted = self.omega * self.mated
        return np.maximum(weighted - self.non_mated, 0) / np.maximum(weighted + self.non_mated, 1e-300)

    @property
    def dsys(self) -> float:
        """The mean of D(s) over mated pairs."""
        return min(float(self.local @ self.mated), 1.0)

    @property
    def maximal(self) -> float:
        """The maximal leakage from "mated or not" to the score, in bits: 0 to 1, whatever the prior."""
        return float(np.clip(np.log2(np.maximum(self.mated, self.non_mated).sum()), 0, 1))

    def unlinkable_range(self) -> tuple[float, float]:
        """The run of scores over which D(s) is near zero. A few noisy bins within it do not cut it short."""
        surplus = np.append(0, np.cumsum(_NEAR_EVEN * self.non_mated - self.mated))
        last = int(np.argmax(surplus - np.minimum.accumulate(surplus)))
        first = last - int(np.argmin(surplus[last::-1]))
        return float(self.edges[first]), float(self.edges[last])


def score_linkability(
    *, mated: ArrayLike, non_mated: ArrayLike, omega: float = 1.0, bins: int | None = None
) -> Linkability:
    """Histograms of both kinds of score.

    `bins` asks for that many bins of equal width. By default the bins hold equal shares of the scores and their
    number grows with the sample, which has less bias and does not depend on the score's scale.
    """
    same, other = as_scores(mated, "mated").astype(float), as_scores(non_mated, "non_mated").astype(float)
    if not 0 < omega < np.inf or (bins is not None and bins < 1):
        raise InputError(f"omega and bins must be positive, but are {omega} and {bins}.")
    if bins is None:
        edges = _equal_share_edges(same, other)
    else:
        edges = np.histogram_bin_edges(np.concatenate([same, other]), bins)
    shares = [np.histogram(scores, edges)[0] / len(scores) for scores in (same, other)]
    return Linkability(edges, shares[0], shares[1], omega)


def dsys(*, mated: ArrayLike, non_mated: ArrayLike, omega: float = 1.0, bins: int | None = None) -> float:
    """Overall linkability, from 0 (unlinkable) to 1. See `score_linkability` for the options."""
    return score_linkability(mated=mated, non_mated=non_mated, omega=omega, bins=bins).dsys


def maximal_linkability(*, mated: ArrayLike, non_mated: ArrayLike, bins: int | None = None) -> float:
    """The bits, from 0 to 1, that a score can give away about whether a pair is mated."""
    return score_linkability(mated=mated, non_mated=non_mated, bins=bins).maximal


def _equal_share_edges(same: Array, other: Array) -> Array:
    per_kind = int(np.clip(0.75 * np.cbrt(min(len(same), len(other))), 1, _MAX_BINS // 2))
    # The two sets of levels alternate, so that like distributions do not make slivers of bins.
    levels = (np.arange(per_kind) + 0.25) / per_kind
    inner = np.concatenate([np.quantile(same, levels), np.quantile(other, 1 - levels)])
    # A score that occurs many times, as a Hamming distance does, gets a bin of its own.
    pooled = np.sort(np.concatenate([same, other]))
    ties = inner[np.searchsorted(pooled, inner, "right") - np.searchsorted(pooled, inner, "left") > 1]
    above = np.nextafter([*ties, same.max(), other.max()], np.inf)
    return np.unique(np.concatenate([[same.min(), other.min()], inner, above]))
