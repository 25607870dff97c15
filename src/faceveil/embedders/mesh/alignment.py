"""Fitting a roughly placed scan to the reference face, and sampling it on the fixed graph."""

from dataclasses import dataclass

import numpy as np

from faceveil.embedders.mesh import chart
from faceveil.embedders.mesh.reference import Reference
from faceveil.embedders.mesh.search import Pose
from faceveil.embedders.mesh.surface import Mesh, lengths
from faceveil.embeddings import Array

_CROP_LOW, _CROP_HIGH = np.array([-95, -95, -115]), np.array([95, 110, 35])  # mm, in face coordinates
_FAR_BEHIND = -145
_MOST_STEPS = 12
_SETTLED_MM = 0.15
_FACE_RADIUS = 50.0  # turns an angle into the distance that the face moves
_NODES_PER_OBSERVATION = 6.0  # neighbouring nodes err together, so each counts for less against the prior
_TOLERANCE = 2.5  # in spreads: where a node's weight has fallen to a half
_FOREIGN = 8.0  # in spreads: from here on a node shows hair, a hand or a spike, and no longer skin
_FAR_MM = 18.0
_FILL_PIXELS = 2.0


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    pose: Pose
    depths: Array  # (nodes,) the face on the fixed graph, with gaps filled in
    seen: Array  # (nodes,) whether the scan has a surface there
    skin: Array  # (nodes,) whether that surface belongs to the face
    residuals: Array  # (nodes,) mm from the nearest face that the reference's modes make; zero where unseen
    oddness: float  # root mean square of that face's mode weights; about 1 for a typical face


def align(mesh: Mesh, pose: Pose, reference: Reference) -> Fit:
    """Refines the pose and the face's shape together.

    Against a rigid average face, the best pose would shift with every hole and expression. The modes absorb those.
    """
    placed = pose.apply(mesh.vertices)
    outside = np.hstack([placed < _CROP_LOW, placed > _CROP_HIGH, placed[:, 2:] < _FAR_BEHIND]).view(np.uint8)
    # A bit for each wall. A triangle goes if all its corners are past one wall, or any corner is far behind.
    first, second, third = (outside @ 2 ** np.arange(7, dtype=np.uint8)).take(mesh.triangles.T)
    face = mesh.keep(((first & second & third) == 0) & ((first | second | third) < 2**6))
    weights = None
    for _ in range(_MOST_STEPS):
        depths = chart.render(Mesh(pose.apply(face.vertices), face.triangles))[reference.mask]
        seen = np.isfinite(depths)
        offsets = np.where(seen, depths - reference.mean, 0)
        amounts, residuals, weights = _explain(offsets, seen, weights, reference)
        motion = amounts[:6]
        pose = pose.then(-motion.astype(float))
        if lengths(motion[:3]) * _FACE_RADIUS + lengths(motion[3:]) < _SETTLED_MM:
            break
    excess = np.abs(residuals) / (_FOREIGN * reference.spread)
    trust = seen * (3 - 2 * excess).clip(0, 1)  # fades, so that a tiny change in a scan never flips a node
    filling = reference.blur(residuals, trust, _FILL_PIXELS, damping=0.5)
    depths = reference.mean + amounts[6:] @ reference.modes + trust * residuals + (1 - trust) * filling
    oddness = float(np.sqrt(np.mean(amounts[6:] ** 2)))
    return Fit(pose, depths, seen, seen & (excess < 1), residuals, oddness)


def _explain(offsets: Array, seen: Array, weights: Array | None, reference: Reference) -> tuple[Array, Array, Array]:
    """Robust least squares of depth offsets on small motions and modes: their amounts, the rest, the nodes' weights."""
    columns = reference.motions_and_modes
    prior = np.diag(np.r_[[10.0] * 3, [0.005] * 3, np.ones(len(reference.modes))])
    # What lies far before or behind any face, such as the neck past the jaw, must not pull at all.
    nearness = (3 - 2 * np.abs(offsets) / _FAR_MM).clip(0, 1)
    precision = seen * nearness / (_NODES_PER_OBSERVATION * reference.spread**2)
    rounds = 1
    if weights is None:
        weights, rounds = 1 / (1 + (offsets / 8) ** 2), 2
    for _ in range(rounds):
        root = np.sqrt(weights * precision)
        scaled = columns * root
        amounts = np.linalg.solve(scaled @ scaled.T + prior, scaled @ (offsets * root)).astype(np.float32)
        residuals = seen * (offsets - amounts @ columns)
        weights = 1 / (1 + (residuals / (_TOLERANCE * reference.spread)) ** 2)
    return amounts, residuals, weights
