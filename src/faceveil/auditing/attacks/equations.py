"""The PolyProtect paper's inversion: solve the polynomials by Levenberg-Marquardt, knowing their parameters.

An equation touches only m neighbouring unknowns, so the normal equations are banded. Those of many templates,
laid end to end, are one banded system, which LAPACK solves in one call.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solveh_banded

from faceveil.embeddings import Array

GUESSES = 100
TOLERANCE = 1.49012e-8  # SciPy's default, which the paper keeps

# Near-square systems creep on for thousands of steps that no longer change the face.
_SMALLEST_GAIN = 1e-3
_MAX_STEPS = 1000
_VALUES_AT_ONCE = 60_000


@dataclass(frozen=True, eq=False)
class Equations:
    """What a fully informed attacker knows of n faces, each protected p times.

    templates: (n, p, k). coefficients, exponents: (n, p, m).
    """

    templates: Array
    coefficients: Array
    exponents: Array
    overlap: int

    def take(self, faces: Array | slice, templates: int | None = None) -> "Equations":
        """Some of the faces, with their first `templates` templates."""
        part = faces, slice(templates)
        return Equations(self.templates[part], self.coefficients[part], self.exponents[part], self.overlap)

    def slots(self) -> list[slice]:
        """For each term of the polynomial, the k unknowns that it reads."""
        m, k = self.exponents.shape[-1], self.templates.shape[-1]
        stride = m - self.overlap
        return [slice(slot, slot + (k - 1) * stride + 1, stride) for slot in range(m)]


def draw_guesses(background: Array, count: int, rng: np.random.Generator) -> Array:
    """(count, d) starting points. As in the paper, each value is drawn from its own column's distribution."""
    rows, dimension = background.shape
    return background[rng.integers(rows, size=(count, dimension)), np.arange(dimension)]


def solve(
    equations: Equations, background: Array, rng: np.random.Generator, guesses: int = GUESSES
) -> tuple[Array, Array]:
    """(n, d) solutions, and (n,) whether the solver converged from one of its guesses. It stops at the first."""
    count, copies, _ = equations.templates.shape
    dimension = background.shape[1]
    solutions, solved = np.zeros((count, dimension)), np.zeros(count, dtype=bool)
    batch = max(1, _VALUES_AT_ONCE // (dimension * (copies + 1) // 2))
    for _ in range(guesses):
        waiting = np.flatnonzero(~solved)
        for first in range(0, len(waiting), batch):
            faces = waiting[first : first + batch]
            starts = draw_guesses(background, len(faces), rng)
            solutions[faces], solved[faces] = _levenberg_marquardt(equations.take(faces), starts)
    return solutions, solved


def _levenberg_marquardt(equations: Equations, starts: Array) -> tuple[Array, Array]:
    count, dimension = starts.shape
    points = np.zeros((count, max(dimension, equations.slots()[-1].stop)))  # the padding stays zero
    points[:, :dimension] = starts
    converged = np.zeros(count, dtype=bool)

    faces, here = np.arange(count), points.copy()
    errors, slopes = _evaluate(equations, here)
    costs, scales = _squares(errors), _squares(equations.templates)
    damping = 1e-3 * _squares(slopes) / dimension
    floor = 1e-10 * damping
    for _ in range(_MAX_STEPS):
        moves = _damped_step(equations, errors, slopes, damping, here.shape[1], dimension)
        new_errors, new_slopes = _evaluate(equations, here + moves)
        new_costs = _squares(new_errors)
        better = new_costs < costs
        # As in MINPACK, success means that the cost or the point stopped changing, at a root or a local minimum.
        done = better & (costs - new_costs <= _SMALLEST_GAIN * costs)
        done |= (_squares(moves) <= TOLERANCE**2 * _squares(here)) | (new_costs <= TOLERANCE**2 * scales)

        here[better] += moves[better]
        errors[better], slopes[better], costs[better] = new_errors[better], new_slopes[better], new_costs[better]
        damping = np.where(better, np.maximum(damping / 3, floor), damping * 5)
        points[faces], converged[faces] = here, done
        if done.all():
            break
        if done.any():
            equations = equations.take(~done)
            faces, here, errors, slopes, costs, scales, damping, floor = (
                values[~done] for values in (faces, here, errors, slopes, costs, scales, damping, floor)
            )
    return points[:, :dimension], converged


def _evaluate(equations: Equations, points: Array) -> tuple[Array, Array]:
    """(n, p, k) residuals, and (n, m, p, k) derivatives by each slot's unknown."""
    count, copies, size = equations.templates.shape
    powers = np.ones((int(equations.exponents.max()), *points.shape))
    for power in range(1, len(powers)):
        np.multiply(powers[power - 1], points, out=powers[power])
    slots = equations.slots()
    errors, slopes = -equations.templates.astype(np.float64), np.empty((count, len(slots), copies, size))
    for slot, columns in enumerate(slots):
        exponents = equations.exponents[..., slot].astype(int)
        term = powers[:, :, columns][exponents - 1, np.arange(count)[:, None]]
        term *= equations.coefficients[..., slot, None]
        np.multiply(term, exponents[..., None], out=slopes[:, slot])
        term *= points[:, None, columns]
        errors += term
    return errors, slopes


def _damped_step(equations: Equations, errors: Array, slopes: Array, damping: Array, width: int, free: int) -> Array:
    slots = equations.slots()
    bands, gradient = np.zeros((len(slots), len(errors), width)), np.zeros((len(errors), width))
    for slot, columns in enumerate(slots):
        gradient[:, columns] -= np.einsum("npk,npk->nk", slopes[:, slot], errors)
        bands[: len(slots) - slot, :, columns] += np.einsum("npk,nbpk->bnk", slopes[:, slot], slopes[:, slot:])
    gradient[:, free:] = 0
    for band in range(1, len(slots)):
        bands[band, :, max(free - band, 0) :] = 0
    bands[0] += damping[:, None]
    step = solveh_banded(bands.reshape(len(slots), -1), gradient.ravel(), lower=True, check_finite=False)
    return step.reshape(gradient.shape)


def _squares(values: Array) -> Array:
    flat = values.reshape(len(values), -1)
    return np.vecdot(flat, flat)
