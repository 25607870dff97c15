"""Vectors as 8-bit codes, the form in which a search holds templates and its first pass scores them."""

import numpy as np

from faceveil.embeddings import Array

_PACK_FROM = 3  # with fewer probes, laying them out for the matrix kernel costs more than it saves


def quantise(vectors: Array) -> tuple[Array, Array]:
    """(n, k) int8 codes and (n,) scales, whose product is within half a scale of `vectors`."""
    scales = np.maximum(np.abs(vectors).max(axis=1), 1e-30) / 127
    scaled = vectors / scales[:, None]
    return np.rint(scaled, out=scaled).astype(np.int8), scales


def dots(codes: Array, probes: Array) -> Array:
    """(n, q) float32: the exact products of two sets of codes."""
    import numkong  # here, so that loading a profile needs NumPy alone

    if len(probes) >= _PACK_FROM:
        return np.asarray(numkong.dots_packed(codes, numkong.dots_pack(probes))).astype(np.float32)
    result = np.empty((len(codes), len(probes)), np.float32)
    for column, probe in enumerate(probes):
        result[:, column] = numkong.dot(codes, probe)
    return result
