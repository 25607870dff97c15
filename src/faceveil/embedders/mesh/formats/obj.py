"""Wavefront OBJ."""

import re

import numpy as np

from faceveil.embedders.mesh.formats import polygons
from faceveil.embedders.mesh.surface import Mesh
from faceveil.embeddings import Array
from faceveil.errors import CaptureError

_VERTEX = re.compile(rb"\n[ \t]*v[ \t]+([^\n#]*)")
_FACE = re.compile(rb"\n[ \t]*f[ \t]+([^\n#]*)")
_TEXTURE_AND_NORMAL = re.compile(rb"/\S*")
_MOST_UNUSED = 0.01


def read_obj(content: bytes) -> Mesh:
    text = b"\n" + polygons.unix_lines(content).replace(b"\\\n", b" ")
    polygons.check_size(vertices=text.count(b"\nv "), triangles=text.count(b"\nf "))
    vertices = polygons.coordinates(_VERTEX.findall(text))
    polygons.check_size(vertices=len(vertices))
    faces = _FACE.findall(text)
    parts = [_TEXTURE_AND_NORMAL.sub(b"", b" 0 ".join([*chunk, b""])) for chunk in polygons.chunks(faces)]
    indices = polygons.numbers(b"".join(parts), np.int64)
    is_end = indices == 0
    if is_end.sum() != len(faces):
        raise ValueError("OBJ counts vertices from one")
    if (indices < 0).any():
        indices = np.where(indices < 0, indices + 1 + _vertices_before_faces(text)[np.cumsum(is_end) - is_end], indices)
    mesh = Mesh(vertices, polygons.delimited_polygons(indices, is_end) - 1)
    if len(mesh.triangles) and not text.endswith(b"\n") and _looks_cut(mesh, text[text.rindex(b"\n") :]):
        raise CaptureError(polygons.TRUNCATED)
    return mesh


def _vertices_before_faces(text: bytes) -> Array:
    """A negative index counts back from the last vertex above its line."""
    vertices, faces = (np.fromiter((match.start() for match in line.finditer(text)), int) for line in (_VERTEX, _FACE))
    return np.searchsorted(vertices, faces)


def _looks_cut(mesh: Mesh, last_line: bytes) -> bool:
    """OBJ states no counts. A cut leaves half a last face, or vertices whose faces never come."""
    words = last_line.split()
    if words[:1] == [b"f"] and (
        len(words) < 4 or words[1].count(b"/") != words[3].count(b"/") or words[-1][-1:] == b"/"
    ):
        return True
    return bool(np.isin(np.arange(len(mesh.vertices)), mesh.triangles, invert=True).mean() > _MOST_UNUSED)
