"""The reference face: the fixed graph, its Fourier basis, and how faces vary on it."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from faceveil.embedders.mesh import chart
from faceveil.embedders.mesh.spectral import DESCRIPTORS, Topology, descriptors
from faceveil.embedders.mesh.surface import Mesh, grid_triangles
from faceveil.embeddings import Array
from faceveil.errors import InputError

_DENOISE_PIXELS = 0.8  # angles and curvature would otherwise describe the scanner


@dataclass(frozen=True, eq=False, repr=False)
class Reference:
    mask: Array  # chart.SHAPE; the true pixels are the graph's nodes
    mean: Array  # (nodes,) depths of the average face
    modes: Array  # (m, nodes) the main ways in which depths vary, each one standard deviation long
    spread: Array  # (nodes,) mm of depth that the modes leave unexplained
    basis: Array  # (nodes, K) eigenvectors of the graph's Laplacian

    def __post_init__(self) -> None:
        sizes = {int(self.mask.sum()), len(self.mean), self.modes.shape[1], len(self.spread), len(self.basis)}
        if self.mask.shape != chart.SHAPE or self.mask.dtype != bool or len(sizes) > 1:
            raise ValueError("the reference's arrays disagree in shape")

    @cached_property
    def rays(self) -> Array:
        return chart.rays(self.mask)

    @cached_property
    def triangles(self) -> Array:
        return grid_triangles(self.mask)

    @cached_property
    def points(self) -> Array:
        return chart.lift(self.rays, self.mean)

    @cached_property
    def dome(self) -> Array:
        """(nodes,) depths of the paraboloid nearest to the average face."""
        x, y, ones = self.rays.T
        terms = np.stack([x * x, y * y, y, ones], axis=1)
        return terms @ np.linalg.lstsq(terms, self.mean)[0]

    @cached_property
    def planes(self) -> Array:
        """(4 + m, pixels) the average face's tangent planes, as normal and offset, and how each mode lowers them."""
        planes = np.zeros((4 + len(self.modes), self.mask.size), np.float32)
        normals = self._normals
        offsets, lowerings = np.vecdot(normals, self.points), -self.modes * np.vecdot(normals, self.rays)
        planes[:, self.mask.ravel()] = np.vstack([normals.T, offsets, lowerings])
        return planes

    @cached_property
    def motions_and_modes(self) -> Array:
        """(6 + m, nodes) the change in depth per small turn and shift of the average face, then the modes."""
        along_normal = np.hstack([np.cross(self.points, self._normals), self._normals])
        return np.ascontiguousarray(np.vstack([along_normal.T / np.vecdot(self._normals, self.rays), self.modes]))

    @cached_property
    def _normals(self) -> Array:
        return descriptors(self.mesh(self.mean), self._topology)[:, 3:6].astype(np.float32)

    @cached_property
    def _topology(self) -> Topology:
        return Topology.of(self.mesh(self.mean))

    def mesh(self, depths: Array) -> Mesh:
        """The face with these (nodes,) depths."""
        return Mesh(chart.lift(self.rays, depths), self.triangles)

    def blur(self, values: Array, weights: Array, pixels: float, *, damping: float = 0.0) -> Array:
        """(nodes,) local weighted means of `values`. With `damping` they fade to zero far from any weight."""
        images = np.zeros((2, *chart.SHAPE), np.float32)
        images[0][self.mask], images[1][self.mask] = values * weights, weights
        sums, totals = _gaussian(chart.SHAPE[0], pixels) @ images @ _gaussian(chart.SHAPE[1], pixels)
        return sums[self.mask] / (totals[self.mask] + damping)

    def features(self, depths: Array, coefficients: int) -> Array:
        """(n, K, 10) the graph Fourier transform of the descriptors of (n, nodes) faces."""
        if not 1 <= coefficients <= self.basis.shape[1]:
            raise InputError(f"The graph's basis has 1 to {self.basis.shape[1]} coefficients, not {coefficients}.")
        basis, ones = np.ascontiguousarray(self.basis[:, :coefficients].T), np.ones_like(self.mean)
        features = np.empty((len(depths), coefficients, len(DESCRIPTORS)), np.float32)
        for row, face in enumerate(depths):
            smooth = self.mean + self.blur(face - self.mean, ones, _DENOISE_PIXELS)
            features[row] = basis @ descriptors(self.mesh(smooth), self._topology).astype(np.float32)
        return features


@cache
def _gaussian(size: int, pixels: float) -> Array:
    distances = (np.arange(size)[:, None] - np.arange(size)) / pixels
    return np.where(np.abs(distances) < 4, np.exp(-distances * distances / 2), 0).astype(np.float32)
