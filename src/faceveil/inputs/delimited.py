"""CSV, TSV and other delimited text.

Rows are cut out here, and Arrow parses their numbers (see `bulk`). pyarrow.csv.open_csv pays for every
column of every batch: with the same row numbers and faults, it took 1.6 times as long at 512 values, 2.3 times at
4,096, and 2.9 times with a word in 1% of the rows. It also lets an unclosed quote swallow the rows below.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice

from faceveil._runtime.parallel import map_threads
from faceveil.inputs import grid
from faceveil.inputs.batches import ParsedRows, from_rows, in_text_groups
from faceveil.inputs.bulk import parse_numbers
from faceveil.inputs.labels import unescape_formula
from faceveil.inputs.layout import Layout
from faceveil.inputs.options import MAX_ROW_CHARACTERS, SAMPLE_ROWS, Options

Record = tuple[int, str]  # a row's number, as a spreadsheet shows it, and its text

_DELIMITERS = "\t;,| "
_TRIAL_CHARACTERS = 1_000_000
_EMPTY = re.compile(r'[\s,;|"]*')
_OPENS_CELL = re.compile(r'(^|[,;\t|]) *"(?:[^"]++|"")*+\Z')
_CLOSES_CELL = re.compile(r'(?:[^"]++|"")*+" *([,;\t|]|$)')
_QUOTED = '"[^"]*+(?:""[^"]*+)*+"'


def read_delimited(lines: Iterable[str], options: Options) -> Iterator[ParsedRows]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_CHARACTERS))
    records = ((row, text) for row, text in enumerate(_records(lines), 1) if not _EMPTY.fullmatch(text))
    sample = list(islice(records, SAMPLE_ROWS))
    if sample and (declared := re.fullmatch(r'"?sep=([^"\n])"?[,;\s]*', sample[0][1], re.IGNORECASE)):
        delimiter, sample = declared[1], sample[1:]
    else:
        delimiter = _delimiter([text for _, text in sample])
    layout, first_row = grid.locate([(row, _cells(text, delimiter)) for row, text in sample], options)
    body = chain((record for record in sample if record[0] >= first_row), records)
    parse = partial(_parse, layout, delimiter, _row_pattern(layout, delimiter))
    yield from map_threads(parse, in_text_groups(body))


def _records(lines: Iterable[str]) -> Iterator[str]:
    """Lines, joined where a quoted cell spans several. A quote that is never closed spoils only its own line."""
    held: list[str] = []
    size = 0
    for line in lines:
        quotes = line.count('"') if '"' in line else 0
        if (
            held
            and size < MAX_ROW_CHARACTERS
            and (not quotes or 2 * line.count('""') == quotes or _CLOSES_CELL.match(line))
        ):
            held.append(line)
            size += len(line)
            if quotes % 2:
                yield "".join(held)
                held = []
            continue
        yield from held
        if quotes % 2 and _OPENS_CELL.search(line):
            held, size = [line], len(line)
        else:
            held = []
            yield line
    yield from held


def _cells(record: str, delimiter: str) -> list[str]:
    lines = io.StringIO(record.strip(" \n"))
    return list(chain.from_iterable(csv.reader(lines, delimiter=delimiter, skipinitialspace=True)))


def _delimiter(records: Sequence[str]) -> str:
    """The delimiter under which the most values appear. Decimal commas and vectors in cells defeat counting."""
    longest = [record[:_TRIAL_CHARACTERS] for record in sorted(records, key=len)[-5:]]

    def merit(delimiter: str) -> tuple[int, bool, int]:
        rows = [_cells(record, delimiter) for record in longest]
        weights = sum(map(grid.weight, rows))
        return weights, any(len(cells) > 1 for cells in rows), sum(delimiter in record for record in records)

    return max(_DELIMITERS, key=merit)


def _row_pattern(layout: Layout, delimiter: str) -> re.Pattern[str] | None:
    """Picks the other cells and the vector's text out of a tidy row without splitting the vector into cells."""
    first, last = layout.vector[0], layout.vector[-1]
    if layout.vector != list(range(first, last + 1)):
        return None
    mark = re.escape(delimiter)
    cell = f'({_QUOTED}|[^"{mark}]*+)'
    vector = cell if layout.packed else "(.*)"
    parts = [cell] * first + [vector] + [cell] * (len(layout.keys) - last - 1)
    return re.compile((" ++" if delimiter == " " else f"{mark} *+").join(parts), re.DOTALL)


def _parse(layout: Layout, delimiter: str, pattern: re.Pattern[str] | None, records: Sequence[Record]) -> ParsedRows:
    matches = [pattern.fullmatch(text.strip(" \n")) if pattern else None for _, text in records]
    parts = [_unquoted(match.groups()) if match else None for match in matches]
    if layout.packed:
        rows = [
            grid.checked(layout, row, cells or _cells(text, delimiter))
            for (row, text), cells in zip(records, parts, strict=True)
        ]
        parsed = from_rows(layout, rows)
    else:
        parsed = _parse_spread(layout, delimiter, records, parts)
    texts = {i: [cell and unescape_formula(cell) for cell in cells] for i, cells in parsed.texts.items()}
    return replace(parsed, texts=texts)


def _parse_spread(
    layout: Layout, delimiter: str, records: Sequence[Record], parts: list[list[str] | None]
) -> ParsedRows:
    first, dimension = layout.vector[0], len(layout.vector)
    vectors: list = parse_numbers([cells[first] if cells else "" for cells in parts], delimiter)
    texts: dict[int, list] = {
        i: [cells[i if i < first else i - dimension + 1] if cells else None for cells in parts] for i in layout.texts
    }
    for index, (row, text) in enumerate(records):
        if vectors[index] is None or len(vectors[index]) != dimension:
            careful = from_rows(layout, [grid.checked(layout, row, _cells(text, delimiter))])
            vectors[index] = careful.vectors[0]
            for column, (cell,) in careful.texts.items():
                texts[column][index] = cell
    return ParsedRows(layout, [row for row, _ in records], vectors, texts)


def _unquoted(cells: Sequence[str]) -> list[str]:
    return [cell[1:-1].replace('""', '"') if cell and cell[0] == '"' else cell for cell in cells]
