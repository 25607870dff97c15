"""STL, binary or text. Every triangle has its own three vertices until the mesh is welded."""

import re

import numpy as np

from faceveil.embedders.mesh.formats import polygons
from faceveil.embedders.mesh.surface import Mesh
from faceveil.embeddings import Array
from faceveil.errors import CaptureError

_HEADER_BYTES = 84
_RECORD = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("colour", "<u2")])
_VERTEX = re.compile(rb"vertex([ \t]+[-+.\d][^\r\n]*)")


def read_stl(content: bytes) -> Mesh:
    # Binary files may start with "solid" too, but their count of triangles always holds a zero byte.
    is_text = content[:_HEADER_BYTES].lstrip().lower().startswith(b"solid") and b"\0" not in content[:_HEADER_BYTES]
    vertices = _read_text(content) if is_text else _read_binary(content)
    return Mesh(vertices, np.arange(len(vertices), dtype=np.int32).reshape(-1, 3))


def _read_binary(content: bytes) -> Array:
    count = int.from_bytes(content[80:_HEADER_BYTES], "little")
    if len(content) < _HEADER_BYTES + count * _RECORD.itemsize:
        raise ValueError("shorter than its count of triangles")
    polygons.check_size(triangles=count)
    return np.frombuffer(content, _RECORD, count, _HEADER_BYTES)["corners"].reshape(-1, 3)


def _read_text(content: bytes) -> Array:
    if b"endsolid" not in content[-1024:].lower():
        raise CaptureError(polygons.TRUNCATED)
    parts = [
        polygons.numbers(b"".join(_VERTEX.findall(block.lower())), np.float32) for block in polygons.blocks(content)
    ]
    return np.concatenate(parts).reshape(-1, 3)
