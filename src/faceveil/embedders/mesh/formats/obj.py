"""Wavefront OBJ."""

import re

import numpy as np

from faceveil.embedders.mesh.formats import polygons
from faceveil.embedders.mesh.surface import Mesh
from faceveil.embeddings import Array
from faceveil.errors import CaptureError

_LINE = rb"\n[ \t]*+%b[ \t][^\n]*+"
_MOST_UNUSED = 0.01


def read_obj(content: bytes) -> Mesh:
    text = b"\n" + polygons.unix_lines(content).replace(b"\\\n", b" ")
    vertex_lines, face_lines = _lines(text, b"v"), _lines(text, b"f")
    faces = face_lines.count(b"\n")
    polygons.check_size(vertices=vertex_lines.count(b"\n"), triangles=faces)
    vertices = polygons.coordinates(vertex_lines.split(b"\n")[1:], (1, 2, 3))
    # No vertex has the number zero, so each "f" read as one ends the face before it.
    blocks = polygons.blocks(face_lines.replace(b"f", b"0") + b" 0")
    indices = np.concatenate([polygons.numbers(_without_textures(block), np.int64) for block in blocks])[1:]
    is_end = indices == 0
    if is_end.sum() != faces:
        raise ValueError("OBJ counts vertices from one")
    if (indices < 0).any():
        indices = np.where(indices < 0, indices + 1 + _vertices_before_faces(text)[np.cumsum(is_end) - is_end], indices)
    mesh = Mesh(vertices, polygons.delimited_polygons(indices, is_end) - 1)
    if len(mesh.triangles) and not text.endswith(b"\n") and _looks_cut(mesh, text[text.rindex(b"\n") :]):
        raise CaptureError(polygons.TRUNCATED)
    return mesh


def _lines(text: bytes, keyword: bytes) -> bytes:
    """The lines that start with `keyword`, without comments. Matching whole runs of them is much the quickest."""
    line = _LINE % keyword
    return re.sub(rb"#[^\n]*", b"", b"".join(re.findall(b"%b(?:%b)*+" % (line, line), text)))


def _without_textures(faces: bytes) -> bytes:
    """With each corner cut off at its first slash."""
    if b"/" not in faces:
        return faces
    letters = np.frombuffer(b" " + faces, np.uint8)
    breaks = np.flatnonzero((letters <= ord(" ")) | (letters == ord("/")))
    after_slash = np.repeat(letters[breaks] == ord("/"), np.diff(breaks, append=len(letters)))
    return letters[~after_slash].tobytes()


def _vertices_before_faces(text: bytes) -> Array:
    """A negative index counts back from the last vertex above its line."""
    vertices, faces = (
        np.fromiter((match.start() for match in re.finditer(_LINE % word, text)), int) for word in (b"v", b"f")
    )
    return np.searchsorted(vertices, faces)


def _looks_cut(mesh: Mesh, last_line: bytes) -> bool:
    """OBJ states no counts. A cut leaves half a last face, or vertices whose faces never come."""
    words = last_line.split()
    if words[:1] == [b"f"] and (
        len(words) < 4 or words[1].count(b"/") != words[3].count(b"/") or words[-1][-1:] == b"/"
    ):
        return True
    return bool(np.isin(np.arange(len(mesh.vertices)), mesh.triangles, invert=True).mean() > _MOST_UNUSED)
