"""OFF, with or without colours and normals."""

import re

from faceveil.embedders.mesh.formats import polygons
from faceveil.embedders.mesh.surface import Mesh
from faceveil.errors import CaptureError

_HEADER = re.compile(rb"\s*+(?:ST)?C?N?OFF\s*+(\d+)[ \t]+(\d+)[^\n]*")


def read_off(content: bytes) -> Mesh:
    text = re.sub(rb"#[^\n]*", b"", polygons.unix_lines(content))
    header = _HEADER.match(text)
    if header is None:
        raise ValueError("no OFF header")
    vertices, faces = map(int, header.groups())
    polygons.check_size(vertices=vertices, triangles=faces)
    lines = list(filter(bytes.strip, text[header.end() :].split(b"\n")))
    if len(lines) < vertices + faces:
        raise CaptureError(polygons.TRUNCATED)
    return Mesh(polygons.coordinates(lines[:vertices]), polygons.counted_polygons(lines[vertices : vertices + faces]))
