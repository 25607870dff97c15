"""Trains the diffusion scheme's phi on frozen embeddings, with the losses of GFT-GCN's Eq. 4 to 8."""

import math
from dataclasses import astuple, dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from faceveil._runtime.files import PathLike
from faceveil.embeddings import Array, unit
from faceveil.errors import CalibrationError, InputError, require
from faceveil.fitting.training import Schedule, Tree, train
from faceveil.metrics.pairs import CosineBins, PairScores
from faceveil.schemes.diffusion import CODE_SIZE, MAX_STEPS, Diffusion, KeyMaterial, expand_keys, widen

MIN_PEOPLE = 6

_HIDDEN = 32
_PEOPLE_PER_HIDDEN_UNIT = 4  # the weights start from principal components, which must not span anybody's face
_BASIS_ROWS = 1024
_INPUT_SCALE = 0.3  # keeps tanh nearly linear at the start
_CROSS_KEY_COSINE = 0.1  # the expected mean |cos| of one face under two keys that the width must reach
_MAX_COPIES = 64  # enough for a vector with all its energy in one pair
_VALIDATION_SHARE = 0.15
_VALIDATION_PEOPLE, _VALIDATION_SAMPLES = 128, 4
_BATCH_PEOPLE = 24
_MAX_BATCHES_PER_EPOCH = 16
_LEARNING_RATE = 2e-3
_EER_ALLOWANCE, _EER_PENALTY = 0.001, 200.0


@dataclass(frozen=True)
class LossWeights:
    """The paper's coefficients, at the values of its authors' code. Zero takes a term out."""

    lambda_imp: float = 7.0
    lambda_diff: float = 1.0
    beta_imp: float = 6.0
    beta_other: float = 2.0
    lambda_u: float = 0.5
    lambda_d: float = 0.3
    margin: float = 0.1


class Losses(NamedTuple):
    discriminability: Any  # Eq. 4
    contrastive: Any  # Eq. 5
    unlinkability: Any  # Eq. 6
    diversity: Any  # Eq. 7
    total: Any  # Eq. 8


class _TwoKeyBatch(NamedTuple):
    start: Array  # (2, n, width): Z_0, once for each key
    codes: Array  # (n,)
    key: KeyMaterial  # two keys, shaped to broadcast against `start`


