"""JSON and JSON Lines, in the shapes that deepface, pandas and people's own scripts write."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from faceveil._runtime.parallel import map_threads
from faceveil.inputs import names
from faceveil.inputs.chunks import Chunk, from_rows, in_groups, in_text_groups
from faceveil.inputs.layout import Layout, choose_layout
from faceveil.inputs.options import SAMPLE_ROWS, Options, Unreadable
from faceveil.inputs.shapes import unfold

Record = tuple[int, dict[str, Any] | Unreadable]

_STRING_OR_NUMBER_LIST = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|\[\s*+[-\d][^\]]*+\]?')
_DECODER = json.JSONDecoder(strict=False)  # a quoted vector may span lines
_LIFTED = ("metadata", "payload")  # where vector databases keep ids and labels


def read_json(text: str, options: Options) -> Iterator[Chunk]:
    # Inside an object, a list of numbers may be a column and not a vector.
    return read_document(_parse(text, vectors_as_text=not re.match(r"\s*\{", text)), options)


def read_document(document: object, options: Options) -> Iterator[Chunk]:
    records = [(row, _record(item)) for row, item in enumerate(unfold(document, options), 1)]
    return _chunks(in_groups(records), records, options)


def read_json_lines(lines: Iterable[str], options: Options) -> Iterator[Chunk]:
    numbered = ((row, line) for row, line in enumerate(lines, 1) if not line.isspace())
    groups = ([record for row, line in group for record in _line(row, line)] for group in in_text_groups(numbered))
    first = next(groups, [])
    return _chunks(chain([first], groups), first, options)


def _line(row: int, line: str) -> list[Record]:
    try:
        value = _parse(line, vectors_as_text=True)
    except Unreadable as error:
        return [(row, Unreadable(error.reason))]
    return [(row, _record(item)) for item in (unfold(value, Options()) if isinstance(value, list) else [value])]


def _parse(text: str, *, vectors_as_text: bool) -> Any:
    try:
        # Quoting the vectors leaves their numbers to the bulk parser, which is several times faster.
        return _DECODER.decode(_STRING_OR_NUMBER_LIST.sub(_quote, text) if vectors_as_text else text)
    except json.JSONDecodeError as error:
        if vectors_as_text:
            return _parse(text, vectors_as_text=False)
        where = f"line {error.lineno}, " if "\n" in text.strip() else ""
        cause = error.msg.lower().removesuffix(" at")
        raise Unreadable(
            f"the JSON is not valid at {where}character {error.colno} ({cause}); "
            "look for a comment, a comma after the last item, or an end that was cut off"
        ) from None
    except (RecursionError, ValueError):
        raise Unreadable("the JSON nests too deeply or holds an overlong number; export it again") from None


def _quote(match: re.Match[str]) -> str:
    text = match[0]
    return text if '"' in text or "{" in text or text.rfind("[") > 0 or text[-1] != "]" else f'"{text}"'


def _record(item: object) -> dict[str, Any] | Unreadable:
    if not isinstance(item, dict):
        return {"embedding": item}
    for name in _LIFTED:
        if isinstance(item.get(name), dict):
            item = item[name] | item
    return {names.key(name) or "index": value for name, value in item.items()}


def _chunks(groups: Iterable[Sequence[Record]], seen: Sequence[Record], options: Options) -> Iterator[Chunk]:
    usable = [(row, record) for row, record in seen if not isinstance(record, Unreadable)]
    if not usable:
        for row, fault in seen:
            raise Unreadable(str(fault), row)
        return
    keys = list(dict.fromkeys(key for _, record in usable for key in record))
    sample = [list(map(record.get, keys)) for _, record in usable[:SAMPLE_ROWS]]
    layout = choose_layout(keys, sample, options, usable[0][0])
    yield from map_threads(lambda group: _chunk(layout, group), groups)


def _chunk(layout: Layout, records: Sequence[Record]) -> Chunk:
    rows = [
        (row, cells if isinstance(cells, Unreadable) else list(map(cells.get, layout.keys))) for row, cells in records
    ]
    return from_rows(layout, rows)
