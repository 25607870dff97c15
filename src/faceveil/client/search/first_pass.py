"""Close estimates of every subject's score, without protecting the probe under each of their keys."""

from collections.abc import Callable

import numpy as np

from faceveil.client.search.chunks import Chunk, dots, quantise
from faceveil.embeddings import Array, unit
from faceveil.schemes import PolyProtect, Rotation, Scheme
from faceveil.schemes.polyprotect import windows

Scorer = Callable[[Chunk], Array]  # a chunk to its (n, q) scores


def extras(scheme: Scheme, seeds: Array) -> Array:
    """What `scorer` needs to know about each of these keys."""
    if isinstance(scheme, Rotation):
        return np.empty((len(seeds), 0), np.uint8)
    if not isinstance(scheme, PolyProtect):
        return seeds
    coefficients, exponents = scheme.parameters(seeds)
    weights = np.zeros((len(seeds), scheme.m**2), np.float32)
    np.put_along_axis(weights, (exponents - 1) * scheme.m + np.arange(scheme.m), coefficients, axis=1)
    return weights


def scorer(scheme: Scheme, prepared: Array) -> Scorer:
    """For (q, d) prepared probes."""
    if isinstance(scheme, Rotation):
        return _cosines(prepared)
    each = [_polynomial(scheme, x) if isinstance(scheme, PolyProtect) else _mapping(scheme, x) for x in prepared]
    return lambda chunk: np.column_stack([score(chunk) for score in each]) * chunk.scales[:, None]


def _cosines(prepared: Array) -> Scorer:
    codes, scales = quantise(prepared)

    def score(chunk: Chunk) -> Array:
        scores = dots(chunk.codes, codes)
        scores *= scales
        scores *= chunk.scales[:, None]
        return scores

    return score


def _polynomial(scheme: PolyProtect, probe: Array) -> Scorer:
    """Under any key, the probe's template is a weighted sum of the same m * m vectors: each slot to each power."""
    slots = windows(probe[None], scheme.m, scheme.overlap)[0].T
    terms = np.cumprod(np.broadcast_to(slots, (scheme.m, *slots.shape)), axis=0).reshape(scheme.m**2, -1)
    (codes, scales), gram = quantise(terms), terms @ terms.T

    def score(chunk: Chunk) -> Array:
        lengths = np.sqrt(np.maximum(np.vecdot(chunk.extras @ gram, chunk.extras), 1e-30))
        return (dots(chunk.codes, codes) * chunk.extras) @ scales / lengths

    return score


def _mapping(scheme: Scheme, probe: Array) -> Scorer:
    def score(chunk: Chunk) -> Array:
        probes = np.broadcast_to(probe, (len(chunk.ids), len(probe)))
        return np.vecdot(unit(scheme.apply(probes, chunk.extras)), chunk.codes)

    return score
