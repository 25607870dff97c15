"""Spectral diffusion, the protection of GFT-GCN (Felouat, Wang and Echizen): Eq. 3 with a key-conditioned phi."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist
from types import ModuleType
from typing import ClassVar, NamedTuple

import numpy as np

from faceveil.embeddings import Array
from faceveil.errors import DimensionError
from faceveil.keys import expansion as keys
from faceveil.schemes.base import Scheme

Step = Callable[[int, Array], Array]
Loop = Callable[[int, int, Step, Array], Array]  # as jax.lax.fori_loop

CODE_SIZE = 16
MAX_STEPS = 1000

_FIRST_BETA, _LAST_BETA = 1e-6, 1e-4
_BLOCK_VALUES = 2**15  # a block of rows stays in the processor's cache through all the steps


class KeyMaterial(NamedTuple):
    """All that the map takes from m keys."""

    code: Array  # (m, CODE_SIZE) normals: the network's view of the key
    angles: Array  # (m, width / 2) in (-1, 1)
    noise: Array  # (steps, m, width) normals


def expand_keys(seeds: Array, steps: int, width: int) -> KeyMaterial:
    """The material of (m, 8) seeds."""
    # A byte for each noise value, because hashing and converting them is most of a fresh key's cost.
    noise = _normal_quantiles().take(keys.expand(seeds, b"diffusion noise", steps * width))
    return KeyMaterial(
        code=keys.normals(seeds, b"diffusion code", CODE_SIZE),
        angles=_angles(seeds, width),
        noise=noise.reshape(len(seeds), steps, width).swapaxes(0, 1),
    )


def widen(vectors: Array, copies: int) -> Array:
    """Z_0 for (n, d) unit vectors: (n, width) with a mean square of one, and the same cosines.

    Value j pairs with value j + width / 2. Short or lopsided vectors need copies, to have enough pairs to turn.
    """
    if vectors.shape[1] % 2:
        vectors = np.pad(vectors, ((0, 0), (0, 1)))
    halves = vectors.reshape(len(vectors), 2, vectors.shape[1] // 2) * np.float32(np.sqrt(vectors.shape[1]))
    return np.tile(halves, copies).reshape(len(vectors), copies * vectors.shape[1])


def python_loop(first: int, last: int, step: Step, state: Array) -> Array:
    for index in range(first, last):
        state = step(index, state)
    return state


@dataclass(frozen=True, eq=False, repr=False)
class Diffusion(Scheme):
    """Z_t = Z_{t-1} + sqrt(beta_t) noise_t + (1 - beta_t) phi(Z_{t-1}, key), for t = 1 to `steps`.

    phi(Z, key) = (turn_key(Z) - Z) + tanh(Z encoder + code_key key_encoder + bias) decoder + shift

    The turn is the key's scale on the skip connection: it multiplies each pair of values by a complex number of
    length one. A real scale, applied at every step, would let a few values swamp the rest.
    """

    name: ClassVar[str] = "diffusion"
    keys_to_screen: ClassVar[int] = 3  # it is nearly an isometry, under any key
    trainer: ClassVar[str] = "faceveil.fitting.diffusion:fit_diffusion"

    dimension: int
    steps: int
    encoder: Array  # (width, hidden)
    key_encoder: Array  # (CODE_SIZE, hidden)
    bias: Array  # (hidden,)
    decoder: Array  # (hidden, width)
    shift: Array  # (width,)
    reach: Array  # (width / 2,) the largest angle by which a key turns each pair, over all the steps

    def __post_init__(self) -> None:
        if not isinstance(self.steps, int) or not 1 <= self.steps <= MAX_STEPS:
            raise ValueError(f"A diffusion takes 1 to {MAX_STEPS} steps.")
        width, hidden = np.shape(self.encoder)
        found = [np.shape(array) for array in (self.key_encoder, self.bias, self.decoder, self.shift, self.reach)]
        if found != [(CODE_SIZE, hidden), (hidden,), (hidden, width), (width,), (width / 2,)]:
            raise ValueError(f"The diffusion's weights have shapes {found}, which do not fit {(width, hidden)}.")
        if not isinstance(self.dimension, int) or not 0 < self.dimension <= width or width % self._padded:
            raise ValueError(f"A diffusion of width {width} cannot take vectors of dimension {self.dimension}.")

    def __repr__(self) -> str:
        return f"Diffusion(steps={self.steps}, width={self.width}, hidden={len(self.bias)})"

    @property
    def width(self) -> int:
        return len(self.shift)

    @property
    def copies(self) -> int:
        return self.width // self._padded

    @property
    def _padded(self) -> int:
        return self.dimension + self.dimension % 2

    def output_dimension(self, dimension: int) -> int:
        if dimension != self.dimension:
            raise DimensionError(
                f"Found vectors of dimension {dimension}, but this diffusion was trained on {self.dimension}. "
                "Train one on these vectors."
            )
        return self.width

    def apply(self, prepared: Array, seeds: Array) -> Array:
        """Z_T, (n, width) and of about unit length, for (n, d) unit vectors under (n or 1, 8) seeds."""
        templates = np.empty((len(prepared), self.output_dimension(prepared.shape[1])), np.float32)
        shared = expand_keys(seeds, self.steps, self.width) if len(seeds) == 1 else None
        block = max(_BLOCK_VALUES // self.width, 16)
        for start in range(0, len(prepared), block):
            rows = slice(start, start + block)
            key = shared or expand_keys(seeds[rows], self.steps, self.width)
            templates[rows] = self.diffuse(widen(prepared[rows], self.copies), key)
        return templates

    def estimate(self, templates: Array, seeds: Array) -> Array:
        """Roughly the (n, d) vectors behind (n, width) templates, found by undoing the keys' turns alone."""
        first, second = np.split(templates, 2, axis=1)
        angles = _angles(seeds, self.width) * self.reach
        cos, sin = np.cos(angles), np.sin(angles)
        halves = np.stack([cos * first + sin * second, cos * second - sin * first], axis=1)
        vectors = halves.reshape(len(templates), 2, self.copies, self._padded // 2).sum(axis=2) / self.copies**0.5
        return vectors.reshape(len(templates), self._padded)[:, : self.dimension]

    def diffuse(self, start: Array, key: KeyMaterial, xp: ModuleType = np, loop: Loop = python_loop) -> Array:
        """The forward process from Z_0 (..., width), in NumPy or JAX. The key's arrays broadcast against it."""
        half = self.width // 2
        betas = xp.linspace(_FIRST_BETA, _LAST_BETA, self.steps, dtype=xp.float32)
        kept, spread = 1 - betas, xp.sqrt(betas)
        angles = key.angles * self.reach / self.steps
        own = xp.tile(xp.cos(angles) - 1, 2)
        partner = xp.concatenate([-xp.sin(angles), xp.sin(angles)], axis=-1)
        bias = key.code @ self.key_encoder + self.bias

        def phi(state: Array) -> Array:
            # In place where NumPy allows it; JAX rebinds the name.
            change = xp.concatenate([state[..., half:], state[..., :half]], axis=-1)
            change *= partner
            change += own * state
            change += xp.tanh(state @ self.encoder + bias) @ self.decoder
            change += self.shift
            return change

        def step(t: int, state: Array) -> Array:
            following = phi(state)
            following *= kept[t]
            following += spread[t] * key.noise[t]
            following += state
            return following

        return loop(0, self.steps, step, start) / self.width**0.5


def _angles(seeds: Array, width: int) -> Array:
    return 2 * keys.uniforms(seeds, b"diffusion angles", width // 2) - 1


@cache
def _normal_quantiles() -> Array:
    return np.array([NormalDist().inv_cdf((byte + 0.5) / 256) for byte in range(256)], np.float32)
