"""A morphable face model: the source of simulated people."""

import zipfile
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from faceveil._runtime.files import PathLike, read_bytes
from faceveil._runtime.paths import file_path
from faceveil._runtime.progress import track
from faceveil.embedders.mesh import load_model
from faceveil.embedders.mesh.formats import read_scan
from faceveil.embedders.mesh.surface import Mesh, lengths
from faceveil.embeddings import Array
from faceveil.errors import FormatError

_ICT_FACE_VERTICES = 9409  # ICT-FaceKit lists the face first, then the rest of the head, eyes and teeth
_ICT_MM_PER_UNIT = 10
_ICT_NEUTRAL = "generic_neutral_mesh.obj"
_LARGEST_OPENING = 45.0  # mm from its centre: eyes and mouth, but not the model's outer border


@dataclass(frozen=True, eq=False, repr=False)
class Morphable:
    """In face coordinates: millimetres from the nose tip, +y up, +z out of the face."""

    neutral: Array  # (n, 3)
    triangles: Array  # (m, 3)
    identities: Array  # (i, n, 3) for weights drawn from N(0, 1)
    expressions: Array  # (e, n, 3) for weights from 0 to 1

    @cached_property
    def rigid(self) -> Array:
        """The vertices of the nose, eyes and forehead, which move least."""
        return np.flatnonzero((lengths(self.neutral - [0, 25, -20]) < 55) & (self.neutral[:, 1] > -15))

    @cached_property
    def openings(self) -> list[Array]:
        """For each eye and the mouth, the (k, 2) edges around it."""
        edges = np.stack([self.triangles, np.roll(self.triangles, 1, axis=1)], axis=-1).reshape(-1, 2)
        _, first, uses = np.unique(np.sort(edges, axis=1), axis=0, return_index=True, return_counts=True)
        border = edges[first[uses == 1]]
        links = coo_array((np.ones(len(border)), tuple(border.T)), shape=(len(self.neutral),) * 2)
        labels = connected_components(links, directed=False)[1][border[:, 0]]
        loops = [border[labels == label] for label in np.unique(labels)]
        return [loop for loop in loops if np.ptp(self.neutral[loop[:, 0]], axis=0).max() < 2 * _LARGEST_OPENING]


@lru_cache(maxsize=1)
def load_morphable(path: PathLike | None) -> Morphable:
    """From ICT-FaceKit's FaceXModel folder or an .npz. None gives a rough one made of the shipped reference face."""
    if path is None:
        return _from_reference()
    place = file_path(path, "morphable model")
    neutral, triangles, identities, expressions = (_read_ict if place.is_dir() else _read_arrays)(place)
    middle = neutral[np.abs(neutral[:, 0] - neutral[:, 0].mean()) < 2]
    return Morphable(neutral - middle[middle[:, 2].argmax()], triangles, identities, expressions)


def _read_arrays(path: Path) -> tuple[Array, Array, Array, Array]:
    try:
        with np.load(path, allow_pickle=False) as file:
            neutral, identities, expressions = (
                file[name].astype(np.float32) for name in ("neutral", "identity_modes", "expression_modes")
            )
            triangles = file["triangles"].astype(np.int32)
        shapes_agree = identities.shape[1:] == expressions.shape[1:] == neutral.shape
        if shapes_agree and neutral[triangles].shape[1:] == (3, 3):
            return neutral, triangles, identities, expressions
    except (OSError, ValueError, KeyError, IndexError, TypeError, EOFError, zipfile.BadZipFile):
        pass
    raise FormatError(
        f"{path} is not a morphable model. Give ICT-FaceKit's FaceXModel folder, or an .npz with the arrays "
        "neutral (n, 3), triangles (m, 3), identity_modes (i, n, 3) and expression_modes (e, n, 3), in mm."
    )


def _read_ict(folder: Path) -> tuple[Array, Array, Array, Array]:
    def read(path: Path) -> Mesh:
        return read_scan(read_bytes(path, kind="ICT-FaceKit mesh", limit=100_000_000), path.name)

    head = read(folder / _ICT_NEUTRAL)
    neutral = head.vertices[:_ICT_FACE_VERTICES]
    paths = sorted(path for path in folder.glob("*.obj") if path.name != _ICT_NEUTRAL)
    changes = np.array([read(path).vertices[: len(neutral)] - neutral for path in track(paths, "Reading the model")])
    is_identity = np.array([path.name.startswith("identity") for path in paths], bool)
    if is_identity.all() or not is_identity.any():
        raise FormatError(f"{folder} lacks ICT-FaceKit's identity or expression meshes. Give its FaceXModel folder.")
    neutral, changes = ((array * _ICT_MM_PER_UNIT).astype(np.float32) for array in (neutral, changes))
    return (
        neutral,
        head.triangles[head.triangles.max(axis=1) < len(neutral)],
        changes[is_identity],
        changes[~is_identity],
    )


def _from_reference() -> Morphable:
    """The reference's modes mix identity and expression: their part around the mouth serves as expressions."""
    reference = load_model(None).reference
    modes = reference.modes[:, :, None] * reference.rays
    mouth = np.exp(-((lengths(reference.points - np.array([0, -40, -20], np.float32)) / 30) ** 2))[:, None]
    return Morphable(reference.points, reference.triangles, modes * (1 - mouth / 2), modes[:16] * mouth)
