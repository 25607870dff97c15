"""3D face scans to embeddings: register, resample on one graph, graph Fourier transform, graph network.

This module imports nothing heavy. The stages are public in `formats`, `registration`, `spectral` and `network`.
"""

from typing import TYPE_CHECKING

from faceveil.files import PathLike

if TYPE_CHECKING:
    from faceveil.embedders.mesh.model import MeshModel

POINT_CLOUD_SUFFIXES = frozenset({".pcd", ".xyz"})  # recognised only to be refused with the reason
SUFFIXES = frozenset({".obj", ".ply", ".stl", ".off", ".glb", ".wrl", ".vrml"}) | POINT_CLOUD_SUFFIXES
MAX_BYTES = 600_000_000


def load_model(path: PathLike | None = None) -> "MeshModel":
    """A model that `faceveil train` wrote, or the shipped one."""
    from faceveil.embedders.mesh.model import MeshModel, shipped_model

    return shipped_model() if path is None else MeshModel.load(path)
