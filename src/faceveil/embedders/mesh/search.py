"""Finding the face in a head or bust at any orientation: try the average face on everything that sticks out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from faceveil.embedders.mesh import chart
from faceveil.embedders.mesh.reference import Reference
from faceveil.embedders.mesh.surface import Mesh, cell_means, lengths, rotations
from faceveil.embeddings import Array

_SAMPLE_AREA = 6.0  # mm² of surface for each point drawn
_CELL = 5.0  # mm; drawn points are averaged over cells, which also removes noise
_NOSE_RADIUS = 30.0
_LEAST_PROTRUSION = 3.0
_TIP_GAP = 12.0
_FACE_RADIUS = 64.0
_FACE_POINTS = 160
_ROLLS = 12
_TIP_ROUNDS = (slice(0, 4), slice(4, 16), slice(16, 64), slice(64, 160))  # the nose is nearly always in the first
_TOLERANCES = (10.0, 8.0, 7.0, 6.0, 5.0, 4.0, 3.0)  # mm, one for each step of the alignment
_MODES = 8
_STIFFNESS = 0.07  # of the modes, against the squared tolerance
_OFF_FACE_COST, _ODDNESS_COST = 0.8, 0.12
_MISS = 4.0  # mm from the average face at which a point counts as wholly unexplained
_WORST_COST = 1.1
_POSES_PER_ROUND = 4


@dataclass(frozen=True, eq=False)
class Pose:
    """Takes scan coordinates in mm to face coordinates."""

    rotation: Array  # (3, 3)
    shift: Array  # (3,)

    def apply(self, points: Array) -> Array:
        return points @ self.rotation.T.astype(points.dtype) + self.shift.astype(points.dtype)

    def then(self, motion: Array) -> "Pose":
        """Followed by a small motion: a rotation vector and a shift, (6,)."""
        turn = rotations(motion[:3])
        return Pose(turn @ self.rotation, turn @ self.shift + motion[3:])

    def resembles(self, other: "Pose") -> bool:
        """Within about ten degrees and five millimetres at the nose."""
        between = self.rotation @ other.rotation.T
        return bool(np.trace(between) > 2.97 and lengths(self.shift - between @ other.shift) < 5)


def candidate_poses(mesh: Mesh, areas: Array, reference: Reference) -> Iterator[Pose]:
    """Rough poses in which the scan resembles a face, likeliest first. Triangle winding is never used."""
    points = cell_means(_draw_points(mesh, areas), _CELL)[0]
    tree = KDTree(points)
    tips, axes = _protrusions(points, tree)
    tried: list[Pose] = []
    for batch in _TIP_ROUNDS:
        if not len(tips[batch]):
            return
        # Cells come in the order of their hashes, so any evenly spaced subset covers the surface evenly.
        balls = tree.query_ball_point(tips[batch], _FACE_RADIUS, return_sorted=True)
        picks = [np.take(ball, np.arange(_FACE_POINTS) * len(ball) // _FACE_POINTS) for ball in balls]
        turns = _frames(axes[batch])
        shifts = -np.einsum("hij,hj->hi", turns, np.repeat(tips[batch], _ROLLS, axis=0))
        turns, shifts, costs = _align(np.repeat(points[np.array(picks)], _ROLLS, axis=0), turns, shifts, reference)
        enough = len(tried) + _POSES_PER_ROUND
        for best in np.argsort(costs)[: np.sum(costs < _WORST_COST)]:
            pose = Pose(turns[best].astype(float), shifts[best].astype(float))
            if len(tried) < enough and not any(map(pose.resembles, tried)):
                tried.append(pose)
                yield pose


def _draw_points(mesh: Mesh, areas: Array) -> Array:
    """Points spread evenly over the surface, however large or small its triangles."""
    running = np.cumsum(areas, dtype=float)
    owners = np.searchsorted(running, np.arange(_SAMPLE_AREA / 2, running[-1], _SAMPLE_AREA))
    weights = np.random.default_rng(0).dirichlet(np.ones(3), len(owners)).astype(np.float32)
    return (weights[:, None, :] @ mesh.vertices[mesh.triangles[owners]])[:, 0]


def _protrusions(points: Array, tree: KDTree) -> tuple[Array, Array]:
    """The points that stand furthest out of the surface around them, best first, and the direction of each."""
    coarse, cells = cell_means(points, 2 * _CELL)
    near = tree.sparse_distance_matrix(KDTree(coarse), _NOSE_RADIUS, output_type="coo_matrix")
    near.data = (1 - (near.data / _NOSE_RADIUS) ** 4) * np.bincount(cells)[near.col]
    sums = near @ np.column_stack([coarse, np.ones(len(coarse))])
    offsets = points - sums[:, :3] / sums[:, 3:]
    raised = np.flatnonzero(lengths(offsets) > _LEAST_PROTRUSION)
    # A point on the scan's border is also far from its neighbours' mean, but along the surface.
    patches = points[tree.query(points[raised], min(10, len(points)))[1].reshape(len(raised), min(10, len(points)))]
    patches -= patches.mean(axis=1, keepdims=True)
    normals = np.linalg.eigh(patches.transpose(0, 2, 1) @ patches)[1][:, :, 0]
    heights = np.abs(np.vecdot(offsets[raised], normals))
    order = np.argsort(-heights)
    remaining = raised[order[heights[order] > _LEAST_PROTRUSION]]
    tips: list[int] = []
    while len(remaining) and len(tips) < _TIP_ROUNDS[-1].stop:
        tips.append(remaining[0])
        remaining = remaining[lengths(points[remaining] - points[remaining[0]]) > _TIP_GAP]
    return points[tips], (offsets[tips] / lengths(offsets[tips])[:, None]).astype(np.float32)


def _frames(axes: Array) -> Array:
    """(tips * rolls, 3, 3) rotations that turn each axis to +z, at every roll about it."""
    sideways = np.cross(axes, np.eye(3, dtype=np.float32)[np.abs(axes).argmin(axis=1)])
    sideways /= lengths(sideways)[:, None]
    frames = np.stack([sideways, np.cross(axes, sideways), axes], axis=1)
    rolls = rotations(np.outer(np.arange(_ROLLS) * 2 * np.pi / _ROLLS, [0, 0, 1]).astype(np.float32))
    return (rolls @ frames[:, None]).reshape(-1, 3, 3)


def _align(points: Array, turns: Array, shifts: Array, reference: Reference) -> tuple[Array, Array, Array]:
    """Robust point-to-plane ICP of many (h, n, 3) point sets at once. Also gives each one's cost.

    The leading modes are fitted along with the pose: a flat or a narrow face is far from the average one.
    """
    table = reference.planes[: 4 + _MODES]
    amounts = np.zeros((len(points), _MODES), np.float32)
    for tolerance in _TOLERANCES:
        slopes, gaps = _linearise(points @ turns.transpose(0, 2, 1) + shifts[:, None], amounts, table)
        weighted = slopes / (1 + (gaps / tolerance) ** 2)[:, None] ** 2
        stiffness = _STIFFNESS * tolerance**2
        damping = np.diag(np.array([400] * 3 + [0.3] * 3 + [stiffness] * _MODES, np.float32))
        pull = -weighted @ gaps[..., None]
        pull[:, 6:, 0] -= stiffness * amounts
        steps = np.linalg.solve(weighted @ slopes.transpose(0, 2, 1) + damping, pull)[..., 0]
        turn = rotations(steps[:, :3])
        turns, shifts = turn @ turns, np.einsum("hij,hj->hi", turn, shifts) + steps[:, 3:6]
        amounts += steps[:, 6:]
    slopes, gaps = _linearise(points @ turns.transpose(0, 2, 1) + shifts[:, None], amounts, table)
    on_face = slopes[:, 3:6].any(axis=1)
    misses = (on_face * np.minimum(np.abs(gaps) / _MISS, 1)).sum(axis=1) / np.maximum(on_face.sum(axis=1), 1)
    return (
        turns,
        shifts,
        misses + _OFF_FACE_COST * (1 - on_face.mean(axis=1)) + _ODDNESS_COST * np.mean(amounts**2, axis=1),
    )


def _linearise(points: Array, amounts: Array, table: Array) -> tuple[Array, Array]:
    """How each point's height over the face changes with turns, shifts and modes, (h, 6 + m, n); and those heights."""
    columns, rows = (
        (values + 0.5).clip(0, size - 1).astype(np.int32)
        for values, size in zip(chart.project(points), chart.SHAPE[::-1], strict=True)
    )
    nx, ny, nz, offsets, *modes = table.take(rows * chart.SHAPE[1] + columns, axis=1)
    x, y, z = points.transpose(2, 0, 1)
    slopes = np.stack([y * nz - z * ny, z * nx - x * nz, x * ny - y * nx, nx, ny, nz, *modes], axis=1)
    return slopes, nx * x + ny * y + nz * z - offsets + (amounts[:, None] @ slopes[:, 6:])[:, 0]
