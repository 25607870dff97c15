"""Loading a model by name, and finding again the one that a profile recorded."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from faceveil._runtime.files import PathLike, config_folder, write_bytes
from faceveil._runtime.paths import file_path
from faceveil.embedders import mesh
from faceveil.embedders.model_files import HUB_PREFIX, model_place, photo_model_files
from faceveil.errors import Error, InputError, ModelMismatchError, StorageError, require

DLIB_ID = "dlib:b9436388955a2e4837497a21ae0b73a6"  # the published ResNet with the published five-point model

# Model id -> (cosine threshold, false match rate). benchmarks/photo_thresholds.py measures them.
_THRESHOLDS = {DLIB_ID: (0.940, 1e-3)}


@dataclass(frozen=True)
class Model:
    name: str  # loads it again, from any working directory
    id: str  # a hash of all that decides its vectors
    dimension: int
    takes_scans: bool
    network: Any = field(repr=False, compare=False)  # a PhotoModel or a MeshModel


def load_model(name: PathLike) -> Model:
    """The model called "dlib", "mesh" or "hf:OWNER/REPOSITORY[/FILE]", or the one in a folder or file."""
    if not (isinstance(name, str) and (name in ("dlib", "mesh") or name.startswith(HUB_PREFIX))):
        name = str(file_path(name, "model").expanduser().absolute())
    elif name.startswith(HUB_PREFIX):
        file_path(name.removeprefix(HUB_PREFIX), "model")  # before any of it is sent to the hub
    if name == "mesh":
        return _load_mesh_model(name, None, None)
    place = model_place(name)
    if place.is_file() and place.suffix.lower() not in (".onnx", ".dat"):
        return _load_mesh_model(name, place, file_version(place))
    network, finder = photo_model_files(place, from_hub=name.startswith(HUB_PREFIX))
    versions = tuple(map(file_version, (network, finder, *network.parent.glob("*.input.json"))))
    return _load_photo_model(name, network, finder, versions)


def model_for(model_id: str | None, name: PathLike | None = None) -> Model | None:
    """The model for a profile that recorded `model_id`, where the user may have named one. None if neither says."""
    if name is not None:
        model = load_model(name)
        if model_id not in (None, model.id):
            raise ModelMismatchError(
                f"The profile was made with the model {model_id}, but {name} is {model.id}. "
                "Vectors of two models cannot be compared: name the first one with --model."
            )
        return model
    if model_id is None:
        return None
    candidates = ["dlib"] if model_id == DLIB_ID else ["mesh"] if model_id.startswith("mesh:") else []
    with suppress(OSError):
        candidates.insert(0, os.fsdecode(_note_of(model_id).read_bytes()))
    reason = ""
    for candidate in candidates:
        try:
            if (model := load_model(candidate)).id == model_id:
                return model
            reason = f" {candidate} is another model."
        except Error as error:
            reason = f" {error}"
    raise InputError(f"Cannot find the profile's model, {model_id}. Name it with --model.{reason}")


def remember(model: Model) -> None:
    """Note where a model is, so that `model_for` finds it from its id."""
    if model.name not in ("dlib", "mesh"):
        with suppress(StorageError):  # with a read-only home, --model still works
            write_bytes(_note_of(model.id), os.fsencode(model.name), private=True)


def known_threshold(model_id: str | None) -> tuple[float, float] | None:
    """A cosine threshold for the model's raw vectors, photo against photo, and the false match rate it is set for."""
    return _THRESHOLDS.get(model_id or "")


def file_version(file: Path) -> tuple[int, ...]:
    """Changes whenever the file does."""
    status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _note_of(model_id: str) -> Path:
    return config_folder() / "models" / "".join(filter(str.isalnum, model_id))[:100]


@lru_cache(maxsize=2)
def _load_mesh_model(name: str, file: Path | None, _version: object) -> Model:
    network = mesh.load_model(file)
    return Model(name, network.id, network.dimension, True, network)


@lru_cache(maxsize=2)
def _load_photo_model(name: str, network: Path, finder: Path, _versions: object) -> Model:
    require("PIL", extra="photos")
    from faceveil.embedders.photo.pipeline import PhotoModel, Recogniser

    recogniser: Recogniser
    if network.suffix.lower() == ".dat":
        from faceveil.embedders.photo.dlib_recogniser import DlibRecogniser

        recogniser = DlibRecogniser(network, finder)
    else:
        require("cv2", extra="photos")
        from faceveil.embedders.photo.onnx_recogniser import OnnxRecogniser

        recogniser = OnnxRecogniser(network, finder)
    return Model(name, recogniser.id, recogniser.dimension, False, PhotoModel(recogniser))