def fit_diffusion(
    prepared: Array,
    codes: Array,
    *,
    steps: int = 50,
    seed: int = 0,
    loss_weights: LossWeights | None = None,
    epochs: int = 8,
    checkpoint: PathLike | None = None,
) -> Diffusion:
    """A diffusion of `steps` steps for vectors like `prepared` (n, d), whose people are `codes` (n,).

    15% of the people are held out. They choose the epoch, by its loss, among those that do not raise their EER.
    """
    jax = require("jax", extra="train")
    weights = loss_weights or LossWeights()
    _check_settings(steps, weights)
    prepared = unit(prepared)
    generator = np.random.default_rng(seed)
    codes, people = _repeated_people(codes, len(prepared), generator)
    held_out = min(max(round(_VALIDATION_SHARE * len(people)), 2), _VALIDATION_PEOPLE)
    validation_people, people = people[:held_out], people[held_out:]

    seen = np.flatnonzero(~np.isin(codes, [codes[rows[0]] for rows in validation_people]))
    sample = generator.permutation(seen)[:_BASIS_ROWS]
    hidden = min(_HIDDEN, len(np.unique(codes[sample])) // _PEOPLE_PER_HIDDEN_UNIT)
    frame = _Frame.of(prepared[sample], steps, hidden)

    def batch_of(rows: Array, generator: np.random.Generator) -> _TwoKeyBatch:
        start = widen(prepared[rows], frame.copies)
        key = expand_keys(generator.integers(256, size=(2, 8), dtype=np.uint8), steps, start.shape[1])
        return _TwoKeyBatch(np.stack([start, start]), codes[rows], KeyMaterial(*(part[..., None, :] for part in key)))

    def draw_batch(generator: np.random.Generator) -> _TwoKeyBatch:
        chosen = generator.choice(len(people), min(_BATCH_PEOPLE, len(people)), replace=False)
        return batch_of(np.concatenate([generator.choice(people[one], 2, replace=False) for one in chosen]), generator)

    def loss(free: Tree, batch: _TwoKeyBatch) -> Any:
        templates = frame.scheme(free).diffuse(batch.start, batch.key, jax.numpy, jax.lax.fori_loop)
        return diffusion_losses(batch.start[0], templates, batch.codes, weights, frame.baseline, jax.numpy).total

    held = batch_of(np.concatenate([rows[:_VALIDATION_SAMPLES] for rows in validation_people]), generator)
    allowed_eer = _same_key_eer(held.start, held.codes) + _EER_ALLOWANCE

    def validate(free: Tree) -> float:
        templates = frame.scheme(free).diffuse(held.start, held.key)
        total = diffusion_losses(held.start[0], templates, held.codes, weights, frame.baseline).total
        return float(total) + _EER_PENALTY * max(_same_key_eer(templates, held.codes) - allowed_eer, 0)

    # Few samples make short epochs, so that phi cannot move far on little evidence.
    batches = min(math.ceil(sum(map(len, people)) / (2 * _BATCH_PEOPLE)), _MAX_BATCHES_PER_EPOCH)
    trained = train(
        frame.starting_weights(),
        loss=loss,
        draw_batch=draw_batch,
        validate=validate,
        schedule=Schedule(epochs, batches, _LEARNING_RATE, patience=3),
        seed=seed,
        checkpoint=checkpoint,
        settings=weights,
        description="Training the diffusion",
    )
    return frame.scheme(trained.weights)


def diffusion_losses(
    originals: Array, templates: Array, codes: Array, weights: LossWeights, baseline: float = 0.0, xp: ModuleType = np
) -> Losses:
    """The losses of (n, d) vectors of the people `codes`, given their (2, n, k) templates under two keys.

    Same-key cosines are measured from `baseline`, the mean cosine of two strangers. With zero, this is the paper.
    """

    def directions(rows: Array) -> Array:
        return rows / xp.linalg.norm(rows, axis=-1, keepdims=True)

    def mean(values: Array, mask: Array) -> Any:
        return xp.mean(values * mask) / xp.mean(mask)

    originals, templates = directions(originals), directions(templates)
    before = (originals @ originals.T - baseline) / (1 - baseline)
    same_key = (templates @ templates.swapaxes(1, 2) - baseline) / (1 - baseline)
    two_keys = templates[0] @ templates[1].T
    same_person = codes[:, None] == codes
    genuine, impostor = same_person & ~xp.eye(len(codes), dtype=bool), ~same_person

    discriminability = (
        mean((before - same_key) ** 2, genuine)
        + weights.lambda_imp * mean(same_key**2, impostor)
        + weights.lambda_diff * mean(two_keys**2, same_person)
    )
    contrastive = (
        mean(1 - same_key, genuine)
        + weights.beta_imp * mean(xp.maximum(same_key - weights.margin, 0), impostor)
        + weights.beta_other * xp.mean(xp.maximum(two_keys - weights.margin, 0))
    )
    unlinkability = mean(xp.abs(two_keys), same_person)
    diversity = xp.mean(xp.abs(xp.diagonal(two_keys)))
    total = discriminability + contrastive + weights.lambda_u * unlinkability + weights.lambda_d * diversity
    return Losses(discriminability, contrastive, unlinkability, diversity, total)


@dataclass(frozen=True, eq=False)
class _Frame:
    """Whitened coordinates for phi's weights, so that one learning rate suits every embedding model."""

    dimension: int
    steps: int
    copies: int
    mean: Array  # (width,)
    components: Array  # (hidden, width), orthonormal
    spreads: Array  # (hidden,)

    @classmethod
    def of(cls, sample: Array, steps: int, hidden: int) -> "_Frame":
        copies = _copies_needed(sample)
        start = widen(sample, copies)
        mean = start.mean(axis=0)
        _, values, components = np.linalg.svd(start - mean, full_matrices=False)
        spreads = values[:hidden] / len(start) ** 0.5
        if spreads[0] < 1e-3 * len(mean) ** 0.5:
            raise CalibrationError("The vectors all point the same way, so there is nothing to train on. Check them.")
        # An SVD's signs are arbitrary, and would make a fit depend on the machine.
        components = components[:hidden] * np.copysign(np.float32(1), components[:hidden].sum(axis=1, keepdims=True))
        return cls(sample.shape[1], steps, copies, mean, components, np.maximum(spreads, spreads[0] / 20))

    @property
    def baseline(self) -> float:
        """The mean cosine of two strangers."""
        return float(np.mean(self.mean**2))

    def starting_weights(self) -> Tree:
        """A phi that only turns, and so starts with every same-key score intact."""
        hidden, width = self.components.shape
        squares = {"encoder": (hidden, hidden), "decoder": (hidden, hidden), "key_encoder": (CODE_SIZE, hidden)}
        shapes = squares | {"bias": (hidden,), "shift": (hidden,), "reach": (width // 2,)}
        return {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}

    def scheme(self, free: Tree) -> Diffusion:
        whiten = self.components.T * (_INPUT_SCALE / self.spreads)
        colour = self.components * (self.spreads[:, None] / (_INPUT_SCALE * self.steps))
        encoder = whiten + whiten @ free["encoder"]
        return Diffusion(
            dimension=self.dimension,
            steps=self.steps,
            encoder=encoder,
            key_encoder=free["key_encoder"] / CODE_SIZE,
            bias=free["bias"] - self.mean @ encoder,
            decoder=free["decoder"] @ colour,
            shift=free["shift"] @ colour,
            reach=np.pi + free["reach"],
        )


def _copies_needed(sample: Array) -> int:
    """Under two keys, a face's cosine is a sum of its pairs' shares of its energy times cosines of random angles."""
    pairs = widen(sample, 1).reshape(len(sample), 2, -1)
    shares = np.mean(pairs**2, axis=1) / pairs.shape[2]
    expected = np.mean(np.sqrt(np.sum(shares**2, axis=1) / np.pi))
    return min(math.ceil((expected / _CROSS_KEY_COSINE) ** 2), _MAX_COPIES)


def _repeated_people(codes: Array, rows: int, generator: np.random.Generator) -> tuple[Array, list[Array]]:
    """Integer codes, and the row numbers of each person who has several, all in random order."""
    if np.shape(codes) != (rows,):
        raise InputError(f"There are {rows} vectors, but their people have shape {np.shape(codes)}. Give one a row.")
    _, codes, counts = np.unique(codes, return_inverse=True, return_counts=True)
    groups = np.split(np.lexsort((generator.random(rows), codes)), np.cumsum(counts)[:-1])
    people = [groups[code] for code in generator.permutation(np.flatnonzero(counts > 1))]
    if len(people) < MIN_PEOPLE:
        raise CalibrationError(
            f"The diffusion scheme trains on at least {MIN_PEOPLE} people with two or more samples, and has "
            f"{len(people)}. Add people, or use the rotation scheme."
        )
    return codes.astype(np.int32), people


def _check_settings(steps: int, weights: LossWeights) -> None:
    if not isinstance(steps, int) or not 1 <= steps <= MAX_STEPS:
        raise InputError(f"The diffusion takes 1 to {MAX_STEPS} steps, not {steps}. The paper uses 50.")
    if not all(0 <= weight < math.inf for weight in astuple(weights)):
        raise InputError(f"Loss weights must be zero or more, and finite. Found {weights}.")


def _same_key_eer(templates: Array, codes: Array) -> float:
    """Over all pairs within each key, for (keys, n, k) templates."""
    scores = PairScores(codes, CosineBins(unit(templates[0])), groups=np.zeros_like(codes))
    for rows in map(unit, templates):
        scores.add_block(np.arange(len(codes)), rows @ rows.T)
    return scores.eer()
