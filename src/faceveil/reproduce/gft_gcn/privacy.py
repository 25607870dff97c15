"""The paper's evidence for privacy: the pre-image attack, correlations between templates, and entropies."""

from collections.abc import Callable
from functools import partial

import numpy as np

from faceveil.auditing.attacks.with_key import csa
from faceveil.embeddings import Array, unit
from faceveil.reproduce.gft_gcn.pairs import Pairs
from faceveil.schemes.diffusion import Diffusion

_BINS = 50  # as in the authors' code


def attack_success(
    scheme: Diffusion, victims: Array, start: Array, seeds: Array, thresholds: tuple[float, ...], steps: int
) -> dict[str, list[float]]:
    """For each attacker, the share of (n, d) `victims` whose template the guess matches at each threshold.

    The first of two `seeds` is the victims' key. Every attacker begins at the (d,) mean face `start`.
    """
    true_map, wrong_map = (partial(scheme.apply, seeds=seeds[[row]]) for row in range(2))
    templates = unit(true_map(victims))

    def search(protect: Callable[[Array], Array]) -> Array:
        return csa(protect, templates, start, steps=steps)

    guesses = {"no_template": unit(start), "wrong_key": search(wrong_map), "stolen_key": search(true_map)}
    scores = {attacker: np.vecdot(unit(true_map(guess)), templates) for attacker, guess in guesses.items()}
    return {attacker: [float(np.mean(found >= level)) for level in thresholds] for attacker, found in scores.items()}


def correlations(pairs: Pairs, first: Array, second: Array | None = None) -> dict[str, list[float]]:
    """The 5th, 25th, 50th, 75th and 95th percentiles of Eq. 11, for match and for mismatch pairs."""
    scores = pairs.scores(_centred(first), None if second is None else _centred(second))
    return {kind: np.percentile(values, [5, 25, 50, 75, 95]).tolist() for kind, values in scores._asdict().items()}


def information(before: Array, after: Array) -> dict[str, float]:
    """Figure 6's measures, as the authors' code defines them, averaged over the rows of two (n, k) arrays.

    Each treats one vector's k values as a sample. That overstates mutual information, so the same estimate is
    also given with the template's values shuffled, where the true figure is zero.
    """
    before, after = unit(before), unit(after)
    first, second = _bins(before), _bins(after)
    shuffled = np.random.default_rng(0).permuted(second, axis=1)
    entropy_before, entropy_after = _entropy(first), _entropy(second)
    return {
        "entropy_before": entropy_before,
        "entropy_after": entropy_after,
        "mutual_information": entropy_before + entropy_after - _entropy(first * _BINS + second),
        "mutual_information_floor": entropy_before + entropy_after - _entropy(first * _BINS + shuffled),
        "loss": float(np.mean(1 - np.abs(np.vecdot(unit(_centred(before)), unit(_centred(after)))))),
        "preservation": float(np.mean(1 / (1 + np.mean((before - after) ** 2, axis=1)))),
    }


def _centred(rows: Array) -> Array:
    return rows - rows.mean(axis=1, keepdims=True)


def _bins(rows: Array) -> Array:
    shares = (rows - rows.min(axis=1, keepdims=True)) / np.ptp(rows, axis=1, keepdims=True)
    return np.minimum((shares * _BINS).astype(int), _BINS - 1)


def _entropy(labels: Array) -> float:
    """The mean over rows, in bits."""
    shares = np.concatenate([np.unique(row, return_counts=True)[1] for row in labels]) / labels.shape[1]
    return float(-np.sum(shares * np.log2(shares)) / len(labels))
