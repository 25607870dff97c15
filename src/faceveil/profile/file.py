"""The profile's file: safetensors, with arrays as tensors and all else as one JSON description."""

import dataclasses
import hashlib
import json
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy

from faceveil._runtime.files import PathLike, read_bytes, write_bytes
from faceveil.embeddings import Array
from faceveil.erase import ERASERS
from faceveil.errors import FormatError
from faceveil.profile.calibration import Calibration
from faceveil.schemes import SCHEMES

T = TypeVar("T")

_VERSION = 1
_MAX_BYTES = 2**31
_STAGES: dict[str, Any] = {**SCHEMES, **ERASERS, Calibration.name: Calibration}


def digest(parts: dict[str, Any]) -> str:
    """A hash of content, since the same profile can be saved as different bytes."""
    return _digest(*_flatten(parts))


def write(parts: dict[str, Any], path: PathLike) -> None:
    description, tensors = _flatten(parts)
    header = {"version": _VERSION, "checksum": _digest(description, tensors), "parts": description}
    write_bytes(path, safetensors.numpy.save(tensors, metadata={"faceveil": json.dumps(header)}))


def read(path: PathLike, build: Callable[..., T]) -> T:
    content = read_bytes(path, kind="profile", limit=_MAX_BYTES)
    try:
        tensors = safetensors.numpy.load(content)
        header_end = 8 + int.from_bytes(content[:8], "little")
        header = json.loads(json.loads(content[8:header_end])["__metadata__"]["faceveil"])
        if header["version"] != _VERSION:
            raise FormatError(f"The profile {path} has a format version that is unknown here. Upgrade faceveil.")
        if header["checksum"] != _digest(header["parts"], tensors):
            raise ValueError("checksum")
        return build(**{name: _rebuild(part, tensors) for name, part in header["parts"].items()})
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise FormatError(f"{path} is not a faceveil profile, or is damaged. Check the path, or restore it.") from None


def _flatten(parts: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Array]]:
    tensors = {}

    def describe(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            # safetensors would silently scramble an array that is not contiguous.
            tensors[name] = np.asarray(value, value.dtype.newbyteorder("<"), order="C")
            return {"tensor": name}
        if isinstance(value, tuple | list):
            return [describe(item, f"{name}.{index}") for index, item in enumerate(value)]
        if dataclasses.is_dataclass(value):
            names = [field.name for field in dataclasses.fields(value)]
            fields = {field: describe(getattr(value, field), f"{name}.{field}") for field in names}
            return {"stage": value.name, "fields": fields}  # type: ignore[union-attr]
        return value.item() if isinstance(value, np.generic) else value

    return {name: describe(part, name) for name, part in parts.items()}, tensors


def _rebuild(description: Any, tensors: dict[str, Array]) -> Any:
    if isinstance(description, list):
        return tuple(_rebuild(item, tensors) for item in description)
    if not isinstance(description, dict):
        return description
    if "tensor" in description:
        return tensors[description["tensor"]]
    fields = {name: _rebuild(value, tensors) for name, value in description["fields"].items()}
    return _STAGES[description["stage"]](**fields)


def _digest(description: dict[str, Any], tensors: dict[str, Array]) -> str:
    layout = {name: [tensor.dtype.str, tensor.shape] for name, tensor in tensors.items()}
    hashed = hashlib.sha256(json.dumps([description, layout], sort_keys=True).encode())
    for name in sorted(tensors):
        hashed.update(tensors[name].tobytes())
    return hashed.hexdigest()
