"""Binary glTF, through trimesh."""

import io
import json
import struct

import numpy as np

from faceveil.embedders.mesh.formats import polygons
from faceveil.embedders.mesh.surface import Mesh
from faceveil.errors import CaptureError, require

_HEADER = struct.Struct("<4sIII4s")
_MAX_JSON_BYTES = 2_000_000
_COMPRESSIONS = ("KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_meshopt_compression")


def read_glb(content: bytes) -> Mesh:
    magic, _, length, json_length, _ = _HEADER.unpack_from(content)
    if magic != b"glTF":
        raise ValueError("no glTF header")
    if length > len(content):
        raise CaptureError(polygons.TRUNCATED)
    if json_length > _MAX_JSON_BYTES:
        raise CaptureError(
            f"its scene takes over {_MAX_JSON_BYTES:,} bytes to describe. Export the head alone.", "too_large"
        )
    trimesh = require("trimesh", extra="mesh")
    try:
        _check_scene(json.loads(content[_HEADER.size : _HEADER.size + json_length]))
        scene = trimesh.load_scene(io.BytesIO(content), file_type="glb", process=False, skip_materials=True)
        placed = [(scene.geometry[name], matrix) for matrix, name in map(scene.graph.get, scene.graph.nodes_geometry)]
    except CaptureError:
        raise
    except Exception as error:  # trimesh has no error type of its own for a damaged file
        raise ValueError("unreadable glTF") from error
    surfaces = [(part, matrix) for part, matrix in placed if isinstance(part, trimesh.Trimesh)]
    if placed and not surfaces:
        raise CaptureError(polygons.POINT_CLOUD, "unsupported")
    polygons.check_size(
        vertices=sum(len(part.vertices) for part, _ in surfaces), triangles=sum(len(part.faces) for part, _ in surfaces)
    )
    return polygons.joined(
        [
            Mesh(trimesh.transform_points(part.vertices, matrix), part.faces.view(np.ndarray))
            for part, matrix in surfaces
        ]
    )


def _check_scene(scene: dict) -> None:
    if any(name in _COMPRESSIONS for name in scene.get("extensionsRequired", [])):
        raise CaptureError(
            "its geometry is compressed with Draco or meshopt. Export it without compression.", "unsupported"
        )
    # A small file can declare huge arrays, or use one array many times.
    counts = [abs(accessor["count"]) for accessor in scene.get("accessors", [])]
    parts = [part for mesh in scene.get("meshes", []) for part in mesh["primitives"]]
    polygons.check_size(
        vertices=sum(counts[part["attributes"]["POSITION"]] for part in parts),
        triangles=max(sum(counts[part["indices"]] for part in parts if "indices" in part) // 3, sum(counts) // 6),
    )
