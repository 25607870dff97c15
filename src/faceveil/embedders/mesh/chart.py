"""The fixed grid on which faces are sampled: rays that fan out through the face from a point behind the head.

Face coordinates are millimetres from the average nose tip, with +y up and +z out of the face. Rays meet the cheeks
more squarely than parallel lines would, so a narrow face does not fall off the grid. A *depth* is the z at which
a ray leaves the face.
"""

import numpy as np

from faceveil.embedders.mesh.raster import rasterise
from faceveil.embedders.mesh.surface import Mesh
from faceveil.embeddings import Array

SHAPE = (80, 76)
_CENTRE_ROW, _CENTRE_COLUMN = 35.0, 37.5
_BEHIND = 180.0  # mm from the nose tip to where the rays start
_FOCAL = 75.0  # pixels per unit of slope: about 2 mm a pixel on the face
_NEAREST = 20.0


def project(points: Array) -> tuple[Array, Array]:
    """The column and the row of each of (..., 3) points."""
    zoom = _FOCAL / np.maximum(points[..., 2] + _BEHIND, _NEAREST)
    return points[..., 0] * zoom + _CENTRE_COLUMN, points[..., 1] * zoom + _CENTRE_ROW


def rays(mask: Array) -> Array:
    """(nodes, 3) how far the point of each true pixel moves per millimetre of depth."""
    rows, columns = np.nonzero(mask)
    slopes = [(columns - _CENTRE_COLUMN) / _FOCAL, (rows - _CENTRE_ROW) / _FOCAL, np.ones(len(rows))]
    return np.stack(slopes, axis=1).astype(np.float32)


def lift(directions: Array, depths: Array) -> Array:
    """(nodes, 3) the points at `depths` along rays."""
    return directions * (depths[:, None] + _BEHIND) - np.array([0, 0, _BEHIND], np.float32)


def nearness(depths: Array) -> Array:
    """Grows with depth, and unlike it is linear across the picture of a plane."""
    return -1 / np.maximum(depths + _BEHIND, _NEAREST)


def render(mesh: Mesh) -> Array:
    """The image of depths of a mesh in face coordinates, NaN where a ray meets nothing."""
    image = rasterise(*project(mesh.vertices), nearness(mesh.vertices[:, 2]), mesh.triangles, SHAPE)
    return np.where(np.isfinite(image), -1 / image - _BEHIND, np.nan)
