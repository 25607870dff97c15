"""Bringing the many shapes of a JSON document to one: a list of records, or of bare vectors."""

from typing import Any

from faceveil.inputs import names
from faceveil.inputs.options import Options, Unreadable
from faceveil.inputs.vectors import number, vector_size


def unfold(document: Any, options: Options) -> list[Any]:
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
    vector, subject = _vector_key(document, options), _subject_key(document, options)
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


def _vector_key(document: dict[str, Any], options: Options) -> str | None:
    return _key(document, options.vector, [names.VECTOR])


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
