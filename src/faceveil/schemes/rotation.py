"""The keyed rotation: it keeps every same-key score, and makes a template a uniformly random direction.

A dense random matrix for each record would cost a millisecond. Rounds of keyed sign flips and a Fourier transform
mix as well in microseconds. Short vectors give those rounds too little to mix, and get the dense matrix.
"""

from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np

from faceveil.embeddings import Array
from faceveil.keys.expansion import expand, normals
from faceveil.schemes.base import Scheme, Scorer
from faceveil.schemes.codes import dots, quantise

_DENSE_BELOW = 32
_MIN_ROUNDS = 5
_MIN_SIGNS = 1024
_SIGNS_OF_BYTE = 1 - 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float32)


@dataclass(frozen=True)
class Rotation(Scheme):
    """The default scheme: nothing but the rotation that ends every scheme."""

    name: ClassVar[str] = "rotation"
    is_identity: ClassVar[bool] = True
    keys_to_screen: ClassVar[int] = 1

    def apply(self, prepared: Array, seeds: Array) -> Array:
        return prepared

    def estimate(self, templates: Array, seeds: Array) -> Array:
        return templates

    def search_extras(self, seeds: Array) -> Array:
        return np.empty((len(seeds), 0), np.uint8)

    def search_scorer(self, probes: Array) -> Scorer:
        probe_codes, scales = quantise(probes)

        def score(codes: Array, extras: Array) -> Array:
            scores = dots(codes, probe_codes)
            scores *= scales
            return scores

        return score


def rotate(vectors: Array, keys: Array) -> Array:
    """(n, d) vectors under (n or 1, 32) key rows, as float32."""
    result = np.array(vectors, dtype=np.float32, order="C")
    if result.shape[1] < _DENSE_BELOW:
        return (_dense(keys, result.shape[1]) @ result[:, :, None])[:, :, 0].astype(np.float32)
    for sign_bits, window in _rounds(keys, result):
        _flip(result, sign_bits)
        np.fft.fft(window, norm="ortho", out=window)
    return result


def unrotate(templates: Array, keys: Array) -> Array:
    """The inverse of `rotate`."""
    result = np.array(templates, dtype=np.float32, order="C")
    if result.shape[1] < _DENSE_BELOW:
        return (result[:, None, :] @ _dense(keys, result.shape[1]))[:, 0].astype(np.float32)
    for sign_bits, window in reversed(_rounds(keys, result)):
        np.fft.ifft(window, norm="ortho", out=window)
        _flip(result, sign_bits)
    return result


def _rounds(keys: Array, values: Array) -> list[tuple[Array, Array]]:
    """For each round, its packed signs and the view of `values` that its transform covers."""
    dimension = values.shape[1]
    count, width, size = max(_MIN_ROUNDS, -(-_MIN_SIGNS // dimension)), _fast_width(dimension), -(-dimension // 8)
    sign_bits = expand(keys, b"rotation signs", count * size).reshape(len(keys), count, size)
    windows = values[:, :width].view(np.complex64), values[:, -width:].view(np.complex64)
    return [(sign_bits[:, number], windows[number % 2]) for number in range(count)]


def _flip(values: Array, sign_bits: Array) -> None:
    signs = _SIGNS_OF_BYTE.take(sign_bits, axis=0, mode="clip")
    values *= signs.reshape(len(signs), 8 * sign_bits.shape[1])[:, : values.shape[1]]


@cache
def _fast_width(dimension: int) -> int:
    """The most values whose pairs make a transform length with no prime factor above 11."""
    return 2 * next(pairs for pairs in range(dimension // 2, 0, -1) if pow(2 * 3 * 5 * 7 * 11, 16, pairs) == 0)


def _dense(keys: Array, dimension: int) -> Array:
    """Uniformly random orthogonal matrices. Fixing the signs of R's diagonal makes QR unique, and so unbiased."""
    gaussian = normals(keys, b"rotation matrix", dimension**2).reshape(-1, dimension, dimension)
    q, r = np.linalg.qr(gaussian.astype(np.float64))
    return q * np.sign(np.diagonal(r, axis1=1, axis2=2))[:, None, :]
