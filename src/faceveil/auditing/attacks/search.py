"""Searching for an input whose template points the same way as a stolen one, by calls to `protect` alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from faceveil.embeddings import Array

Map = Callable[[Array], Array]  # (n, r) -> (n, k), under one fixed key

_SMALLEST_GAIN = 2e-3
_PATIENCE = 3


@dataclass(frozen=True, eq=False)
class Linearisation:
    """outputs = inputs @ slope + offset, give or take `noise` (a variance) in each value."""

    slope: Array
    offset: Array
    noise: float


def directions(rows: Array) -> Array:
    """Rows of length one, as float32. A row of zeros, which a scheme or an attack may give, stays zero."""
    rows = np.asarray(rows, dtype=np.float32)
    return rows / np.maximum(np.sqrt(np.vecdot(rows, rows)), 1e-30)[..., None]


def linearise(inputs: Array, outputs: Array) -> Linearisation:
    """The least-squares fit over a cloud of points. Unlike a derivative, it also exists for quantised maps."""
    centre, middle = inputs.mean(axis=0), outputs.mean(axis=0)
    centred = inputs - centre
    slope = (damped_inverse(centred.T @ centred) @ (centred.T @ (outputs - middle))).astype(np.float32)
    noise = float(np.mean(np.square(outputs - middle - centred @ slope)))
    return Linearisation(slope, middle - centre @ slope, max(noise, 1e-9))


def damped_inverse(gram: Array, damping: float = 0.0) -> Array:
    """The inverse of gram + damping, with enough added to stay above float32's rounding errors."""
    floor = 1e-5 * float(np.trace(gram)) / len(gram) + 1e-20
    return np.linalg.inv(gram + (damping + floor) * np.eye(len(gram))).astype(np.float32)


def climb(
    function: Map,
    goals: Array,
    start: Array,
    slope: Array,
    *,
    penalty: float = 0.0,
    constrain: Map = np.asarray,
    steps: int,
    rng: np.random.Generator,
) -> Array:
    """The (n, r) points z that minimise |function(z) - goal|^2 + penalty |z|^2, each kept feasible by `constrain`.

    `slope` (r, k) only suggests where to look. Each step tries a few moves on the true function, then the best
    blend of them, and keeps whichever did best, so the cost never rises.
    """
    gram = slope @ slope.T
    newton = damped_inverse(gram, penalty + 1e-3 * float(np.trace(gram)) / len(gram))
    root = np.float32(np.sqrt(penalty))

    def residuals(points: Array, rows: Array) -> Array:
        outputs = function(points.reshape(-1, points.shape[-1])).reshape(*points.shape[:2], -1)
        return np.concatenate([outputs - goals[rows, None], root * points], axis=2)

    rows = np.arange(len(goals))
    points = constrain(np.array(start, dtype=np.float32))
    errors = residuals(points[:, None], rows)[:, 0]
    last_move = rng.standard_normal(points.shape, dtype=np.float32) * 1e-3
    stalls = np.zeros(len(goals), dtype=int)
    for _ in range(steps):
        here, error = points[rows], errors[rows]
        downhill = -(error[:, : slope.shape[1]] @ slope.T + penalty * here)
        leap = downhill @ newton * (0.3 ** stalls[rows, None]).astype(np.float32)
        length = 0.3 * np.linalg.norm(leap, axis=1, keepdims=True)
        wander = length * directions(rng.standard_normal(here.shape))
        tried = constrain(here[:, None] + np.stack([leap, length * directions(downhill), last_move[rows], wander], 1))
        outcomes = residuals(tried, rows)

        changes = (outcomes - error[:, None]).astype(np.float64)
        normal = changes @ changes.mT
        normal += np.eye(4) * (1e-4 * normal + 1e-14)
        weights = np.linalg.solve(normal, -changes @ error[..., None]).astype(np.float32)
        blend = constrain(here[:, None] + weights.mT @ (tried - here[:, None]))

        tried = np.concatenate([here[:, None], tried, blend], axis=1)
        outcomes = np.concatenate([error[:, None], outcomes, residuals(blend, rows)], axis=1)
        costs = np.vecdot(outcomes, outcomes)
        best = np.arange(len(rows)), costs.argmin(axis=1)
        points[rows], errors[rows], last_move[rows] = tried[best], outcomes[best], tried[best] - here
        stalls[rows] = np.where(costs[best] < costs[:, 0] * (1 - _SMALLEST_GAIN), 0, stalls[rows] + 1)
        rows = rows[(stalls[rows] < _PATIENCE) & (costs[best] > 1e-5)]
        if not len(rows):
            break
    return points
