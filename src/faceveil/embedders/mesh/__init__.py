"""3D face scans to embeddings: register, resample on one graph, graph Fourier transform, graph network.

This module imports nothing heavy. The stages are public in `formats`, `registration`, `spectral` and `network`.
"""

from typing import TYPE_CHECKING

from faceveil._runtime.files import PathLike

if TYPE_CHECKING:
    from faceveil.embedders.mesh.model import MeshModel

# These two sets are recognised only to be refused with the reason, and not taken for tables or passed over.
POINT_CLOUD_SUFFIXES = frozenset({".pcd", ".xyz"})
_UNREAD_SUFFIXES = frozenset({".3ds", ".3mf", ".dae", ".fbx", ".gltf", ".usdz", ".vtk", ".vtp", ".x3d"})
SUFFIXES = POINT_CLOUD_SUFFIXES | _UNREAD_SUFFIXES | {".obj", ".ply", ".stl", ".off", ".glb", ".wrl", ".vrml"}
MAX_BYTES = 600_000_000


def load_model(path: PathLike | None = None) -> "MeshModel":
    """A model that `faceveil train` wrote, or the shipped one."""
    from faceveil.embedders.mesh.model import MeshModel, shipped_model

    return shipped_model() if path is None else MeshModel.load(path)
