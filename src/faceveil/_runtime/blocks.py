"""Row-wise array work in blocks, on every core."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from faceveil._runtime.parallel import map_threads

_BLOCK_VALUES = 2**19  # with smaller ones, threads spend their time waiting for the GIL


def map_blocks(function: Callable[..., NDArray], rows: NDArray, *others: NDArray) -> NDArray:
    """`function(rows, *others)`, which must treat each row alone. Another array with a single row serves them all."""
    size = max(_BLOCK_VALUES // rows.shape[1], 1)
    if len(rows) <= size:
        return function(rows, *others)

    def compute(start: int) -> NDArray:
        block = slice(start, start + size)
        return function(rows[block], *(other if len(other) == 1 else other[block] for other in others))

    first = compute(0)
    result = np.empty((len(rows), *first.shape[1:]), first.dtype)
    result[:size] = first

    def fill(start: int) -> None:
        result[start : start + size] = compute(start)

    list(map_threads(fill, range(size, len(rows), size)))
    return result
