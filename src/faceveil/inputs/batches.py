"""From a format's chunks to checked batches. Every format's rows pass the same checks here."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from faceveil.embeddings import MAX_DIMENSION, Array, Embeddings, vector_faults
from faceveil.errors import DimensionError, InputError, InvalidVectorError
from faceveil.inputs.chunks import Chunk
from faceveil.inputs.labels import are_plain_ids, label_text, model_text, subject_text
from faceveil.inputs.options import Unreadable


@dataclass(frozen=True)
class RowFault:
    row: int
    reason: str
    error: type[InputError] = InputError  # what `read` raises for it


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a table: the usable ones, which may be none, and why the others are not.

    rows: (n,) the number of each row of `people`, as a spreadsheet or an editor shows it.
    """

    people: Embeddings
    rows: Array
    faults: list[RowFault]


def check_chunks(chunks: Iterable[Chunk]) -> Iterator[Batch]:
    dimension, model = 0, None
    waiting: list[RowFault] = []
    for chunk in chunks:
        faults: dict[int, RowFault] = {}
        dimension = dimension or _usual_dimension(chunk)
        matrix = _matrix(chunk, dimension, faults)
        if not dimension:
            # Held back, so that even a batch of nobody has the table's dimension.
            waiting += faults.values()
            continue
        layout = chunk.layout
        subjects = None if layout.subject is None else _subjects(chunk, layout.subject, faults)
        labels = {name: _labels(chunk, column, label_text, faults) for name, column in layout.attributes.items()}
        if layout.model is not None:
            model = _one_model(chunk, _labels(chunk, layout.model, model_text, faults), model, faults)
        if subjects and _ends_in_totals(subjects, matrix):
            _note(faults, chunk, len(matrix) - 1, "this row holds the totals of the rows above; remove it")
        # Names that other tools give their models cannot be compared with ours, so only `model` is recorded.
        recorded = model if layout.model is not None and layout.keys[layout.model] == "model" else None
        people, rows = Embeddings(matrix, subjects, labels, recorded), np.asarray(chunk.rows)
        if faults:
            usable = np.delete(np.arange(len(rows)), list(faults))
            people, rows = people.take(usable), rows[usable]
        yield Batch(people, rows, waiting + [faults[index] for index in sorted(faults)])
        waiting = []
    if waiting:
        others = ". No other row has a usable vector either" if len(waiting) > 1 else ""
        raise Unreadable(waiting[0].reason + others, waiting[0].row)
    if not dimension:
        raise Unreadable("it holds no rows. Check that the export finished")


def _note(
    faults: dict[int, RowFault], chunk: Chunk, index: int, why: str, error: type[InputError] = InputError
) -> None:
    faults.setdefault(index, RowFault(chunk.rows[index], why, error))


def _usual_dimension(chunk: Chunk) -> int:
    """The most common one, so that a damaged first row does not condemn the rest."""
    sizes = Counter(len(vector) for vector in chunk.vectors if not isinstance(vector, Unreadable))
    dimension = max(sizes, key=sizes.__getitem__, default=0)
    if dimension > MAX_DIMENSION:
        raise Unreadable(f"its vectors have {dimension:,} values, over the limit of {MAX_DIMENSION:,}. Check the file")
    return dimension


def _matrix(chunk: Chunk, dimension: int, faults: dict[int, RowFault]) -> Array:
    if isinstance(chunk.vectors, np.ndarray) and chunk.vectors.shape[1] == dimension:
        matrix = chunk.vectors
    else:
        vectors: list[Any] = []
        filler = np.zeros(dimension, np.float16)
        for index, vector in enumerate(chunk.vectors):
            if isinstance(vector, Unreadable):
                _note(faults, chunk, index, vector.reason, InvalidVectorError)
            elif len(vector) != dimension:
                why = f"the vector has {len(vector)} values where the other rows have {dimension}"
                _note(faults, chunk, index, f"{why}; export it again or remove the row", DimensionError)
            vectors.append(filler if index in faults else vector)
        matrix = np.concatenate(vectors).reshape(len(vectors), dimension)
    for index, why in vector_faults(matrix).items():
        _note(faults, chunk, index, f"the vector {why}; embed that capture again or remove the row", InvalidVectorError)
    return matrix


def _texts(chunk: Chunk, column: int, convert: Callable[[Any], str], faults: dict[int, RowFault]) -> list[str]:
    texts = []
    for index, cell in enumerate(chunk.texts[column]):
        try:
            texts.append(convert(cell))
        except Unreadable as error:
            texts.append("")
            _note(faults, chunk, index, error.reason)
    return texts


def _subjects(chunk: Chunk, column: int, faults: dict[int, RowFault]) -> Sequence[str]:
    cells = chunk.texts[column]
    return cells if are_plain_ids(cells) else _texts(chunk, column, subject_text, faults)


def _labels(chunk: Chunk, column: int, convert: Callable[[Any], str], faults: dict[int, RowFault]) -> list[str]:
    cached = lru_cache(typed=True)(convert)
    return _texts(chunk, column, lambda cell: cached(cell) if cell.__hash__ else "", faults)


def _one_model(chunk: Chunk, models: Sequence[str], model: str | None, faults: dict[int, RowFault]) -> str | None:
    for index, name in enumerate(models):
        if name and index not in faults:
            model = model or name
            if name.casefold() != model.casefold():
                _note(faults, chunk, index, "another model made this row than the first; keep one model to a table")
    return model


def _ends_in_totals(subjects: Sequence[str], matrix: Array) -> bool:
    return "total" in subjects[-1].casefold() and np.allclose(matrix[:-1].sum(axis=0), matrix[-1], atol=1e-2)
