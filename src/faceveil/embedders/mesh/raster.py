"""A depth buffer: the front surface of a mesh, sampled on a grid of pixels."""

import numpy as np

from faceveil.embeddings import Array
from faceveil.errors import CaptureError

_MOST_PIXEL_TESTS = 8_000_000  # a face takes under 100,000
_DENSE = 8  # triangles a pixel
_EDGE_SLACK = 1e-4  # so that a pixel on a shared edge never falls between two triangles


def rasterise(columns: Array, rows: Array, heights: Array, triangles: Array, shape: tuple[int, int]) -> Array:
    """The image of the greatest height over each pixel, -inf where there is none. Inputs are (n,) float32."""
    if len(triangles) > _DENSE * shape[0] * shape[1]:
        # Most triangles of a dense scan lie between two neighbouring columns or rows, and this finds them quickest.
        for coordinates, size in ((columns, shape[1]), (rows, shape[0])):
            first, second, third = np.floor(coordinates.clip(-1, size)).astype(np.int16).take(triangles.T)
            triangles = triangles.compress((first != second) | (first != third), axis=0)
    corners = np.ascontiguousarray(triangles.T)
    x, y = columns.take(corners), rows.take(corners)
    left, width = _span(x, shape[1])
    top, height = _span(y, shape[0])
    counts = width * height
    if counts.sum() > _MOST_PIXEL_TESTS:
        raise CaptureError(
            "it has too many long, overlapping triangles to be a scanned surface. Re-mesh it.", "too_large"
        )
    hit = np.flatnonzero(counts)
    counts, x, y, z = counts[hit], x.take(hit, axis=1), y.take(hit, axis=1), heights.take(corners.take(hit, axis=1))
    owner = np.repeat(np.arange(len(hit)), counts)
    source = hit[owner]
    down, across = np.divmod(
        (np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]).astype(np.int32), width[source]
    )
    column, row = left[source] + across, top[source] + down

    x1, x2, y1, y2 = x[1] - x[0], x[2] - x[0], y[1] - y[0], y[2] - y[0]
    dx, dy = column.astype(np.float32) - x[0][owner], row.astype(np.float32) - y[0][owner]
    with np.errstate(all="ignore"):  # a triangle seen edge-on gives NaN, which is inside nothing
        scale = 1 / (x1 * y2 - x2 * y1)
        second = dx * (y2 * scale)[owner] - dy * (x2 * scale)[owner]
        third = dy * (x1 * scale)[owner] - dx * (y1 * scale)[owner]
        inside = np.flatnonzero((np.minimum(second, third) >= -_EDGE_SLACK) & (second + third <= 1 + _EDGE_SLACK))
    owner = owner[inside]
    values = z[0][owner] + second[inside] * (z[1] - z[0])[owner] + third[inside] * (z[2] - z[0])[owner]
    image = np.full(shape[0] * shape[1], -np.inf, np.float32)
    np.maximum.at(image, row[inside] * shape[1] + column[inside], values)
    return image.reshape(shape)


def _span(coordinates: Array, size: int) -> tuple[Array, Array]:
    """The first pixel and the number of pixels that each triangle covers along one axis."""
    first = np.ceil(coordinates.min(axis=0) - _EDGE_SLACK).clip(0, size).astype(np.int32)
    last = np.floor(coordinates.max(axis=0) + _EDGE_SLACK).clip(-1, size - 1).astype(np.int32)
    return first, np.maximum(last - first + 1, 0)
