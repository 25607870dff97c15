"""One vector from a cell, or from a row of cells, with the cause where there is none."""

import ast
import base64
import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from faceveil.embeddings import MAX_DIMENSION, Array
from faceveil.inputs.options import BYTE_TYPES, MAX_COLUMNS, PICKLE_ADVICE, Unreadable, option

WRAPPER = r"(?:(?:np|numpy|torch)\.)?(?:array|tensor|Array)\("
OPENING = re.compile(rf"\s*([\[{{(]|{WRAPPER})")

_WRAPPED = re.compile(rf"{WRAPPER}\s*(\[.*\])[^\]]*\)", re.DOTALL)
_NUMPY_SCALAR = re.compile(r"np\.float\d+\(([^()]*)\)")
_ENCODED = re.compile(r"(?P<hex>(\\{1,2}x|0x)[0-9a-fA-F]{8,})|(?P<literal>b['\"].*['\"])|[A-Za-z0-9+/]{16,}={0,2}")
_TYPOGRAPHIC = str.maketrans("\u2212\uff0d\uff0e", "--.")
_MAX_BRACKETS = 3
_CLOSING = {"[": "]", "{": "}", "(": ")"}
_SEVERAL = "the cell holds several vectors; give each its own row"
SHORTENED = (
    "the vector was shortened with '...' when it was printed, so most of its values are lost; "
    "export it again with json.dumps(vector.tolist())"
)


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def number(cell: object) -> float | None:
    """The number in a cell, with a decimal point or comma; None if it holds anything else."""
    if isinstance(cell, str):
        text = cell if cell.isascii() else cell.translate(_TYPOGRAPHIC)
        cell = None if "_" in text else text.replace(",", ".")
    try:
        return None if isinstance(cell, bool | bytes | np.ndarray) else float(cell)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return None


def is_encoded(cell: object) -> bool:
    """Whether a cell holds raw bytes, as such or as hex, base64 or a Python literal."""
    if isinstance(cell, str):
        return bool(_ENCODED.fullmatch(cell.strip())) and number(cell) is None
    return isinstance(cell, bytes) and not (cell.isascii() and cell[:1] + cell[-1:] in (b"[]", b"{}"))


