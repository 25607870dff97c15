"""The spectral features of GFT-GCN (Felouat, Wang and Echizen), for any triangle mesh."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from faceveil.embedders.mesh.surface import Mesh, lengths
from faceveil.embeddings import Array
from faceveil.errors import InputError

DESCRIPTORS = (
    *("x", "y", "z"),
    *("normal x", "normal y", "normal z"),
    *("least dihedral angle", "mean dihedral angle", "greatest dihedral angle"),
    "Gaussian curvature",
)
_TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Topology:
    """What the descriptors need to know of a triangulation, worked out once."""

    corners: Array  # (3, m) vertices of each triangle
    hinges: Array  # (2, e) the triangles on both sides of each inner edge
    hinge_ends: Array  # (2, e) its vertices
    inner: Array  # (n,) whether triangles surround the vertex

    @classmethod
    def of(cls, mesh: Mesh) -> "Topology":
        corners, count = np.ascontiguousarray(mesh.triangles.T, np.int64), len(mesh.vertices)
        ends = np.sort([corners.ravel(), np.roll(corners, 1, axis=0).ravel()], axis=0)
        keys = ends[0] * count + ends[1]
        order = np.argsort(keys, kind="stable")
        shared = np.flatnonzero(np.diff(keys[order]) == 0)
        sides = np.stack([order[shared], order[shared + 1]])
        inner = np.bincount(corners.ravel(), minlength=count) > 0
        inner[np.delete(ends, sides.ravel(), axis=1)] = False
        return cls(corners, sides % corners.shape[1], ends[:, sides[0]], inner)


def descriptors(mesh: Mesh, topology: Topology | None = None) -> Array:
    """(n, 10) the values named in DESCRIPTORS at each vertex. Angles are in radians; curvature is the angle defect."""
    topology = topology or Topology.of(mesh)
    count, corners, ends = len(mesh.vertices), topology.corners.ravel(), topology.hinge_ends.ravel()
    points = mesh.vertices.T.take(topology.corners, axis=1)  # (axis, corner, triangle)
    forward = np.roll(points, -1, axis=1) - points
    crossed = np.cross(forward[:, 0], forward[:, 1], axis=0)
    double_areas = lengths(crossed.T)

    sums = np.stack([np.bincount(corners, np.tile(axis, 3), count) for axis in crossed], axis=1)
    normals = sums / np.maximum(lengths(sums), _TINY)[:, None]

    units = crossed / np.maximum(double_areas, _TINY)
    chords = lengths((units.take(topology.hinges[0], axis=1) - units.take(topology.hinges[1], axis=1)).T)
    bends = np.tile(2 * np.arcsin(np.minimum(chords / 2, 1)), 2)  # unlike arccos, exact near zero
    least, greatest = np.full(count, np.inf, bends.dtype), np.zeros(count, bends.dtype)
    np.minimum.at(least, ends, bends)
    np.maximum.at(greatest, ends, bends)
    mean = np.bincount(ends, bends, count) / np.maximum(np.bincount(ends, minlength=count), 1)

    angles = np.arctan2(double_areas, -(forward * np.roll(forward, 1, axis=1)).sum(axis=0))
    defect = np.where(topology.inner, 2 * np.pi - np.bincount(corners, angles.ravel(), count), 0)
    return np.column_stack([mesh.vertices, normals, np.minimum(least, greatest), mean, greatest, defect])


def laplacian(mesh: Mesh) -> sparse.csr_array:
    """The normalised Laplacian D^-1/2 (D - A) D^-1/2 of the mesh's edges."""
    starts, ends = mesh.triangles.ravel(), np.roll(mesh.triangles, 1, axis=1).ravel()
    links = sparse.coo_array((starts != ends, (starts, ends)), shape=(len(mesh.vertices),) * 2).tocsr()
    return sparse.csr_array(sparse.csgraph.laplacian((links + links.T).astype(float), normed=True))


def fourier_basis(mesh: Mesh, coefficients: int) -> tuple[Array, Array]:
    """The K smallest eigenvalues of the Laplacian, and (n, K) their eigenvectors.

    Each vector's sign makes its inner product with a fixed smooth function of position positive. Unlike a rule on
    the first or largest entry, that depends neither on vertex order nor on ties between mirrored halves of a face.
    """
    from scipy.sparse.linalg import eigsh

    count = len(mesh.vertices)
    if not 1 <= coefficients < count:
        raise InputError(f"A mesh of {count} vertices gives 1 to {count - 1} coefficients, not {coefficients}.")
    centred = mesh.vertices - mesh.vertices.mean(axis=0, dtype=float)
    ramp = np.exp(centred @ np.sqrt([1, 2, 3]) / np.abs(centred).max())
    start = np.random.default_rng(0).standard_normal(count)
    values, vectors = eigsh(laplacian(mesh).tocsc(), coefficients, sigma=-1e-4, v0=start)
    order = np.argsort(values)
    return values[order], (vectors * np.where(ramp @ vectors < 0, -1, 1))[:, order]


def gft(mesh: Mesh, coefficients: int) -> Array:
    """(K, 10) the lowest frequencies of the descriptors on the mesh's own graph, as published.

    They compare only between meshes with one triangulation and pose; `MeshModel.embed` resamples first.
    """
    return fourier_basis(mesh, coefficients)[1].T @ descriptors(mesh)


def rebuild(mesh: Mesh, coefficients: int) -> Mesh:
    """The mesh as its lowest K frequencies describe it."""
    basis = fourier_basis(mesh, coefficients)[1]
    # The first eigenvector follows the square root of the degree. Weighting by it keeps the border from curling in.
    weights = np.sqrt(np.maximum(np.diff(laplacian(mesh).indptr) - 1, 1))[:, None]
    return Mesh(basis @ (basis.T @ (mesh.vertices * weights)) / weights, mesh.triangles)
