"""Many vectors from text at once. Arrow does the work and releases the GIL, so chunks are parsed on every core.

This takes only plain numbers. Whatever it leaves goes to `vectors`, which knows the other forms and the causes.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from faceveil.embeddings import Array
from faceveil.inputs.vectors import to_single

WORTHWHILE_CHARACTERS = 500_000  # below this, importing Arrow takes longer than parsing without it


def parse_numbers(texts: Sequence[str], separator: str) -> list[Array | None]:
    """For each text, its (d,) float32 values, or None to leave it to the careful parser."""
    if sum(map(len, texts)) < WORTHWHILE_CHARACTERS:
        return [None] * len(texts)
    import pyarrow.compute as pc

    if separator != ",":
        texts = [text if "." in text else text.replace(",", ".") for text in texts]
    column = _arrow_text(texts)
    lists = pc.ascii_split_whitespace(column) if separator == " " else pc.split_pattern(column, separator)
    tokens = lists.values
    if separator != " " and " " in texts[len(texts) // 2]:
        tokens = pc.ascii_trim_whitespace(tokens)
    spans = list(pairwise(lists.offsets.to_pylist()))
    if (values := _floats(tokens)) is not None:
        return [values[start:stop] if stop - start > 1 else None for start, stop in spans]
    return [_floats(tokens[start:stop]) if stop - start > 1 else None for start, stop in spans]


def _arrow_text(texts: Sequence[str]) -> Any:
    # pyarrow.array would import pandas, which takes longer than reading most tables.
    import pyarrow as pa

    offsets = np.cumsum([0, *map(len, texts)], dtype=np.int32)
    content = "".join(texts).encode("ascii", "replace")
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(content))


def _floats(tokens: Any) -> Array | None:
    try:
        return to_single(np.from_dlpack(tokens.cast("float64")))
    except ValueError:
        return None