def vector_size(cell: object) -> int:
    """How many values a cell holds if it looks like a vector, even a damaged one; otherwise 0."""
    if isinstance(cell, np.ndarray):
        return cell.size if cell.dtype.kind in "fiu" and cell.size == max(cell.shape, default=0) else 0
    if is_blank(cell) or number(cell) is not None or is_encoded(cell):
        return 0
    try:
        values = _values(cell)
    except Unreadable:
        return 0
    if isinstance(cell, str) and not OPENING.match(cell):
        # Without brackets, only its numbers tell a vector from a whole row or a sentence.
        return len(values) if all(value == "..." or number(value) is not None for value in values) else 0
    first = values[:8]
    numbers = sum(number(value) is not None for value in first)
    return len(values) if numbers >= max(2, len(first) // 2) else 0


def unwrap(text: str) -> str:
    """The values of a JSON list, pgvector or PostgreSQL array, or printed array, without what surrounds them."""
    text = text.strip()
    if wrapped := _WRAPPED.fullmatch(text):
        text = wrapped[1]
    for _ in range(_MAX_BRACKETS):
        if text[:1] in _CLOSING and text[-1] == _CLOSING[text[0]]:
            text = text[1:-1].strip()
    return text


def separator_of(values: str) -> str:
    if ";" in values or "|" in values:
        return ";" if ";" in values else "|"
    return "," if "," in values and not re.match(r"-?\d+,\d+\s+-?\d+,\d", values) else " "


def from_cell(cell: object, dtype: str | None) -> Array:
    if is_encoded(cell):
        return _from_bytes(_decoded(cell), dtype)
    if isinstance(cell, np.ndarray) and cell.dtype.kind == "f" and vector_size(cell):
        return cell.ravel()
    return from_values(_values(cell))


def from_values(values: Sequence[Any], columns: Sequence[str] | None = None) -> Array:
    """(d,) float32 from a cell for each value. `columns` names the cells."""
    kinds = set(map(type, values))
    try:
        if kinds <= {int, float} or (kinds == {str} and "_" not in "".join(values)):
            return to_single(np.array(values, dtype=np.float64))
    except (ValueError, OverflowError):
        pass
    texts = "".join(value for value in values if isinstance(value, str))
    if "..." in texts or "\u2026" in texts:
        raise Unreadable(SHORTENED)
    numbers = [number(value) for value in values]
    if None in numbers:
        position = numbers.index(None)
        where = f"column {columns[position]!r}" if columns else f"value {position + 1}"
        if is_blank(values[position]) or values[position] in ("null", "NULL", "None"):
            raise Unreadable(f"the vector has an empty cell ({where}); export it again or remove the row")
        raise Unreadable(f"the vector holds something that is not a number ({where}); correct or remove the row")
    if "," in texts and "." in texts:
        raise Unreadable("the vector mixes decimal commas with points, so 1.234 may be 1234; use one of them")
    return to_single(np.array(numbers))


def to_single(values: Array) -> Array:
    with np.errstate(over="ignore"):  # what overflows is reported as infinite
        return values.astype(np.float32)


def _values(cell: object) -> Sequence[Any]:
    if isinstance(cell, bytes | np.ndarray):
        cell = cell.decode() if isinstance(cell, bytes) else cell.tolist()
    while isinstance(cell, list) and len(cell) == 1 and isinstance(cell[0], list | str):
        cell = cell[0]
    if isinstance(cell, str):
        text = unwrap(_NUMPY_SCALAR.sub(r"\1", cell) if "np.float" in cell else cell).replace('"', "")
        if text.count("[") != text.count("]") or text.count("{") != text.count("}"):
            raise Unreadable("the vector was cut off before its closing bracket; export it again")
        if "[" in text:
            raise Unreadable(_SEVERAL)
        separator = separator_of(text)
        cell = text.split(None if separator == " " else separator, MAX_COLUMNS) if text not in ("NULL", "\\N") else []
        if len(cell) > MAX_COLUMNS:
            raise Unreadable(f"the vector is over the limit of {MAX_DIMENSION:,} values; give each face its own row")
    if not cell:
        raise Unreadable("the vector is empty; fill it in or remove the row")
    if not isinstance(cell, list) or len(cell) < 2:
        raise Unreadable("the vector's cell holds no list of numbers; correct or remove the row")
    if isinstance(cell[0], list):
        raise Unreadable(_SEVERAL)
    return cell


def _decoded(cell: Any) -> bytes:
    if isinstance(cell, bytes):
        return cell
    text = cell.strip()
    form: Any = _ENCODED.fullmatch(text)
    try:
        if form["literal"]:
            return ast.literal_eval(ast.parse(text, mode="eval")) + b""
        return bytes.fromhex(text.partition("x")[2]) if form["hex"] else base64.b64decode(text)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise Unreadable("the vector's cell holds neither numbers nor valid bytes; export it again") from None


def _from_bytes(content: bytes, dtype: str | None) -> Array:
    if is_pickle(content) and content.endswith(b"."):
        raise Unreadable(f"the vector is a pickle. {PICKLE_ADVICE}")
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        try:
            return from_cell(np.load(io.BytesIO(content), allow_pickle=False), None)
        except (ValueError, EOFError, MemoryError):
            raise Unreadable("the vector is a damaged or pickled .npy file; export it again") from None
    if dtype is None:
        raise Unreadable(
            f"the vector is raw bytes, which do not say their type; give one of {', '.join(BYTE_TYPES)} "
            f"with {option('dtype')}"
        )
    if len(content) % np.dtype(dtype).itemsize:
        raise Unreadable(f"the vector's {len(content)} bytes are no whole number of {dtype} values; check the type")
    return np.frombuffer(content, np.dtype(dtype).newbyteorder("<"))


def is_pickle(content: bytes) -> bool:
    """Recognises the opening of protocols 2 to 5, and of the older ones as they store arrays and containers."""
    return bool(
        re.match(
            rb"\x80[\x02\x03][]}(c)]|\x80[\x04\x05][\x95\]}(\x8c]|c(numpy|pandas)[\w.]*\n|\([ld]p\d|[]}]q\0", content
        )
    )
