"""The PolyProtect paper's strict choice of parameters, for people who use the bare map.

It hides a link from the matcher's own score only. A linker that first rebuilds the faces still finds it.
"""

import secrets
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from faceveil.embeddings import Array, as_matrix, check_vectors, unit
from faceveil.errors import InputError
from faceveil.keys import SEED_BYTES
from faceveil.schemes.polyprotect import polyprotect, random_parameters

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
    earlier = _earlier_templates(faces, used_coefficients, used_exponents, overlap, m)

    coefficients, exponents = np.zeros((2, len(faces), m), dtype=np.int64)
    tolerances = np.zeros(len(faces))
    waiting, tries = np.arange(len(faces)), 0
    while len(waiting):
        seeds = np.frombuffer(random_bytes(SEED_BYTES * len(waiting)), np.uint8).reshape(-1, SEED_BYTES)
        coefficients[waiting], exponents[waiting] = random_parameters(seeds, m, limit)
        tolerances[waiting] = tolerance = tries // TRIES_PER_TOLERANCE * TOLERANCE_STEP
        templates = unit(polyprotect(faces[waiting], coefficients[waiting], exponents[waiting], overlap))
        outside = np.zeros(len(waiting), dtype=bool)
        for used in earlier:
            scores = np.vecdot(templates, used[waiting])
            outside |= (scores < low - tolerance) | (scores > high + tolerance)
        waiting, tries = waiting[outside], tries + 1
    rows = 0 if np.ndim(vectors) == 1 else slice(None)
    return StrictParameters(coefficients[rows], exponents[rows], tolerances[rows])


def _earlier_templates(
    faces: Array, coefficients: ArrayLike, exponents: ArrayLike, overlap: int, m: int
) -> list[Array]:
    factors, powers = np.asarray(coefficients), np.asarray(exponents)
    if factors.shape != powers.shape or (factors.size and (factors.ndim not in (2, 3) or factors.shape[-1] != m)):
        raise InputError(
            f"Found used coefficients of shape {factors.shape} and exponents of shape {powers.shape}. "
            f"Give both as (p, {m}), one row for each earlier template."
        )
    count = factors.shape[-2] if factors.size else 0
    return [unit(polyprotect(faces, factors[..., row, :], powers[..., row, :], overlap)) for row in range(count)]
