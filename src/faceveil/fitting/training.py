"""The one training loop: Adam in JAX, with progress, early stopping and checkpoints that a later run resumes."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import safetensors.numpy

from faceveil._runtime import files
from faceveil._runtime.paths import file_path
from faceveil._runtime.progress import track
from faceveil.embeddings import Array
from faceveil.errors import CalibrationError, FormatError, InputError, require

Tree = Any  # arrays in nested dicts, lists or tuples

_MAX_CHECKPOINT_BYTES = 4 * 2**30
_MAX_GRADIENT_NORM = 1.0
_WARMUP_SHARE = 0.05


@dataclass(frozen=True)
class Schedule:
    """The learning rate warms up, then follows a cosine to zero. `patience` epochs without a new best end training."""

    epochs: int
    batches_per_epoch: int
    learning_rate: float = 1e-3
    patience: int = 10
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        for name in ("epochs", "batches_per_epoch", "learning_rate", "patience"):
            if not getattr(self, name) > 0:
                raise InputError(f"Training needs {name} above zero, not {getattr(self, name)}.")


@dataclass(frozen=True, eq=False)
class Trained:
    weights: Tree  # NumPy arrays, from the epoch that validated best
    validation: tuple[float, ...]  # of the starting weights, then after each epoch

    @property
    def epochs(self) -> int:
        return len(self.validation) - 1

    @property
    def best_epoch(self) -> int:
        return int(np.argmin(self.validation))


def train(
    weights: Tree,
    *,
    loss: Callable[[Tree, Tree], Any],
    draw_batch: Callable[[np.random.Generator], Tree],
    validate: Callable[[Tree], float],
    schedule: Schedule,
    seed: int = 0,
    checkpoint: files.PathLike | None = None,
    settings: object = None,
    description: str = "Training",
) -> Trained:
    """Minimises `loss(weights, batch)`, on a GPU where JAX finds one.

    draw_batch: gives NumPy arrays, of the same shapes each time, and takes all its randomness from the generator.
    validate: scores NumPy weights on held-out people; lower is better. The starting weights compete too.
    checkpoint: a file written after every epoch. A run that resumes from it ends as an unbroken run would.
    settings: whatever else shapes the loss. Its repr, with the start and the first batch, tells runs apart.
    """
    jax, optax = require("jax", extra="train"), require("optax", extra="train")
    batches = schedule.epochs * schedule.batches_per_epoch
    rate = optax.warmup_cosine_decay_schedule(0.0, schedule.learning_rate, int(_WARMUP_SHARE * batches), batches)
    optimiser = optax.chain(
        optax.clip_by_global_norm(_MAX_GRADIENT_NORM), optax.adamw(rate, weight_decay=schedule.weight_decay)
    )

    @jax.jit
    def step(weights: Tree, moments: Tree, batch: Tree) -> tuple[Tree, Tree]:
        updates, moments = optimiser.update(jax.grad(loss)(weights, batch), moments, weights)
        return optax.apply_updates(weights, updates), moments

    moments = jax.jit(optimiser.init)(weights)
    result = Trained(weights, (float(validate(weights)),))
    if checkpoint is not None:
        arrays, layout = jax.tree.flatten((weights, moments, weights))
        first_batch = jax.tree.leaves(draw_batch(np.random.default_rng(seed)))
        run = _run_id([*arrays, *first_batch], (schedule, seed, settings))
        if file_path(checkpoint, "checkpoint").exists():
            arrays, validation = _load(checkpoint, run, len(arrays))
            weights, moments, best = layout.unflatten(arrays)
            result = Trained(best, validation)

    for epoch in track(range(result.epochs, schedule.epochs), description):
        if result.epochs - result.best_epoch >= schedule.patience:
            break
        generator = np.random.default_rng([seed, epoch])
        for _ in range(schedule.batches_per_epoch):
            weights, moments = step(weights, moments, draw_batch(generator))
        result = _after_epoch(result, jax.device_get(weights), validate)
        if checkpoint is not None:
            _save(checkpoint, run, jax.tree.leaves((weights, moments, result.weights)), result.validation)
    return result


def _after_epoch(result: Trained, weights: Tree, validate: Callable[[Tree], float]) -> Trained:
    score = float(validate(weights))
    if not math.isfinite(score):
        raise CalibrationError(f"Training diverged in epoch {result.epochs + 1}. Lower the learning rate.")
    result = replace(result, validation=(*result.validation, score))
    return replace(result, weights=weights) if result.best_epoch == result.epochs else result


def _run_id(arrays: list[Array], settings: object) -> Array:
    digest = hashlib.sha256(repr(settings).encode())
    for array in arrays:
        # Shapes and coarse values only: the last bits vary with the machine and its thread count.
        digest.update(f"{np.shape(array)} {np.abs(np.asarray(array, np.float64)).sum():.2e}".encode())
    return np.frombuffer(digest.digest(), np.uint8)


def _save(path: files.PathLike, run: Array, arrays: list[Array], validation: tuple[float, ...]) -> None:
    tensors = {str(index): np.array(array, order="C") for index, array in enumerate(arrays)}
    files.write_bytes(path, safetensors.numpy.save(tensors | {"run": run, "validation": np.array(validation)}))


def _load(path: files.PathLike, run: Array, count: int) -> tuple[list[Array], tuple[float, ...]]:
    content = files.read_bytes(path, kind="checkpoint", limit=_MAX_CHECKPOINT_BYTES)
    try:
        tensors = safetensors.numpy.load(content)
        if not np.array_equal(tensors["run"], run):
            raise InputError(
                f"The checkpoint {path} comes from other data or settings. Delete it, or choose another path."
            )
        return [tensors[str(index)] for index in range(count)], tuple(tensors["validation"].tolist())
    except (safetensors.SafetensorError, KeyError):
        raise FormatError(f"{path} is damaged or not a checkpoint. Delete it, or choose another path.") from None
