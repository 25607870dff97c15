"""Consecutive rows of a table: as a format's reader parses them, then checked. Every format's checks are here."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from faceveil._runtime.parallel import in_groups
from faceveil.embeddings import MAX_DIMENSION, Array, Embeddings, vector_faults
from faceveil.errors import DimensionError, InputError, InvalidVectorError
from faceveil.inputs.bulk import parse_numbers
from faceveil.inputs.labels import are_plain_ids, label_text, model_text, subject_text
from faceveil.inputs.layout import Layout
from faceveil.inputs.options import BATCH_ROWS, Unreadable
from faceveil.inputs.vectors import from_cell, from_values, separator_of, unwrap

VectorOrFault = Array | Unreadable
Row = tuple[int, Sequence[Any] | Unreadable]  # the row's number as the user sees it, and its cells

_BATCH_CHARACTERS = 2_000_000
_BATCH_VALUES = 2**21


@dataclass(frozen=True)
class ParsedRows:
    """What every format's reader gives: consecutive rows, with their vectors parsed and other cells as found."""

    layout: Layout
    rows: Sequence[int]
    vectors: Array | Sequence[VectorOrFault]  # (n, d), or one entry a row
    texts: Mapping[int, Sequence[Any]]  # the cells of each of `layout.texts`


def from_rows(layout: Layout, rows: Sequence[Row]) -> ParsedRows:
    usable = [cells for _, cells in rows if not isinstance(cells, Unreadable)]
    if layout.packed:
        parsed = iter(parse_cells([cells[layout.vector[0]] for cells in usable], layout.dtype))
    else:
        parsed = (parse_values(layout, [cells[i] for i in layout.vector]) for cells in usable)
    vectors = [cells if isinstance(cells, Unreadable) else next(parsed) for _, cells in rows]
    texts = {i: [None if isinstance(cells, Unreadable) else cells[i] for _, cells in rows] for i in layout.texts}
    return ParsedRows(layout, [number for number, _ in rows], vectors, texts)


def parse_values(layout: Layout, values: Sequence[Any]) -> VectorOrFault:
    """The vector of a row that has a column for each dimension."""
    try:
        return from_values(values, layout.vector_keys)
    except Unreadable as error:
        return error.with_traceback(None)


def parse_cells(cells: Sequence[Any], dtype: str | None) -> list[VectorOrFault]:
    """The vector in each cell."""
    texts = [unwrap(cell) if isinstance(cell, str) else "" for cell in cells]
    quick = parse_numbers(texts, separator_of(max(texts, key=len, default="")))
    return [_parse_cell(cell, dtype) if vector is None else vector for cell, vector in zip(cells, quick, strict=True)]


def rows_per_batch(dimension: int) -> int:
    return max(1, min(BATCH_ROWS, _BATCH_VALUES // max(1, dimension)))


def in_text_groups(lines: Iterable[tuple[int, str]]) -> Iterator[list[tuple[int, str]]]:
    """Numbered lines in groups of bounded size."""
    return in_groups(lines, BATCH_ROWS, lambda line: len(line[1]), _BATCH_CHARACTERS)


def _parse_cell(cell: object, dtype: str | None) -> VectorOrFault:
    try:
        return from_cell(cell, dtype)
    except Unreadable as error:
        return error.with_traceback(None)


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


def checked_batches(parts: Iterable[ParsedRows]) -> Iterator[Batch]:
    dimension, model = 0, None
    waiting: list[RowFault] = []
    for parsed in parts:
        faults: dict[int, RowFault] = {}
        dimension = dimension or _usual_dimension(parsed)
        matrix = _matrix(parsed, dimension, faults)
        if not dimension:
            # Held back, so that even a batch of nobody has the table's dimension.
            waiting += faults.values()
            continue
        layout = parsed.layout
        subjects = None if layout.subject is None else _subjects(parsed, layout.subject, faults)
        labels = {name: _labels(parsed, column, label_text, faults) for name, column in layout.attributes.items()}
        if layout.model is not None:
            model = _one_model(parsed, _labels(parsed, layout.model, model_text, faults), model, faults)
        if subjects and _ends_in_totals(subjects, matrix):
            _note(faults, parsed, len(matrix) - 1, "this row holds the totals of the rows above; remove it")
        # Names that other tools give their models cannot be compared with ours, so only `model` is recorded.
        recorded = model if layout.model is not None and layout.keys[layout.model] == "model" else None
        people, rows = Embeddings(matrix, subjects, labels, recorded), np.asarray(parsed.rows)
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
    faults: dict[int, RowFault], parsed: ParsedRows, index: int, why: str, error: type[InputError] = InputError
) -> None:
    faults.setdefault(index, RowFault(parsed.rows[index], why, error))


def _usual_dimension(parsed: ParsedRows) -> int:
    """The most common one, so that a damaged first row does not condemn the rest."""
    sizes = Counter(len(vector) for vector in parsed.vectors if not isinstance(vector, Unreadable))
    dimension = max(sizes, key=sizes.__getitem__, default=0)
    if dimension > MAX_DIMENSION:
        raise Unreadable(f"its vectors have {dimension:,} values, over the limit of {MAX_DIMENSION:,}. Check the file")
    return dimension


def _matrix(parsed: ParsedRows, dimension: int, faults: dict[int, RowFault]) -> Array:
    if isinstance(parsed.vectors, np.ndarray) and parsed.vectors.shape[1] == dimension:
        matrix = parsed.vectors
    else:
        vectors: list[Any] = []
        filler = np.zeros(dimension, np.float16)
        for index, vector in enumerate(parsed.vectors):
            if isinstance(vector, Unreadable):
                _note(faults, parsed, index, vector.reason, InvalidVectorError)
            elif len(vector) != dimension:
                why = f"the vector has {len(vector)} values where the other rows have {dimension}"
                _note(faults, parsed, index, f"{why}; export it again or remove the row", DimensionError)
            vectors.append(filler if index in faults else vector)
        matrix = np.concatenate(vectors).reshape(len(vectors), dimension)
    for index, why in vector_faults(matrix).items():
        _note(
            faults, parsed, index, f"the vector {why}; embed that capture again or remove the row", InvalidVectorError
        )
    return matrix


def _texts(parsed: ParsedRows, column: int, convert: Callable[[Any], str], faults: dict[int, RowFault]) -> list[str]:
    texts = []
    for index, cell in enumerate(parsed.texts[column]):
        try:
            texts.append(convert(cell))
        except Unreadable as error:
            texts.append("")
            _note(faults, parsed, index, error.reason)
    return texts


def _subjects(parsed: ParsedRows, column: int, faults: dict[int, RowFault]) -> Sequence[str]:
    cells = parsed.texts[column]
    return cells if are_plain_ids(cells) else _texts(parsed, column, subject_text, faults)


def _labels(parsed: ParsedRows, column: int, convert: Callable[[Any], str], faults: dict[int, RowFault]) -> list[str]:
    cached = lru_cache(typed=True)(convert)
    return _texts(parsed, column, lambda cell: cached(cell) if cell.__hash__ else "", faults)


def _one_model(parsed: ParsedRows, models: Sequence[str], model: str | None, faults: dict[int, RowFault]) -> str | None:
    for index, name in enumerate(models):
        if name and index not in faults:
            model = model or name
            if name.casefold() != model.casefold():
                _note(faults, parsed, index, "another model made this row than the first; keep one model to a table")
    return model


def _ends_in_totals(subjects: Sequence[str], matrix: Array) -> bool:
    return "total" in subjects[-1].casefold() and np.allclose(matrix[:-1].sum(axis=0), matrix[-1], atol=1e-2)
