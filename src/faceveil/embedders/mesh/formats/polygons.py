"""What the readers share: limits, numbers from text, and triangles from polygons."""

import io
from collections.abc import Iterator, Sequence

import numpy as np

from faceveil.embedders.mesh.surface import Mesh
from faceveil.embeddings import Array
from faceveil.errors import CaptureError

MAX_VERTICES = 5_000_000
MAX_TRIANGLES = 10_000_000
MAX_LINES = 30_000_000

TRUNCATED = "it is truncated: the file ends before the mesh does. Copy or export it again."
POINT_CLOUD = (
    "it is a point cloud, with no triangles (or a mesh that was truncated before them). "
    "Export the scan as a mesh, or reconstruct its surface first."
)

_LINES_AT_ONCE, _BLOCK_BYTES = 20_000, 2**19


def check_size(*, vertices: int = 0, triangles: int = 0) -> None:
    if min(vertices, triangles) < 0:
        raise ValueError("negative count")
    if vertices > MAX_VERTICES or triangles > MAX_TRIANGLES:
        raise CaptureError(
            f"it has more than {MAX_VERTICES:,} vertices or {MAX_TRIANGLES:,} triangles. Decimate or crop it.",
            "too_large",
        )


def unix_lines(text: bytes) -> bytes:
    """With every line ending in a line feed."""
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if text.count(b"\n") > MAX_LINES:
        raise CaptureError(f"it has more than {MAX_LINES:,} lines. Decimate it, or save it as binary PLY.", "too_large")
    return text


def numbers(text: bytes, dtype: type = float) -> Array:
    return np.fromstring(text.strip(), dtype, sep=" ")


def coordinates(lines: Sequence[bytes], columns: Sequence[int] = (0, 1, 2)) -> Array:
    """(n, 3) from lines that may also hold colours or normals."""
    if not all(map(bytes.strip, lines)):
        raise ValueError("a vertex without coordinates")
    return np.loadtxt(lines, usecols=columns, ndmin=2, comments=None) if lines else np.empty((0, 3))


def blocks(text: bytes) -> Iterator[bytes]:
    """Whole lines, a few at a time, which keeps a parser's temporary arrays small."""
    stream = io.BytesIO(text)
    while block := stream.read(_BLOCK_BYTES) + stream.readline():
        yield block


def fans(indices: Array, starts: Array, sizes: Array) -> Array:
    """(m, 3) triangles of the polygons `indices[start : start + size]`."""
    counts = np.maximum(sizes - 2, 0)
    check_size(triangles=int(counts.sum()))
    first = np.repeat(starts, counts)
    second = first + 1 + np.arange(len(first)) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.stack([indices[first], indices[second], indices[second + 1]], axis=1)


def delimited_polygons(indices: Array, is_end: Array) -> Array:
    """Triangles of polygons that each end in a marker."""
    ends = np.flatnonzero(is_end)
    starts = np.r_[0, ends[:-1] + 1][: len(ends)]
    return fans(indices, starts, ends - starts)


def counted_polygons(lines: Sequence[bytes], skip: int = 0) -> Array:
    """Triangles of lines that hold, after `skip` values, a count and that many indices, and maybe more values."""
    triangles, total = [np.empty((0, 3), np.int64)], 0
    for first in range(0, len(lines), _LINES_AT_ONCE):
        chunk = lines[first : first + _LINES_AT_ONCE]
        values = numbers(b" inf ".join([*chunk, b""]))
        ends = np.flatnonzero(values == np.inf)
        starts = np.r_[0, ends[:-1] + 1] + skip + 1
        whole = np.nan_to_num(values, nan=-1).clip(-1, 2**31).astype(np.int64)
        if len(ends) < len(chunk) or (starts + whole[starts - 1] > ends).any():
            raise CaptureError(TRUNCATED)
        triangles.append(fans(whole, starts, whole[starts - 1]))
        check_size(triangles=(total := total + len(triangles[-1])))
    return np.concatenate(triangles)


def joined(meshes: Sequence[Mesh]) -> Mesh:
    sizes = [len(mesh.vertices) for mesh in meshes]
    check_size(vertices=sum(sizes), triangles=sum(len(mesh.triangles) for mesh in meshes))
    if any(len(mesh.triangles) and mesh.triangles.max() >= len(mesh.vertices) for mesh in meshes):
        raise ValueError("a part names vertices that it lacks")
    triangles = [mesh.triangles + start for mesh, start in zip(meshes, np.cumsum([0, *sizes]), strict=False)]
    return Mesh(
        np.concatenate([np.empty((0, 3)), *(mesh.vertices for mesh in meshes)]),
        np.concatenate([np.empty((0, 3), np.int64), *triangles]),
    )
