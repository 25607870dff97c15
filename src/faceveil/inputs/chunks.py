"""What every format's reader gives: consecutive rows, with their vectors parsed and their other cells as found."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from faceveil.embeddings import Array
from faceveil.inputs.bulk import parse_numbers
from faceveil.inputs.layout import Layout
from faceveil.inputs.options import CHUNK_ROWS, Unreadable
from faceveil.inputs.vectors import from_cell, from_values, separator_of, unwrap

T = TypeVar("T")

Parsed = Array | Unreadable
Row = tuple[int, Sequence[Any] | Unreadable]  # the row's number as the user sees it, and its cells

_CHUNK_CHARACTERS = 2_000_000
_CHUNK_VALUES = 2**21


@dataclass(frozen=True)
class Chunk:
    layout: Layout
    rows: Sequence[int]
    vectors: Array | Sequence[Parsed]  # (n, d), or one entry a row
    texts: Mapping[int, Sequence[Any]]  # the cells of each of `layout.texts`


def from_rows(layout: Layout, rows: Sequence[Row]) -> Chunk:
    usable = [cells for _, cells in rows if not isinstance(cells, Unreadable)]
    if layout.packed:
        parsed = iter(parse_cells([cells[layout.vector[0]] for cells in usable], layout.dtype))
    else:
        parsed = (parse_values(layout, [cells[i] for i in layout.vector]) for cells in usable)
    vectors = [cells if isinstance(cells, Unreadable) else next(parsed) for _, cells in rows]
    texts = {i: [None if isinstance(cells, Unreadable) else cells[i] for _, cells in rows] for i in layout.texts}
    return Chunk(layout, [number for number, _ in rows], vectors, texts)


def parse_values(layout: Layout, values: Sequence[Any]) -> Parsed:
    """The vector of a row that has a column for each dimension."""
    try:
        return from_values(values, layout.vector_keys)
    except Unreadable as error:
        return error.with_traceback(None)


def parse_cells(cells: Sequence[Any], dtype: str | None) -> list[Parsed]:
    """The vector in each cell."""
    texts = [unwrap(cell) if isinstance(cell, str) else "" for cell in cells]
    quick = parse_numbers(texts, separator_of(max(texts, key=len, default="")))
    return [_parse_cell(cell, dtype) if vector is None else vector for cell, vector in zip(cells, quick, strict=True)]


def rows_per_chunk(dimension: int) -> int:
    return max(1, min(CHUNK_ROWS, _CHUNK_VALUES // max(1, dimension)))


def in_groups(items: Iterable[T], size: int = CHUNK_ROWS) -> Iterator[list[T]]:
    remaining = iter(items)
    while group := list(islice(remaining, size)):
        yield group


def in_text_groups(lines: Iterable[tuple[int, str]]) -> Iterator[list[tuple[int, str]]]:
    """Numbered lines in groups of bounded size."""
    group, size = [], 0
    for line in lines:
        group.append(line)
        size += len(line[1])
        if size >= _CHUNK_CHARACTERS or len(group) == CHUNK_ROWS:
            yield group
            group, size = [], 0
    if group:
        yield group


def _parse_cell(cell: object, dtype: str | None) -> Parsed:
    try:
        return from_cell(cell, dtype)
    except Unreadable as error:
        return error.with_traceback(None)
