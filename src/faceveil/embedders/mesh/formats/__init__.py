"""Reading a scan's geometry. Textures, materials and other files that a scan names are never opened."""

import codecs
import struct
import zlib
from pathlib import PurePath

from faceveil.embedders.mesh import MAX_BYTES, POINT_CLOUD_SUFFIXES
from faceveil.embedders.mesh.formats import glb, obj, off, ply, stl, vrml
from faceveil.embedders.mesh.formats.polygons import POINT_CLOUD, check_size
from faceveil.embedders.mesh.surface import Mesh
from faceveil.errors import CaptureError, Error

_READERS = {
    ".obj": obj.read_obj,
    ".ply": ply.read_ply,
    ".stl": stl.read_stl,
    ".off": off.read_off,
    ".glb": glb.read_glb,
    ".wrl": vrml.read_vrml,
    ".vrml": vrml.read_vrml,
}


def read_scan(content: bytes, name: str) -> Mesh:
    """The mesh in a file's bytes, uncleaned and in the file's units. The suffix of `name` gives the format."""
    try:
        return _read(content, PurePath(name).suffix.lower())
    except CaptureError as error:
        raise CaptureError(f"Cannot read {name}: {error}", error.code) from None


def _read(content: bytes, suffix: str) -> Mesh:
    if suffix in POINT_CLOUD_SUFFIXES:
        raise CaptureError(POINT_CLOUD, "unsupported")
    if suffix not in _READERS:
        raise CaptureError(
            "it is not an OBJ, PLY, STL, OFF, GLB or VRML file. Export the scan as one of these.", "unsupported"
        )
    if len(content) > MAX_BYTES:
        raise CaptureError(
            f"it is larger than {MAX_BYTES // 10**6} MB. Decimate it, or save it as binary PLY.", "too_large"
        )
    if not content:
        raise CaptureError("the file is empty. Copy or export it again.")
    try:
        mesh = _READERS[suffix](content.removeprefix(codecs.BOM_UTF8))
    except Error:
        raise
    except (ValueError, LookupError, TypeError, OverflowError, struct.error, zlib.error):
        # The parsers' own messages would quote coordinates.
        raise CaptureError(
            f"it is truncated, damaged or not a {suffix} file. Check its suffix, or export it again."
        ) from None
    if not len(mesh.vertices):
        raise CaptureError(f"it holds no mesh. Check that it is a {suffix} file of a scan.")
    if not len(mesh.triangles):
        raise CaptureError(POINT_CLOUD, "unsupported")
    check_size(triangles=len(mesh.triangles))
    if mesh.triangles.min() < 0 or mesh.triangles.max() >= len(mesh.vertices):
        raise CaptureError("its faces name vertices that it lacks, so it is truncated or damaged. Export it again.")
    return mesh
