"""What the paper measures: rates on the balanced pairs of its Appendix B, its evidence for privacy, and times."""

import statistics
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from faceveil._runtime.blocks import map_blocks
from faceveil.auditing.attacks.with_key import csa
from faceveil.embedders.mesh.reference import Reference
from faceveil.embedders.mesh.registration import register_file
from faceveil.embedders.mesh.spectral import gft
from faceveil.embedders.mesh.surface import Mesh
from faceveil.embeddings import Array, unit
from faceveil.errors import CalibrationError
from faceveil.metrics import eer, roc
from faceveil.schemes.diffusion import Diffusion

DISTANCE_EDGES = np.linspace(0, 2, 81)

_CURVE_POINTS = 300
_BINS = 50  # as in the authors' code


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


def cpu_seconds(work: Callable[[], object], repeats: int = 7) -> float:
    """The median on one core. Processor time stays true while other tasks of the grid run."""
    with threadpool_limits(1):
        return statistics.median(timeit.repeat(work, timer=time.thread_time, number=1, repeat=repeats))


def scan_stages(ply: bytes, reference: Reference, coefficients: tuple[int, ...]) -> tuple[Mesh, dict[str, Any]]:
    """The registered face, and the seconds from its file to its features.

    The published transform, timed for comparison, solves for each mesh's own basis.
    """
    register = partial(register_file, ply, "scan.ply", reference)
    scan, fit = register()
    face = reference.mesh(fit.depths)
    return face, {
        "vertices": len(scan.vertices),
        "preparation": cpu_seconds(register, 3),
        "features": {k: cpu_seconds(partial(reference.features, fit.depths[None], k)) for k in coefficients},
        "own_graph": {k: cpu_seconds(partial(gft, face, k), 1) for k in coefficients},
    }
