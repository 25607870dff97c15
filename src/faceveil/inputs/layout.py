"""Deciding which columns hold the vector, the id, the model and the labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from faceveil.inputs import names
from faceveil.inputs.columns import Column, columns_of, find, find_vector, has_header
from faceveil.inputs.options import Options, Unreadable, option
from faceveil.inputs.vectors import from_cell, is_encoded


@dataclass(frozen=True)
class Layout:
    """Columns are given by position. `vector` has one position where a single cell holds the vector."""

    keys: list[str]
    vector: list[int]
    subject: int | None
    model: int | None
    attributes: dict[str, int]
    dtype: str | None

    @property
    def packed(self) -> bool:
        return len(self.vector) == 1

    @cached_property
    def vector_keys(self) -> list[str]:
        return [self.keys[position] for position in self.vector]

    @cached_property
    def texts(self) -> list[int]:
        """The columns that are read besides the vector."""
        return sorted(
            {position for position in (self.subject, self.model, *self.attributes.values()) if position is not None}
        )


def choose_layout(header: Sequence[str], sample: Sequence[Sequence[Any]], options: Options, first_row: int) -> Layout:
    """The roles of the columns, from their names ('' for none) and the first rows, which start at `first_row`."""
    columns = columns_of(header, sample)
    subject = find(columns, options.subject, "subject") if options.subject else None
    attributes = _attributes(columns, options)
    model = next((column for column in columns if column.is_a(names.MODEL)), None)
    vector = find_vector([c for c in columns if c is not subject and c not in attributes.values()], options.vector)
    if len(vector) == 1 and is_encoded(cell := sample[0][vector[0].position]):
        # A missing type or a pickle would spoil every row, so stop at the first.
        _check_bytes(cell, options, first_row)
    if options.subject is None:
        used = {*vector, *attributes.values(), model}
        subject = _subject([column for column in columns if column not in used], columns, len(sample))
    return Layout(
        [column.key for column in columns],
        [column.position for column in vector],
        subject.position if subject else None,
        model.position if model else None,
        {name: column.position for name, column in attributes.items()},
        options.dtype,
    )


def _check_bytes(cell: object, options: Options, row: int) -> None:
    try:
        from_cell(cell, options.dtype)
    except Unreadable as error:
        if options.dtype is None:
            raise Unreadable(error.reason, row) from None


def _attributes(columns: list[Column], options: Options) -> dict[str, Column]:
    if options.attributes is not None:
        return {name: find(columns, name, "attributes") for name in options.attributes}
    return {
        column.key.removeprefix(names.ATTRIBUTE_PREFIX): find(columns, column.key, "attributes")
        for column in columns
        if (column.is_a(names.ATTRIBUTE) or column.key.startswith(names.ATTRIBUTE_PREFIX)) and not column.size
    }


def _subject(spare: list[Column], columns: list[Column], rows: int) -> Column | None:
    for kind in (names.SUBJECT, names.LIKELY_SUBJECT):
        found = [column for column in spare if column.is_a(kind)]
        if len(found) > 1:
            raise Unreadable(
                f"the subject ids could be in any of {names.listed(column.key for column in found)}. "
                f"Name one with {option('subject')}"
            )
        if found:
            return found[0]
    possible = [
        column
        for column in spare
        if (column.is_text or column.is_whole)
        and not column.is_a(names.METADATA)
        and not column.is_a(names.ATTRIBUTE)
        and not (column.is_index and column.counts_rows and has_header(columns))
    ]
    if len(possible) == 1 and possible[0].is_index and possible[0].is_text:
        return possible[0]
    if possible and rows > 1:
        # Without ids every row counts as another person, which would quietly spoil a calibration.
        raise Unreadable(
            f"no column has a usual name for subject ids, but {names.listed(column.key for column in possible)} "
            f"may hold them. Name the column with {option('subject')}, or give that option '' if there are no ids"
        )
    return None
