"""A triangle mesh, and the cleaning that every scan gets."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from faceveil.embeddings import Array
from faceveil.errors import CaptureError

_STRAY_SHARE = 0.01  # of the largest piece's area
_MOST_STRAY_AREA = 0.2  # beyond this the small pieces are the surface itself, saved as loose triangles
_FARTHEST = 1e15  # scanners mark missing points with NaN or a huge number
_TRIANGLES_AT_ONCE = 8192  # few enough to stay in the cache
_HASH_FACTORS = (0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93)


@dataclass(frozen=True, eq=False, repr=False)
class Mesh:
    vertices: Array  # (n, 3) floats
    triangles: Array  # (m, 3) indices of vertices

    def area_vectors(self) -> Array:
        """(m, 3) each triangle's normal, as long as its area."""
        first, second, third = (self.vertices.take(corner, axis=0) for corner in self.triangles.T)
        return np.cross(second - first, third - first) / 2

    def areas(self) -> Array:
        blocks = np.split(self.triangles, range(_TRIANGLES_AT_ONCE, len(self.triangles), _TRIANGLES_AT_ONCE))
        return np.concatenate([lengths(Mesh(self.vertices, block).area_vectors()) for block in blocks])

    def keep(self, wanted: Array) -> "Mesh":
        """The triangles picked by a mask, and only the vertices that they use."""
        triangles = self.triangles.compress(wanted, axis=0)
        used = np.zeros(len(self.vertices), bool)
        used[triangles] = True
        return Mesh(self.vertices.compress(used, axis=0), (np.cumsum(used, dtype=np.int32) - 1)[triangles])

    def within(self, wanted: Array) -> "Mesh":
        """The triangles whose corners are all picked by a mask of the vertices."""
        first, second, third = wanted[self.triangles.T]
        return self.keep(first & second & third)


def lengths(vectors: Array) -> Array:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


def rotations(vectors: Array) -> Array:
    """(..., 3, 3) matrices from (..., 3) rotation vectors, by Rodrigues' formula."""
    angles = lengths(vectors)[..., None, None] / np.pi
    cross = np.cross(np.eye(3, dtype=vectors.dtype), vectors[..., None, :])
    return np.eye(3, dtype=vectors.dtype) + np.sinc(angles) * cross + np.sinc(angles / 2) ** 2 / 2 * (cross @ cross)


def cell_means(points: Array, size: float) -> tuple[Array, Array]:
    """The mean of the (n, 3) points in each occupied cube of a grid, and (n,) which mean each point went into."""
    cells = np.unique(_row_hashes(np.floor(points / size).astype(np.int64)), return_inverse=True)[1]
    sums = np.stack([np.bincount(cells, column) for column in points.T], axis=1)
    return (sums / np.bincount(cells)[:, None]).astype(points.dtype), cells


def grid_triangles(present: Array) -> Array:
    """(m, 3) triangles over the true pixels of an image, which are numbered row by row."""
    index = np.where(present, np.cumsum(present).reshape(present.shape) - 1, -1).astype(np.int32)
    a, b, c, d = index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]
    halves = [(a, b, c), (a, c, d)]
    return np.concatenate([np.stack(half, axis=-1)[np.minimum.reduce(half) >= 0] for half in halves])


def clean(mesh: Mesh) -> Mesh:
    """Without seams, degenerate triangles, missing points and stray pieces."""
    usable = np.abs(mesh.vertices) < _FARTHEST
    mesh = _weld(mesh if usable.all() else mesh.within(np.logical_and.reduce(usable, axis=1)))
    areas = mesh.areas()
    if not areas.any():
        raise CaptureError("it has no surface: every triangle is empty. Export the scan again.")
    starts, ends = np.tile(mesh.triangles[:, 0], 2), mesh.triangles[:, 1:].T.ravel()
    links = coo_array((np.ones(len(starts), bool), (starts, ends)), shape=(len(mesh.vertices),) * 2)
    pieces = connected_components(links, directed=False)[1][mesh.triangles[:, 0]]
    sizes = np.bincount(pieces, areas)
    stray = sizes < _STRAY_SHARE * sizes.max()
    if sizes[stray].sum() > _MOST_STRAY_AREA * sizes.sum():
        stray[:] = False
    return mesh.keep((areas > 0) & ~stray[pieces])


def _weld(mesh: Mesh) -> Mesh:
    bits = (mesh.vertices.astype(np.float64, copy=False) + 0.0).view(np.int64)  # adding zero turns -0.0 into 0.0
    hashes = _row_hashes(bits)
    order = np.argsort(hashes)
    starts = np.flatnonzero(np.diff(hashes[order], prepend=~hashes[order[:1]]))
    # Vertices keep the file's order: shuffled, every later step would miss the processor's cache.
    firsts, kept = np.minimum.reduceat(order, starts), np.zeros(len(order), bool)
    kept[firsts] = True
    merged = np.empty(len(order), np.int32)
    merged[order] = np.repeat((np.cumsum(kept, dtype=np.int32) - 1)[firsts], np.diff(starts, append=len(order)))
    return Mesh(mesh.vertices.compress(kept, axis=0).astype(np.float64, copy=False), merged[mesh.triangles])


def _row_hashes(rows: Array) -> Array:
    """One 64-bit number for each row of (n, 3) int64: sorting these is ten times quicker than sorting rows."""
    hashes = np.zeros(len(rows), np.uint64)
    for column, factor in zip(rows.view(np.uint64).T, _HASH_FACTORS, strict=True):
        hashes ^= column
        hashes ^= hashes >> np.uint64(32)
        hashes *= np.uint64(factor)
        hashes ^= hashes >> np.uint64(29)
    return hashes
