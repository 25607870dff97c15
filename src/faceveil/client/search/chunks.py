"""The gallery in memory: vectors as 8-bit codes, in chunks that are replaced and never changed."""

from typing import NamedTuple

import numpy as np

from faceveil.embeddings import Array

_CHUNK_ROWS = 16_384


class Chunk(NamedTuple):
    ids: Array  # (n,) row ids in the vault
    codes: Array  # (n, k) int8
    scales: Array  # (n,) the score that one step of a code is worth
    extras: Array  # (n, any) the scheme's `search_extras` for each key

    def take(self, rows: Array | slice) -> "Chunk":
        return Chunk(*(column[rows] for column in self))


def append(chunks: list[Chunk], new: list[Chunk]) -> None:
    """Add rows, joining small chunks so that a search makes few calls."""
    if chunks and len(chunks[-1].ids) < _CHUNK_ROWS // 8:
        new = [chunks.pop(), *new]
    chunks.append(Chunk(*(np.concatenate(columns) for columns in zip(*new, strict=True))))


def is_full(pending: list[Chunk]) -> bool:
    return sum(len(chunk.ids) for chunk in pending) >= _CHUNK_ROWS


def cut(chunks: list[Chunk], rows: int) -> list[Chunk]:
    """Views of at most `rows` rows each."""
    return [chunk.take(slice(at, at + rows)) for chunk in chunks for at in range(0, len(chunk.ids), rows)]


def without(chunks: list[Chunk], ids: Array) -> list[Chunk]:
    """The chunks with those rows gone from memory too."""
    kept = []
    for chunk in chunks:
        if (gone := np.isin(chunk.ids, ids)).any():
            chunk = chunk.take(~gone)
        if len(chunk.ids):
            kept.append(chunk)
    return kept
