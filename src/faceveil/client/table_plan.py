"""Gathering each person's rows from anywhere in a table, in bounded memory and with nothing raw written to disk."""

import hashlib
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from faceveil._runtime.progress import progress
from faceveil.embeddings import Array
from faceveil.errors import InputError

HELD_BYTES = 2**27


class Rows(NamedTuple):
    subjects: Array
    vectors: Array


class TablePlan:
    """A first reading numbers people by where their last row stands. Later readings hand them over in that order.

    One more reading is enough unless too many people wait for their last row at once.
    """

    def __init__(self, read: Callable[[], Iterator[Rows]], name: str) -> None:
        self._read, self._name = read, name
        self._kept: list[Rows] | None = []  # a small table is read only once
        self._hashes: list[Array] = []
        self._row_bytes, size, fingerprint, checksum = 1, 0, hashlib.sha256(), 0
        with progress(f"Reading {name}") as advance:
            for rows in read():
                self._hashes.append(_hashes(rows))
                fingerprint.update("".join(f"{subject}\0" for subject in rows.subjects.tolist()).encode())
                with np.errstate(over="ignore"):
                    checksum = zlib.crc32(np.ascontiguousarray(rows.vectors, "<f4").data, checksum)
                self._row_bytes, size = rows.vectors.shape[1] * rows.vectors.itemsize, size + rows.vectors.nbytes
                if self._kept is not None and size <= HELD_BYTES:
                    self._kept.append(rows)
                else:
                    self._kept = None
                advance(len(rows.subjects))
        # Its ids and vectors name the table, so exporting it again, in any format, keeps its checkpoint.
        self.ids_source = fingerprint.hexdigest()  # all that a checkpoint of format version 1 goes by
        self.source = f"{self.ids_source}-{checksum:08x}"

        backwards = np.concatenate([np.zeros(0, np.int64), *self._hashes])[::-1]
        _, from_end, person = np.unique(backwards, return_index=True, return_inverse=True)
        self.people = len(from_end)
        self._codes = np.argsort(np.argsort(-from_end))[person][::-1]
        self._last_rows = np.sort(len(backwards) - 1 - from_end)

    def whole_people(self) -> Iterator[tuple[Rows, Array]]:
        """All rows of some people at a time, and each row's person number."""
        start = 0
        while start < self.people:
            stop = self.people
            while stop > start + 1 and self._kept is None and self._most_waiting(start, stop) > HELD_BYTES:
                stop = start + (stop - start) * 3 // 4
            yield from self._reading(start, stop)
            start = stop

    def _most_waiting(self, start: int, stop: int) -> int:
        chosen = (self._codes >= start) & (self._codes < stop)
        released = np.bincount(self._last_rows[self._codes[chosen]], minlength=len(chosen))
        return int(np.cumsum(chosen - released).max()) * self._row_bytes

    def _reading(self, start: int, stop: int) -> Iterator[tuple[Rows, Array]]:
        waiting: list[tuple[Array, Array, Array]] = []
        batches, position = iter(self._kept or self._read()), 0
        for expected in self._hashes:
            rows = next(batches, None)
            if rows is None or not np.array_equal(_hashes(rows), expected):
                raise InputError(f"{self._name} changed while it was being enrolled. Let it finish, then run again.")
            codes = self._codes[position : position + len(expected)]
            position += len(expected)
            chosen = (codes >= start) & (codes < stop)
            waiting.append((rows.subjects[chosen], rows.vectors[chosen], codes[chosen]))

            complete = min(int(self._last_rows.searchsorted(position)), stop)
            if complete > start:
                subjects, vectors, codes = (np.concatenate(column) for column in zip(*waiting, strict=True))
                ready = codes < complete
                waiting, start = [(subjects[~ready], vectors[~ready], codes[~ready])], complete
                subjects, vectors, codes = subjects[ready], vectors[ready], codes[ready]
                yield Rows(subjects, vectors), codes
            if start == stop:
                return


def _hashes(rows: Rows) -> Array:
    return np.fromiter(map(hash, rows.subjects.tolist()), np.int64, len(rows.subjects))
