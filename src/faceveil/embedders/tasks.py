"""The work on one capture, and how it is packed for another process or machine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

from faceveil._runtime.parallel import Scheduler, cores, in_groups, map_tasks
from faceveil._runtime.text import shown
from faceveil.embedders.captures import is_capture, is_scan, read_capture
from faceveil.embedders.models import Model, load_model
from faceveil.embeddings import Array, vector_faults
from faceveil.errors import CaptureError, Error, ModelMismatchError

_FEW_FILES = 4  # are done before other processes would have started
_PARCEL_FILES = 16
_PARCEL_BYTES = 2**22
_MIN_PARCELS = 256  # so that every worker gets some


@dataclass(frozen=True)
class EmbeddingJob:
    """All that a worker needs to know, besides the files."""

    model_name: str
    model_id: str
    largest_face: bool
    units: str | None


@dataclass(frozen=True)
class _File:
    name: str
    content: bytes | CaptureError = field(repr=False)  # some versions of Dask log a failed task's arguments

    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else 0


def embed_files(
    paths: Sequence[Path], model: Model, job: EmbeddingJob, scheduler: Scheduler
) -> Iterator[Array | CaptureError]:
    """For each path in turn, its vector or why it has none. Only this process reads the files."""
    files = (_read(path, model) for path in paths)
    if scheduler is None and (len(paths) <= _FEW_FILES or cores() == 1):
        return chain.from_iterable(_embed_with(model, job, [file]) for file in files)
    parcels = in_groups(files, min(_PARCEL_FILES, 1 + len(paths) // _MIN_PARCELS), _File.size, _PARCEL_BYTES)
    return chain.from_iterable(map_tasks(partial(_embed_parcel, job), parcels, scheduler))


def _read(path: Path, model: Model) -> _File:
    try:
        if is_capture(path) and is_scan(path) != model.takes_scans:
            found, wanted = ("photo", "3D scans") if model.takes_scans else ("3D scan", "photos")
            raise CaptureError(f"{shown(path)} is a {found}, but the model {model.name} takes {wanted}.", "unsupported")
        return _File(shown(path), read_capture(path))
    except CaptureError as error:
        return _File(shown(path), error)


def _embed_parcel(job: EmbeddingJob, parcel: list[_File]) -> list[Array | CaptureError]:
    try:
        model = load_model(job.model_name)
    except Error as error:
        raise type(error)(f"A worker cannot load the model. {error}") from None
    if model.id != job.model_id:
        raise ModelMismatchError(
            f"On a worker, {job.model_name} is {model.id}, not {job.model_id}. Give every worker the same files."
        )
    return _embed_with(model, job, parcel)


def _embed_with(model: Model, job: EmbeddingJob, files: list[_File]) -> list[Array | CaptureError]:
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):  # the last bits of a sum depend on how it is split among threads
        return [_embed_one(model, job, file) for file in files]


def _embed_one(model: Model, job: EmbeddingJob, file: _File) -> Array | CaptureError:
    if isinstance(file.content, CaptureError):
        return file.content
    try:
        if model.takes_scans:
            vector = model.network.embed(file.content, file.name, units=job.units)
        else:
            vector = model.network.embed(file.content, file.name, largest_face=job.largest_face)
    except CaptureError as error:
        return CaptureError(str(error), error.code)  # the traceback would keep the pixels in memory
    for fault in vector_faults(vector[None]).values():
        return CaptureError(
            f"The model's vector for {file.name} {fault}. Check the model, or use another capture.", "poor_quality"
        )
    return vector
