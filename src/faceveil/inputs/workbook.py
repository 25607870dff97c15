"""Excel workbooks."""

import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

from python_calamine import CalamineError, CalamineWorkbook

from faceveil._runtime.parallel import in_groups
from faceveil._runtime.paths import quoted
from faceveil.inputs import grid, names
from faceveil.inputs.batches import ParsedRows, from_rows, rows_per_batch
from faceveil.inputs.options import MAX_SHEET_CELLS, SAMPLE_ROWS, Options, Unreadable, check_unstreamed_size, option


def read_workbook(file: IO[bytes], archive: zipfile.ZipFile, options: Options) -> Iterator[ParsedRows]:
    _check_size(archive)
    file.seek(0)
    try:
        book = CalamineWorkbook.from_filelike(file)
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False) for name in _wanted(book.sheet_names, options)
        }
    except CalamineError:
        raise Unreadable("the workbook is damaged. Open it and save it again as .xlsx") from None
    samples = {name: list(islice(_rows(sheet), SAMPLE_ROWS)) for name, sheet in sheets.items()}
    name = _with_vectors(samples)
    layout, first_row = grid.locate(samples[name], options)
    body = (row for row in _rows(sheets[name]) if row[0] >= first_row)
    for rows in in_groups(body, rows_per_batch(len(layout.keys))):
        yield from_rows(layout, rows)


def _check_size(archive: zipfile.ZipFile) -> None:
    check_unstreamed_size(sum(entry.file_size for entry in archive.infolist()), "an unpacked workbook")
    for name in archive.namelist():
        with archive.open(name) as part:
            # Every cell up to the last is given memory, so one stray far-away cell could take all there is.
            corner = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', part.read(4096))
        if corner:
            columns = sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(corner[1])))
            if columns * int(corner[2]) > MAX_SHEET_CELLS:
                raise Unreadable(
                    f"a sheet reaches to {corner[1].decode()}{corner[2].decode()}, over the limit of "
                    f"{MAX_SHEET_CELLS:,} cells. Delete any stray cells, or save it as CSV"
                )


def _wanted(sheets: list[str], options: Options) -> list[str]:
    found = [
        name for name in sheets if options.sheet is None or name.casefold().strip() == options.sheet.casefold().strip()
    ]
    if not found:
        raise Unreadable(
            f"no sheet is named {quoted(options.sheet)}; there are {names.listed(sheets)}. Correct {option('sheet')}"
        )
    return found


def _with_vectors(samples: dict[str, list[tuple[int, Any]]]) -> str:
    weights = {name: max((grid.weight(cells) for _, cells in rows), default=0) for name, rows in samples.items()}
    likely = [name for name, weight in weights.items() if weight >= max(2, max(weights.values()) / 4)]
    if len(likely) > 1:
        raise Unreadable(
            f"the sheets {names.listed(likely)} could each hold the vectors. Name one with {option('sheet')}"
        )
    return (likely or list(samples))[0]


def _rows(sheet: Any) -> Iterator[tuple[int, Any]]:
    if sheet.start is not None:
        yield from ((row, cells) for row, cells in enumerate(sheet.iter_rows(), 1) if not grid.is_empty(cells))
