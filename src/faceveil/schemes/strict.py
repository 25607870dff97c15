"""The PolyProtect paper's strict choice of parameters, for people who use the bare map.

It hides a link from the matcher's own score only. A linker that first rebuilds the faces still finds it.
"""

import secrets
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from faceveil.embeddings import Array, as_matrix, check_vectors
from faceveil.errors import InputError
from faceveil.keys.expansion import SEED_BYTES
from faceveil.schemes.polyprotect import power_terms, random_parameters, term_weights

TRIES_PER_TOLERANCE = 100
TOLERANCE_STEP = 0.01


@dataclass(frozen=True, eq=False, repr=False)
class StrictParameters:
    """coefficients, exponents: (m,) or (n, m). tolerance: () or (n,), by how much the range had to widen."""

    coefficients: Array
    exponents: Array
    tolerance: Array


def strict_parameters(
    vectors: ArrayLike,
    used_coefficients: ArrayLike,
    used_exponents: ArrayLike,
    score_range: tuple[float, float],
    *,
    overlap: int = 2,
    m: int = 5,
    limit: int = 50,
    random_bytes: Callable[[int], bytes] = secrets.token_bytes,
) -> StrictParameters:
    """New parameters under which a face scores within `score_range` against itself under each used set.

    vectors: the new sample, (d,), or (n, d) for n people.
    used_coefficients, used_exponents: (p, m), or (n, p, m); empty for a first enrolment.
    score_range: cosines, from `metrics.score_linkability(...).unlinkable_range()` on other people.
    After every 100 failed tries, the range widens by 0.01 on each side.
    """
    faces = check_vectors(as_matrix(vectors))
    low, high = score_range
    if not -1.001 <= low <= high <= 1.001:
        raise InputError(f"score_range must be two rising cosines, not {score_range}. Add 1 to the paper's scores.")
    used = _used_weights(used_coefficients, used_exponents, len(faces), m)

    # The terms' products with each other give any score without making the template, so a try costs the same for
    # any dimension.
    terms = power_terms(faces.astype(float), m, overlap)
    products = terms.mT @ terms
    towards = used @ products
    towards /= np.sqrt(np.vecdot(towards, used))[..., None]

    coefficients, exponents = np.zeros((2, len(faces), m), dtype=np.int64)
    tolerances = np.zeros(len(faces))
    waiting, tries = np.arange(len(faces)), 0
    while len(waiting):
        # Most faces need only a few tries, so batches start small. None spans two tolerances.
        batch = min(tries + 2, TRIES_PER_TOLERANCE - tries % TRIES_PER_TOLERANCE)
        tolerances[waiting] = tolerance = tries // TRIES_PER_TOLERANCE * TOLERANCE_STEP
        seeds = np.frombuffer(random_bytes(SEED_BYTES * len(waiting) * batch), np.uint8).reshape(-1, SEED_BYTES)
        factors, powers = (part.reshape(-1, batch, m) for part in random_parameters(seeds, m, limit))
        weights = term_weights(factors, powers)
        scores = weights @ towards[waiting].mT / np.sqrt(np.vecdot(weights @ products[waiting], weights))[..., None]
        inside = ~((scores < low - tolerance) | (scores > high + tolerance)).any(axis=2)
        first = np.arange(len(waiting)), inside.argmax(axis=1)
        coefficients[waiting], exponents[waiting] = factors[first], powers[first]
        waiting, tries = waiting[~inside.any(axis=1)], tries + batch
    rows = 0 if np.ndim(vectors) == 1 else slice(None)
    return StrictParameters(coefficients[rows], exponents[rows], tolerances[rows])


def _used_weights(coefficients: ArrayLike, exponents: ArrayLike, faces: int, m: int) -> Array:
    factors, powers = np.asarray(coefficients, dtype=float), np.asarray(exponents, dtype=float)
    if not factors.size and not powers.size:
        return np.zeros((0, m * m))
    if (
        factors.shape != powers.shape
        or factors.ndim < 2
        or factors.shape[-1] != m
        or factors.shape[:-2] not in [(), (faces,)]
    ):
        raise InputError(
            f"Found used coefficients of shape {factors.shape} and exponents of shape {powers.shape}. "
            f"Give both as (p, {m}), a row for each earlier template, or as (n, p, {m}) for n vectors."
        )
    if not np.isin(powers, np.arange(1, m + 1)).all() or not (np.isfinite(factors) & (factors != 0)).all():
        raise InputError(f"Used exponents must be whole numbers from 1 to {m}, and coefficients finite and not zero.")
    return term_weights(factors, powers.astype(int))
