"""A trained 3D face model: its reference face and network, and its file."""

import hashlib
from dataclasses import dataclass, fields
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import safetensors.numpy

from faceveil._runtime import files
from faceveil.embedders.mesh.network import Network
from faceveil.embedders.mesh.reference import Reference
from faceveil.embedders.mesh.registration import Units, register_file
from faceveil.embeddings import Array
from faceveil.errors import FormatError

SHIPPED = Path(__file__).parent / "shipped" / "model.safetensors"

_VERSION = 1  # of everything between a scan and its embedding that the file does not hold
_MAX_BYTES = 200_000_000


def as_stored(array: Array) -> Array:
    """Rounded to the half precision of a model file, so that saving a model never changes it."""
    return np.asarray(array).astype(np.float16).astype(np.float32)


@dataclass(frozen=True, eq=False, repr=False)
class MeshModel:
    reference: Reference
    network: Network

    @cached_property
    def id(self) -> str:
        digest = hashlib.sha256()
        for name, array in sorted(self._tensors().items()):
            digest.update(f"{name}{array.shape}".encode() + array.tobytes())
        return f"mesh:{digest.hexdigest()[:16]}"

    @property
    def dimension(self) -> int:
        return self.network.dimension

    def embed(self, content: bytes, name: str, units: Units = None) -> Array:
        """(d,) the embedding of a scan file's bytes. The suffix of `name` gives the format."""
        return self.embed_depths(register_file(content, name, self.reference, units)[1].depths[None])[0]

    def embed_depths(self, depths: Array) -> Array:
        """(n, d) the embeddings of (n, nodes) registered faces."""
        return self.network.apply(self.reference.features(depths, self.network.coefficients))

    def preview(self, content: bytes, name: str, units: Units, out_path: files.PathLike) -> None:
        """Writes a PNG picture of how the scan was registered. It shows the face, so only its owner may read it."""
        from faceveil.embedders.mesh.preview import picture

        scan, fit = register_file(content, name, self.reference, units)
        files.write_bytes(out_path, picture(scan, fit, self.reference), private=True)

    def save(self, path: files.PathLike, *, overwrite: bool = True) -> None:
        files.write_bytes(path, safetensors.numpy.save(self._tensors()), overwrite=overwrite)

    @classmethod
    def load(cls, path: files.PathLike) -> "MeshModel":
        content = files.read_bytes(path, kind="3D face model", limit=_MAX_BYTES)
        try:
            tensors = safetensors.numpy.load(content)
            if tensors.pop("mesh_model_version").tolist() != [_VERSION]:
                raise FormatError(f"{path} was made by another version of faceveil. Train the model again.")
            mask = tensors.pop("reference.mask")
            groups: dict[str, dict[str, Array]] = {"reference": {}, "network": {}, "weights": {}}
            for key, array in tensors.items():
                group, name = key.split(".")
                groups[group][name] = np.asarray_chkfinite(array, np.float32)
            model = cls(Reference(mask, **groups["reference"]), Network(weights=groups["weights"], **groups["network"]))
            model.embed_depths(model.reference.mean[None] + 1)  # every shape has to agree for this to work
        except (safetensors.SafetensorError, LookupError, TypeError, ValueError):
            raise FormatError(f"{path} is damaged or not a 3D face model. Give a file from faceveil train.") from None
        return model

    def _tensors(self) -> dict[str, Array]:
        halves = {f"reference.{field.name}": getattr(self.reference, field.name) for field in fields(Reference)}
        halves |= {f"weights.{name}": array for name, array in self.network.weights.items()}
        return {name: np.ascontiguousarray(array, np.float16) for name, array in halves.items()} | {
            "mesh_model_version": np.array([_VERSION], np.int32),
            "reference.mask": np.ascontiguousarray(self.reference.mask),
            "network.mean": np.ascontiguousarray(self.network.mean, np.float32),
            "network.scale": np.ascontiguousarray(self.network.scale, np.float32),
        }


@cache
def shipped_model() -> MeshModel:
    return MeshModel.load(SHIPPED)
