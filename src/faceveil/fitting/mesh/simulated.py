"""A simulated training set with its own reference face, kept on disk because making it takes most of the time."""

import hashlib
from dataclasses import fields
from pathlib import Path

import numpy as np
import safetensors.numpy

from faceveil._runtime import files
from faceveil._runtime.parallel import Scheduler
from faceveil.embedders.mesh.model import as_stored
from faceveil.embedders.mesh.reference import Reference
from faceveil.errors import FormatError
from faceveil.fitting.mesh.faces import Faces, simulate_faces
from faceveil.fitting.mesh.morphable import Morphable
from faceveil.fitting.mesh.reference import fit_reference

_MOST_REFERENCE_PEOPLE = 2000
_MAX_BYTES = 2**36


def simulated_set(
    morphable: Morphable, people: int, scans: int, folder: Path, *, seed: int = 0, scheduler: Scheduler = None
) -> Faces:
    recipe = hashlib.sha256(repr((people, scans, seed)).encode() + morphable.identities.tobytes()).hexdigest()
    path = folder / f"simulated-{recipe[:12]}.safetensors"
    if not path.exists():
        reference = fit_reference(morphable, people=min(people * scans, _MOST_REFERENCE_PEOPLE), seed=seed)
        faces = simulate_faces(morphable, people, scans, seed, scheduler, reference=reference)
        arrays = {field.name: np.ascontiguousarray(getattr(reference, field.name)) for field in fields(Reference)}
        arrays["offsets"] = (faces.depths - reference.mean).astype(np.float16)
        files.write_bytes(path, safetensors.numpy.save(arrays))
    try:
        arrays = safetensors.numpy.load(files.read_bytes(path, kind="checkpoint", limit=_MAX_BYTES))
        offsets = arrays.pop("offsets")
    except (safetensors.SafetensorError, KeyError):
        raise FormatError(f"{path} is damaged. Delete it.") from None
    reference = Reference(**arrays)
    return Faces(reference, as_stored(offsets) + reference.mean, np.repeat(np.arange(people), scans).astype(str))
