"""Registered faces to train on: from a folder of scans, or from the simulator."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import safetensors.numpy

from faceveil._runtime import files
from faceveil._runtime.parallel import Scheduler, cores, map_tasks
from faceveil._runtime.paths import file_path
from faceveil._runtime.progress import progress
from faceveil._runtime.text import os_text
from faceveil.embedders import mesh
from faceveil.embedders.mesh.alignment import align
from faceveil.embedders.mesh.formats.ply import write_ply
from faceveil.embedders.mesh.model import as_stored
from faceveil.embedders.mesh.reference import Reference
from faceveil.embedders.mesh.registration import Units, millimetres_per_unit, register_file
from faceveil.embeddings import Array, canonical_text
from faceveil.errors import CalibrationError, CaptureError, FormatError, InputError
from faceveil.fitting.mesh.morphable import Morphable
from faceveil.fitting.mesh.reference import fit_reference
from faceveil.fitting.mesh.simulator import Conditions, scans_of

_BU_3DFE = re.compile(r"([FM]\d{4})_[A-Z]{2}\d{2}[A-Z]{2}_", re.IGNORECASE)  # F0001_AN01WH_F3D.wrl
_FACESCAPE_FOLDER = "models_reg"  # 12/models_reg/1_neutral.obj
_SHARES = (0.7, 0.85)
_LEAST_PEOPLE = 14  # so that 15% are two people
_SIMULATED_PER_TASK = 400
_MOST_REFERENCE_PEOPLE = 2000
_MAX_SET_BYTES = 2**36


@dataclass(frozen=True, eq=False, repr=False)
class Faces:
    reference: Reference
    depths: Array  # (n, nodes)
    subjects: Array  # (n,) text
    refused: list[str] = field(default_factory=list)  # why, for each scan that was left out

    def __len__(self) -> int:
        return len(self.depths)

    @cached_property
    def codes(self) -> Array:
        return np.unique(self.subjects, return_inverse=True)[1]

    def features(self, coefficients: int) -> Array:
        """(n, K, 10). The features for a smaller K are `features[:, :K]`."""
        return self.reference.features(self.depths, coefficients)

    def split(self, seed: int = 0) -> tuple["Faces", "Faces", "Faces"]:
        """Training, validation and test sets with 70, 15 and 15% of the people, single scans counted apart."""
        repeated = np.bincount(self.codes) > 1
        if repeated.sum() < _LEAST_PEOPLE:
            raise CalibrationError(
                f"Training needs {_LEAST_PEOPLE} people with two or more usable scans, and found {repeated.sum()}. "
                + " ".join(["Add scans.", *self.refused[:1]])
            )
        rng, parts = np.random.default_rng(seed), np.empty(len(repeated), int)
        for group in (repeated, ~repeated):
            bounds = np.round(np.multiply(_SHARES, group.sum()))
            parts[group] = np.searchsorted(bounds, rng.permutation(group.sum()), side="right")
        first, second, third = (
            replace(self, depths=self.depths[rows], subjects=self.subjects[rows], refused=[])
            for rows in (parts[self.codes] == part for part in range(3))
        )
        return first, second, third


def list_scans(folder: files.PathLike) -> list[tuple[str, Path]]:
    """(person, file) for each scan: by BU-3DFE's file names, FaceScape's folders, or else the subfolder."""
    root, found = file_path(folder, "scans"), []
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give a folder with a subfolder of scans for each person.")
    for path in sorted(root.rglob("*")):
        parts = path.relative_to(root).parts
        if path.suffix.lower() not in mesh.SUFFIXES or any(part.startswith(".") for part in parts):
            continue
        if named := _BU_3DFE.match(path.name):
            found.append((named[1].upper(), path))
        elif _FACESCAPE_FOLDER in parts[1:]:
            found.append((parts[parts.index(_FACESCAPE_FOLDER, 1) - 1], path))
        elif len(parts) > 1:
            found.append((canonical_text(os_text(parts[0])), path))
        else:
            raise InputError(f"Cannot tell whose scan {path} is. Move it into a subfolder named after the person.")
    if not found:
        raise InputError(f"{root} holds no scans. Give a folder with a subfolder of scans for each person.")
    return found


def read_folder(folder: files.PathLike, units: Units = None, scheduler: Scheduler = None) -> Faces:
    """Every usable scan in a folder, registered to the shipped reference face."""
    scale = None if units is None else millimetres_per_unit(units)
    scans, reference = list_scans(folder), mesh.load_model().reference
    # The bytes travel with the task, because a cluster's workers may not see this folder.
    tasks = ((person, *_content(path)) for person, path in scans)
    batches = map_tasks(partial(_register_shipped, scale), tasks, scheduler)
    return _gather(batches, reference, len(scans), "Registering scans")


def simulate_faces(
    morphable: Morphable,
    people: int,
    scans: int,
    seed: int = 0,
    scheduler: Scheduler = None,
    *,
    conditions: Conditions | None = None,
    reference: Reference | None = None,
    from_files: bool = False,
) -> Faces:
    """Simulated scans, registered. People depend on the seed and their number alone.

    Fits start from the true pose, which saves the search and gives the same depths to about 0.02 mm. For measuring
    accuracy, `from_files` takes the whole way instead: a file's bytes, the search and the refusals.
    """
    reference = reference or mesh.load_model().reference
    tasks = np.array_split(np.arange(people), min(people, max(cores(), people * scans // _SIMULATED_PER_TASK)))
    work = partial(_simulate, morphable, reference, scans, seed, conditions, from_files)
    return _gather(map_tasks(work, tasks, scheduler), reference, people * scans, "Simulating scans")


def simulated_set(
    morphable: Morphable, people: int, scans: int, folder: Path, *, seed: int = 0, scheduler: Scheduler = None
) -> Faces:
    """Simulated faces with their own reference, kept in `folder` because making them takes most of the time."""
    digest = hashlib.sha256(repr((people, scans, seed)).encode() + morphable.identities.tobytes()).hexdigest()
    path = folder / f"simulated-{digest[:12]}.safetensors"
    if not path.exists():
        reference = fit_reference(morphable, people=min(people * scans, _MOST_REFERENCE_PEOPLE), seed=seed)
        faces = simulate_faces(morphable, people, scans, seed, scheduler, reference=reference)
        arrays = {field.name: np.ascontiguousarray(getattr(reference, field.name)) for field in fields(Reference)}
        arrays["offsets"] = (faces.depths - reference.mean).astype(np.float16)
        files.write_bytes(path, safetensors.numpy.save(arrays))
    try:
        arrays = safetensors.numpy.load(files.read_bytes(path, kind="checkpoint", limit=_MAX_SET_BYTES))
        offsets = arrays.pop("offsets")
    except (safetensors.SafetensorError, KeyError):
        raise FormatError(f"{path} is damaged. Delete it.") from None
    reference = Reference(**arrays)
    return Faces(reference, as_stored(offsets) + reference.mean, np.repeat(np.arange(people), scans).astype(str))


Outcome = tuple[str, Array | str]  # a person, and the depths or the reason for refusing the scan


def _content(path: Path) -> tuple[bytes | str, str]:
    try:
        return files.read_bytes(path, kind="scan", limit=mesh.MAX_BYTES), str(path)
    except FormatError as error:
        return str(error), str(path)


def _register(content: bytes, name: str, reference: Reference, units: Units) -> Array | str:
    try:
        return register_file(content, name, reference, units)[1].depths
    except CaptureError as error:
        return str(error)


def _register_shipped(units: Units, task: tuple[str, bytes | str, str]) -> list[Outcome]:
    person, content, name = task
    if isinstance(content, str):
        return [(person, content)]
    return [(person, _register(content, name, mesh.load_model().reference, units))]


def _simulate(
    morphable: Morphable,
    reference: Reference,
    scans: int,
    seed: int,
    conditions: Conditions | None,
    from_files: bool,
    numbers: Array,
) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for number in numbers:
        person = f"person{number:05}"
        for scan, pose in scans_of(morphable, number, scans, seed=seed, conditions=conditions):
            if from_files:
                outcomes.append((person, _register(write_ply(scan), f"{person}.ply", reference, None)))
            else:
                outcomes.append((person, align(scan, pose, reference).depths))
    return outcomes


def _gather(batches: Iterable[list[Outcome]], reference: Reference, total: int, description: str) -> Faces:
    depths, refused = np.empty((total, len(reference.mean)), np.float32), []
    subjects: list[str] = []
    with progress(description, total) as advance:
        for batch in batches:
            for person, outcome in batch:
                if isinstance(outcome, str):
                    refused.append(outcome)
                else:
                    depths[len(subjects)] = outcome
                    subjects.append(person)
            advance(len(batch))
    return Faces(reference, depths[: len(subjects)], np.array(subjects, str), refused)
