"""Many vectors from text at once. NumPy and Arrow release the GIL, so batches are parsed on every core.

This takes only plain numbers. Whatever it leaves goes to `vectors`, which knows the other forms and the causes.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from faceveil.embeddings import Array
from faceveil.inputs.vectors import to_single

WORTHWHILE_CHARACTERS = 500_000  # below this, importing Arrow takes longer than parsing without it

_SPACE = ord(" ")


def parse_numbers(texts: Sequence[str], separator: str) -> list[Array | None]:
    """For each text, its (d,) float32 values, or None to leave it to the careful parser."""
    if sum(map(len, texts)) < WORTHWHILE_CHARACTERS:
        return [None] * len(texts)
    if separator != ",":
        texts = [text if "." in text else text.replace(",", ".") for text in texts]
    content = np.frombuffer(separator.join([*texts, "\n"]).encode("ascii", "replace"), np.uint8)
    bounds = _words(content) if separator == " " else _cells(content, separator)
    text_starts = np.cumsum([0, *(len(text) + 1 for text in texts)], dtype=np.int32)
    spans = list(pairwise(np.searchsorted(bounds[::2], text_starts).tolist()))
    tokens = _tokens(content, bounds)
    if (values := _floats(tokens)) is not None:
        return [values[start:stop] if stop - start > 1 else None for start, stop in spans]
    return [_floats(tokens[2 * start : 2 * stop]) if stop - start > 1 else None for start, stop in spans]


def _cells(content: Array, separator: str) -> Array:
    """Start, end, start, end and so on of what stands before each separator, less one leading space."""
    ends = np.flatnonzero(content == ord(separator))
    bounds = np.zeros(2 * len(ends), np.int32)
    bounds[1::2] = ends
    np.add(bounds[1:-1:2], 1, out=bounds[2::2])
    if _SPACE in content:
        bounds[2::2] += content[bounds[2::2]] == _SPACE
    return bounds


def _words(content: Array) -> Array:
    """The same for what stands between runs of white space."""
    filled = (content != _SPACE) & (content != ord("\n")) & (content != ord("\t"))
    return np.flatnonzero(np.diff(filled, prepend=False)).astype(np.int32)


def _tokens(content: Array, bounds: Array) -> Any:
    """An Arrow view of the text in which numbers alternate with nulls for the gaps, so that nothing is copied.

    With Arrow's split_pattern, which copies, reading a table took 5 to 12% longer.
    """
    import pyarrow as pa

    offsets = bounds if len(bounds) else np.zeros(1, np.int32)
    every_other = np.full(len(offsets) // 8 + 1, 0b01010101, np.uint8)
    return pa.StringArray.from_buffers(len(offsets) - 1, *map(pa.py_buffer, (offsets, content, every_other)))


def _floats(tokens: Any) -> Array | None:
    try:
        numbers = tokens.cast("float64")
    except ValueError:
        return None
    return to_single(np.frombuffer(numbers.buffers()[1], np.float64, len(numbers))[::2])
