"""JSON and JSON Lines, in the shapes that deepface, pandas and people's own scripts write."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, cast

from faceveil._runtime.parallel import in_groups, map_threads
from faceveil.inputs import names
from faceveil.inputs.batches import ParsedRows, from_rows, in_text_groups
from faceveil.inputs.layout import Layout, choose_layout
from faceveil.inputs.options import BATCH_ROWS, SAMPLE_ROWS, Options, Unreadable
from faceveil.inputs.vectors import number, vector_size

Record = tuple[int, dict[str, Any] | Unreadable]

_STRING_OR_NUMBER_LIST = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|\[\s*+[-\d][^\]]*+\]?')
_DECODER = json.JSONDecoder(strict=False)  # a quoted vector may span lines
_LIFTED = ("metadata", "payload")  # where vector databases keep ids and labels


def read_json(text: str, options: Options) -> Iterator[ParsedRows]:
    # Inside an object, a list of numbers may be a column and not a vector.
    return read_document(_parse(text, vectors_as_text=not re.match(r"\s*\{", text)), options)


def read_document(document: object, options: Options) -> Iterator[ParsedRows]:
    records = [(row, _record(item)) for row, item in enumerate(_unfold(document, options), 1)]
    return _read_rows(in_groups(records, BATCH_ROWS), records, options)


def read_json_lines(lines: Iterable[str], options: Options) -> Iterator[ParsedRows]:
    numbered = ((row, line) for row, line in enumerate(lines, 1) if not line.isspace())
    groups = ([record for row, line in group for record in _line(row, line)] for group in in_text_groups(numbered))
    first = next(groups, [])
    return _read_rows(chain([first], groups), first, options)


def _line(row: int, line: str) -> list[Record]:
    try:
        value = _parse(line, vectors_as_text=True)
    except Unreadable as error:
        return [(row, Unreadable(error.reason))]
    return [(row, _record(item)) for item in (_unfold(value, Options()) if isinstance(value, list) else [value])]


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


def _read_rows(groups: Iterable[Sequence[Record]], seen: Sequence[Record], options: Options) -> Iterator[ParsedRows]:
    usable = [(row, record) for row, record in seen if not isinstance(record, Unreadable)]
    if not usable:
        for row, fault in seen:
            raise Unreadable(cast(Unreadable, fault).reason, row)
        return
    keys = list(dict.fromkeys(key for _, record in usable for key in record))
    sample = [list(map(record.get, keys)) for _, record in usable[:SAMPLE_ROWS]]
    layout = choose_layout(keys, sample, options, usable[0][0])
    yield from map_threads(partial(_parsed_rows, layout), groups)


def _parsed_rows(layout: Layout, records: Sequence[Record]) -> ParsedRows:
    rows = [
        (row, cells if isinstance(cells, Unreadable) else list(map(cells.get, layout.keys))) for row, cells in records
    ]
    return from_rows(layout, rows)


def _unfold(document: Any, options: Options) -> list[Any]:
    """Brings the many shapes of a document to one: a list of records, or of bare vectors."""
    if isinstance(document, dict):
        return _from_object(document, options)
    if not isinstance(document, list) or vector_size(document):
        return [document]
    records = []
    for item in document:
        if _is_records(item):  # deepface's output for several photos
            records += item
        elif isinstance(item, list) and item and (number(item[0]) is None or vector_size(item[-1])):
            records.append({names.unnamed(position): cell for position, cell in enumerate(item)})
        else:
            records.append(item)
    return records


def _from_object(document: dict[str, Any], options: Options) -> list[Any]:
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return _from_split(document)
    vector, subject = _key(document, options.vector, [names.VECTOR]), _subject_key(document, options)
    wrapped = [value for value in document.values() if _is_records(value)]
    if vector is not None and vector_size(document[vector]):
        return [document]
    if len(wrapped) == 1 and subject is None and _is_wrapper(document):
        return wrapped[0]
    leader = next((key for key in (vector, subject, _dimension_key(document)) if key is not None), None)
    if leader is not None:
        return _from_columns(document, leader) if isinstance(document[leader], list | dict) else [document]
    if any(isinstance(value, str | int | float) and not vector_size(value) for value in document.values()):
        return [document]
    return [record for name, value in document.items() for record in _of_person(name, value, options)]


def _from_split(document: dict[str, Any]) -> list[Any]:
    """pandas' orient='split'."""
    header = [str(name) for name in document["columns"]]
    if not all(isinstance(row, list) and len(row) == len(header) for row in document["data"]):
        raise Unreadable("'data' has a ragged row, with another length than 'columns'. Export it again")
    columns = {name: [row[position] for row in document["data"]] for position, name in enumerate(header)}
    return _from_columns({"index": document.get("index")} | columns, header[0]) if header else []


def _from_columns(document: dict[str, Any], leader: str) -> list[Any]:
    """A list for each column, or pandas' default of an object for each. A single value holds for every row."""
    index = document[leader]
    columns = {"index": list(index)} if isinstance(index, dict) else {}
    for name, values in document.items():
        if isinstance(values, dict) and isinstance(index, dict):
            values = list(map(values.get, index))
        if isinstance(values, list) and len(values) != len(index):
            raise Unreadable(
                f"{names.listed([name])} has {len(values)} entries but {names.listed([leader])} has {len(index)}. "
                "Give each one entry a face"
            )
        columns[name] = values if isinstance(values, list) else [values] * len(index)
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _of_person(name: str, value: Any, options: Options) -> list[Any]:
    """The records under one key of {"alice": ...}. A record's own id comes before that key."""
    if isinstance(value, dict):
        return [{"index" if _subject_key(value, options) else "subject": name} | value]
    samples = value if isinstance(value, list) and value and isinstance(value[0], list | dict) else [value]
    return [{"subject": name} | (item if isinstance(item, dict) else {"embedding": item}) for item in samples]


def _is_records(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _is_wrapper(document: dict[str, Any]) -> bool:
    """Tells {"results": [...]} from the records of one person, {"alice": [...]}."""
    name, records = next(item for item in document.items() if _is_records(item[1]))
    usual = names.key(name) in ("data", "result", "results", "records", "rows", "items", "faces", "people", "points")
    return usual or names.is_a(names.VECTOR, names.key(name)) or _subject_key(records[0], Options()) is not None


def _subject_key(document: dict[str, Any], options: Options) -> str | None:
    return _key(document, options.subject, [names.SUBJECT, names.LIKELY_SUBJECT])


def _key(document: dict[str, Any], wanted: str | None, kinds: list[Any]) -> str | None:
    for name in document:
        key = names.key(name)
        if key == names.key(wanted) if wanted else any(names.is_a(kind, key) for kind in kinds):
            return name
    return None


def _dimension_key(document: dict[str, Any]) -> str | None:
    """The first of keys such as e0, e1. Plain numbers over vectors or records are people's ids."""
    keys = list(document)
    for stem, run in names.numbered(map(names.key, keys)).items():
        value = document[keys[run[0][1]]]
        numbers = all(number(cell) is not None for cell in (value.values() if isinstance(value, dict) else [value]))
        if names.DIMENSION_STEM.fullmatch(stem) and (stem != "#" or numbers):
            return keys[run[0][1]]
    return None
