"""Finding the table in rows of cells, below any titles. For delimited text and spreadsheets."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from faceveil.inputs import names
from faceveil.inputs.batches import Row
from faceveil.inputs.labels import label_text
from faceveil.inputs.layout import Layout, choose_layout
from faceveil.inputs.options import MAX_COLUMNS, Options, Unreadable, check_width, option
from faceveil.inputs.vectors import is_blank, is_encoded, number, vector_size

Cells = Sequence[Any]


def is_empty(cells: Cells) -> bool:
    return all(map(is_blank, cells))


def weight(cells: Cells) -> int:
    """How many values of a vector a row seems to hold. Below two, it is no row of data."""
    cells = cells[:MAX_COLUMNS]
    others = [cell for cell in cells if number(cell) is None]
    sizes = (2 if is_encoded(cell) and not str(cell).isalpha() else vector_size(cell) for cell in others[:32])
    return max([len(cells) - len(others), *sizes])


def locate(sample: Sequence[tuple[int, Cells]], options: Options) -> tuple[Layout, int]:
    """The layout and first row of the table that starts within `sample`, the first rows that are not empty."""
    rows = [cells for _, cells in sample]
    check_width(max(map(len, rows), default=0))
    header, start = _find_header(rows, options)
    if start == len(rows):
        raise Unreadable("it holds no rows of vectors. Check that the export finished")
    width = Counter(map(len, rows[start:])).most_common(1)[0][0]
    if header[:1] == ["#"] and len(header) == width + 1:  # as numpy.savetxt writes it
        header = header[1:]
    if not header or all(is_empty(cells[len(header) :]) for cells in rows[start:] if len(cells) == width):
        header = header + [""] * (width - len(header))
    if is_empty(header[width:]):
        header = header[:width]
    fitting = [(row, cells) for row, cells in sample[start:] if len(cells) == len(header)]
    if not fitting:
        raise Unreadable(_ragged(rows[start], len(header)).reason, sample[start][0])
    layout = choose_layout(header, [cells for _, cells in fitting], options, fitting[0][0])
    return layout, sample[start][0]


def checked(layout: Layout, row: int, cells: Cells) -> Row:
    return row, cells if len(cells) == len(layout.keys) else _ragged(cells, len(layout.keys))


def _ragged(cells: Cells, width: int) -> Unreadable:
    advice = "put quotes around cells that hold the separator" if len(cells) > width else "complete or remove it"
    return Unreadable(f"the row is ragged: it has {len(cells)} cells where the table has {width} columns; {advice}")


def _find_header(rows: Sequence[Cells], options: Options) -> tuple[list[str], int]:
    """The names of the columns, if there are any, and the index of the first row of data."""
    weights = [weight(cells) for cells in rows]
    enough = max(2, max(weights, default=0) // 2)
    start = next((index for index, found in enumerate(weights) if found >= enough), len(rows))
    if start < len(rows) and _numbers_columns(rows[start], rows[start + 1 :]):
        return _names(rows[start]), start + 1
    for index in reversed(range(start)):
        if not weights[index] and _names_vector(_names(rows[index]), options):
            return _names(rows[index]), index + 1
    if start == len(rows) > 0:
        raise Unreadable(
            "found no vector in its first rows. Give a vector as numbers in one cell or in a column each, "
            f"and name unusual columns with {option('vector')}"
        )
    for index in reversed(range(start)):
        filled = sum(not is_blank(cell) for cell in rows[index])
        if not weights[index] and len(rows[index]) == len(rows[start]) and 2 * filled >= len(rows[start]):
            return _names(rows[index]), index + 1
    while start and weights[start - 1]:  # damaged rows are to be reported, not passed over as titles
        start -= 1
    return [], start


def _numbers_columns(cells: Cells, below: Sequence[Cells]) -> bool:
    """Whether a row is a header of the form 0, 1, 2, as pandas writes it."""
    found = sorted(value for value in map(number, cells) if value is not None)
    if len(found) < 2 or found[0] not in (0, 1) or not all(value.is_integer() for value in found):
        return False
    if len(set(found)) < 0.9 * max(len(found), found[-1]):  # a gap or a repeat is reported later
        return False
    if not below:
        return _names_subject(cells)
    return found[0] == 0 or _names_subject(cells) or any((number(cell) or 0) % 1 for cell in below[0])


def _names_subject(cells: Cells) -> bool:
    return any(names.is_a(names.SUBJECT, names.key(name)) for name in _names(cells))


def _names_vector(header: list[str], options: Options) -> bool:
    keys = [names.key(name) for name in header]
    wanted = {names.key(name) for name in (options.vector, options.subject) if name}
    return any(name in wanted or names.is_a(names.VECTOR, name) for name in keys) or bool(names.numbered(keys))


def _names(cells: Cells) -> list[str]:
    return [cell.strip() if isinstance(cell, str) else label_text(cell) for cell in cells]
