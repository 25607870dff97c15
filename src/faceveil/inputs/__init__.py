"""Reading and writing tables of face vectors."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from faceveil.embeddings import Array, Embeddings, vector_faults
from faceveil.errors import InputError
from faceveil.files import PathLike, staged


@dataclass(frozen=True)
class RowFault:
    row: int
    reason: str


@dataclass(frozen=True)
class Batch:
    people: Embeddings
    rows: Array
    faults: list[RowFault]


def read_batches(
    path: PathLike,
    *,
    subject: str | None = None,
    vector: str | None = None,
    attributes: Sequence[str] | None = None,
    dtype: str | None = None,
    sheet: str | None = None,
) -> Iterator[Batch]:
    try:
        people, first = _load(Path(path), subject or "subject", vector or "embeddings")
    except (OSError, ValueError, KeyError):
        raise InputError(f"Cannot read {path} as a table of vectors.") from None
    faults = vector_faults(people.vectors)
    good = np.setdiff1d(np.arange(len(people)), list(faults))
    reasons = [RowFault(row + first, f"the vector {why}") for row, why in faults.items()]
    yield Batch(people.take(good), good + first, reasons)


def read(
    path: PathLike,
    *,
    subject: str | None = None,
    vector: str | None = None,
    attributes: Sequence[str] | None = None,
    dtype: str | None = None,
    sheet: str | None = None,
) -> Embeddings:
    (batch,) = read_batches(path, subject=subject, vector=vector)
    for fault in batch.faults:
        raise InputError(f"{path}, row {fault.row}: {fault.reason}.")
    return batch.people


def write(people: Embeddings, path: PathLike) -> None:
    arrays = {"embeddings": people.vectors, "subject": people.subjects, "model": people.model, **people.attributes}
    with staged(path) as draft, draft.open("wb") as file:
        np.savez(file, **{name: array for name, array in arrays.items() if array is not None})


def _load(path: Path, subject: str, vector: str) -> tuple[Embeddings, int]:
    if path.suffix == ".npy":
        return Embeddings(np.load(path)), 1
    if path.suffix == ".npz":
        arrays = dict(np.load(path))
        model = str(arrays.pop("model")) if "model" in arrays else None
        return Embeddings(arrays.pop(vector), arrays.pop(subject, None), arrays, model), 1
    with path.open(newline="") as file:
        header, *rows = csv.reader(file)
    columns = dict(zip(header, np.array(rows).T, strict=True))
    vectors = np.array([columns.pop(name) for name in header if name[-1].isdigit()], dtype=float).T
    return Embeddings(vectors, columns.pop(subject, None), columns), 2
