"""Training the graph network with the Siamese contrastive loss, and the two baselines that it is measured against."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg

from faceveil._runtime.files import PathLike
from faceveil.embedders.mesh.model import as_stored
from faceveil.embedders.mesh.network import Network, Weights, forward
from faceveil.embeddings import Array, group_sums
from faceveil.errors import require
from faceveil.fitting.training import Schedule, train
from faceveil.metrics.pairs import pair_scores

DIMENSION = 96
MARGIN = 0.9

_CHANNELS, _SUMMARY = 8, 128
_SHRINKAGES = (0.3, 0.03, 0.003, 0.0003)
_EVENNESS = 1.75  # at 2 the strong directions weigh alike; at 1 the strongest few would decide every cosine
_PEOPLE_PER_BATCH = 256
_HARDEST_SHARE = 0.25
_LEARNING_RATE = 1e-3
_PATIENCE = 6


def fit_plain(features: Array, codes: Array, validation_features: Array, validation_codes: Array) -> Network:
    """The paper's ablation without a GCN: the standardised coefficients themselves."""
    return _standardiser(features, {"linear": np.eye(features[0].size, dtype=np.float32)})


def fit_lda(features: Array, codes: Array, validation_features: Array, validation_codes: Array) -> Network:
    """Linear discriminant analysis, with the shrinkage that suits the validation people best."""
    network = _standardiser(features, {})
    rows, counts = network.standardise(features).reshape(len(features), -1), np.bincount(codes)
    # Float32 sums would drown the small within-person variances, which matter most.
    means = group_sums(rows, codes) / counts[:, None].astype(np.float32)
    rows -= means[codes]
    within, between = _scatter(rows) / max(len(rows) - len(counts), 1), _scatter(means) / len(counts)
    variances, axes = scipy.linalg.eigh(within)
    size, candidates = len(within), []
    for shrinkage in _SHRINKAGES:
        whiten = axes / np.sqrt(variances.clip(0) + shrinkage * max(variances.mean(), 1e-6))
        top = [size - min(DIMENSION, size, len(counts) - 1), size - 1]
        ratios, directions = scipy.linalg.eigh(whiten.T @ between @ whiten, subset_by_index=top)
        # Directions count by how much of their variance is the person's, and not the scan's.
        signal = (ratios - np.mean(1 / counts)).clip(1e-3)
        gains = signal / (1 + signal) ** _EVENNESS
        linear = whiten @ directions * np.sqrt(gains / np.mean(gains * (1 + signal)))
        candidates.append(replace(network, weights={"linear": as_stored(linear[:, ::-1])}))
    return min(candidates, key=lambda candidate: _error(candidate, validation_features, validation_codes))


def fit_gcn(
    features: Array,
    codes: Array,
    validation_features: Array,
    validation_codes: Array,
    *,
    start: Network | None = None,
    epochs: int = 20,
    seed: int = 0,
    checkpoint: PathLike | None = None,
) -> Network:
    """From (n, K, 10) features and (n,) person codes. It begins as `start`, or as LDA, and keeps its best epoch."""
    jax = require("jax", extra="train")
    first = start or fit_lda(features, codes, validation_features, validation_codes)
    rows, counts = first.standardise(features), np.bincount(codes)
    order, firsts, repeated = np.argsort(codes, kind="stable"), np.cumsum(counts) - counts, np.flatnonzero(counts > 1)
    people_per_batch = min(_PEOPLE_PER_BATCH, len(repeated))
    initial = _initial_weights(features.shape, first.dimension, np.random.default_rng(seed)) | first.weights
    discriminants = initial.pop("linear")

    def assemble(trained: Weights) -> Weights:
        # Adam's equal steps would wreck LDA's finely balanced weights, so it only mixes their outputs.
        return {name: array for name, array in trained.items() if name != "mix"} | {
            "linear": discriminants @ trained["mix"]
        }

    def draw_batch(rng: np.random.Generator) -> Array:
        people = rng.choice(repeated, people_per_batch, replace=False)
        one = rng.integers(counts[people])
        other = (one + rng.integers(1, counts[people])) % counts[people]
        return rows[order[np.r_[firsts[people] + one, firsts[people] + other]]]

    def finished(trained: Weights) -> Network:
        return replace(first, weights={name: as_stored(array) for name, array in assemble(trained).items()})

    result = train(
        initial,
        loss=lambda trained, batch: _batch_loss(jax, forward(jax.numpy, assemble(trained), batch)),
        draw_batch=draw_batch,
        validate=lambda trained: _error(finished(trained), validation_features, validation_codes),
        schedule=Schedule(epochs, max(len(rows) // (2 * people_per_batch), 10), _LEARNING_RATE, _PATIENCE),
        seed=seed,
        checkpoint=checkpoint,
        description="Training the graph network",
    )
    return finished(result.weights)


def contrastive_loss(xp: Any, similarities: Any, same_person: Any, margin: float = MARGIN) -> Any:
    """The paper's Eq. 2, whose d is read as the cosine similarity of each pair."""
    distances = 1 - similarities
    return xp.mean(same_person * distances + (1 - same_person) * xp.maximum(0, margin - distances))


def _batch_loss(jax: Any, outputs: Any) -> Any:
    """The loss on equal numbers of the hardest match and mismatch pairs. Rows i and i + n/2 are one person."""
    xp = jax.numpy
    first, second = xp.split(outputs / xp.sqrt(xp.sum(outputs**2, axis=1, keepdims=True) + 1e-12), 2)
    scores, count = first @ second.T, max(round(_HARDEST_SHARE * len(first)), 1)
    matches = -jax.lax.top_k(-xp.diagonal(scores), count)[0]
    mismatches = jax.lax.top_k((scores - 3 * xp.eye(len(first))).max(axis=1), count)[0]
    return contrastive_loss(xp, xp.concatenate([matches, mismatches]), np.repeat([1.0, 0.0], count))


def _initial_weights(shape: tuple[int, ...], dimension: int, rng: np.random.Generator) -> Weights:
    _, nodes, descriptors = shape

    def random(*shape: int) -> Array:
        return (rng.standard_normal(shape) / np.sqrt(np.prod(shape[:-1]))).astype(np.float32)

    zeros = partial(np.zeros, dtype=np.float32)
    return {
        "mix": np.eye(dimension, dtype=np.float32),
        "first": random(2, descriptors, _CHANNELS),
        "first_bias": zeros((nodes, _CHANNELS)),
        "second": random(2, _CHANNELS, _CHANNELS),
        "second_bias": zeros((nodes, _CHANNELS)),
        "gather": random(nodes * _CHANNELS, _SUMMARY),
        "context": random(dimension, _SUMMARY),
        "gather_bias": zeros(_SUMMARY),
        "readout": zeros((_SUMMARY, dimension)),
    }


def _standardiser(features: Array, weights: Weights) -> Network:
    mean, scale = (moment(features, axis=0, dtype=float).astype(np.float32) for moment in (np.mean, np.std))
    return Network(mean, np.maximum(scale, 1e-6), weights)


def _scatter(rows: Array) -> Array:
    blocks = np.array_split(rows, len(rows) // 2000 + 1)
    return sum((block.T @ block for block in blocks), np.zeros((rows.shape[1],) * 2))


def _error(network: Network, features: Array, codes: Array) -> float:
    """The EER, steadied by the misses at stricter thresholds: alone, it hangs on a handful of pairs."""
    scores = pair_scores(network.apply(features), codes)
    return scores.eer() + sum(1 - scores.tmr_at_fmr(fmr) for fmr in (1e-3, 1e-4)) / 10
