"""NumPy's .npy and .npz files, read a block of rows at a time and never unpickled."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, repeat
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from faceveil.embeddings import Array
from faceveil.inputs import names
from faceveil.inputs.batches import ParsedRows, from_rows, rows_per_batch
from faceveil.inputs.layout import choose_layout
from faceveil.inputs.options import PICKLE_ADVICE, SAMPLE_ROWS, Options, Unreadable, check_unstreamed_size
from faceveil.inputs.records import read_document
from faceveil.inputs.text import read_cells

_DAMAGED = "the array is damaged or cut off. Save or copy it again"


@dataclass(frozen=True)
class _Stored:
    """An array whose header has been read."""

    file: IO[bytes]
    shape: tuple[int, ...]
    by_columns: bool
    dtype: np.dtype[Any]

    def whole(self) -> Array:
        values = self._next(math.prod(self.shape))
        return values.reshape(self.shape, order="F" if self.by_columns else "C")

    def blocks(self, rows: int) -> Iterator[Array]:
        loaded = self.whole() if self.by_columns else None
        for start in range(0, self.shape[0], rows):
            shape = (min(rows, self.shape[0] - start), *self.shape[1:])
            yield self._next(math.prod(shape)).reshape(shape) if loaded is None else loaded[start : start + rows]

    def _next(self, count: int) -> Array:
        check_unstreamed_size(count * self.dtype.itemsize, "an array in Fortran order or of one row")
        values = np.empty(count, self.dtype)
        if self.file.readinto(values.view(np.uint8).data) != values.nbytes:  # type: ignore[attr-defined]
            raise Unreadable(_DAMAGED)
        return values.astype(self.dtype.newbyteorder("="), copy=False)


def read_npy(file: IO[bytes], options: Options) -> Iterator[ParsedRows]:
    stored = _open(file, "the array")
    fields = stored.dtype.names
    if len(stored.shape) != 1 and fields:
        raise Unreadable(f"its records have the shape {stored.shape}. Save them as one list")
    if not fields and sum(size > 1 for size in stored.shape) < 2:
        whole = stored.whole().ravel()
        yield from read_cells(whole.tolist() if whole.dtype.kind in "US" else [whole], options)
        return
    if not fields and math.prod(stored.shape[1:]) != stored.shape[-1]:
        raise Unreadable(f"its array has the shape {stored.shape}. Save one of (faces, values)")
    layout, first = None, 1
    for block in stored.blocks(rows_per_batch(stored.shape[-1] if not fields else stored.dtype.itemsize // 4)):
        block = block if fields else block.reshape(len(block), -1)
        header = list(fields or [""] * block.shape[1])
        layout = layout or choose_layout(header, block[:SAMPLE_ROWS].tolist(), options, 1)
        rows, first = range(first, first + len(block)), first + len(block)
        if block.dtype.kind in "fiu":
            vectors = block if len(layout.vector) == len(header) else block[:, layout.vector]
            yield ParsedRows(layout, rows, vectors, {i: block[:, i].tolist() for i in layout.texts})
        else:
            yield from_rows(layout, list(zip(rows, block.tolist(), strict=True)))


def read_npz(archive: zipfile.ZipFile, options: Options) -> Iterator[ParsedRows]:
    with ExitStack() as stack:
        arrays = {
            name.removesuffix(".npy"): _open(stack.enter_context(archive.open(name)), f"the array {name!r}")
            for name in archive.namelist()
            if name.endswith(".npy")
        }
        matrices = {name: array for name, array in arrays.items() if len(array.shape) > 1}
        if not matrices:
            check_unstreamed_size(sum(entry.file_size for entry in archive.infolist()), "an archive without a matrix")
            flat = {name: array.whole().tolist() for name, array in arrays.items()}
            yield from read_cells(flat.values(), options) if list(flat) == ["arr_0"] else read_document(flat, options)
            return
        wanted = names.key(options.vector or "")
        leader = max(
            matrices,
            key=lambda name: (
                names.key(name) == wanted,
                names.is_a(names.VECTOR, names.key(name)),
                matrices[name].shape[-1],
            ),
        )
        yield from _read_columns(arrays, leader, options)


def _read_columns(arrays: dict[str, _Stored], leader: str, options: Options) -> Iterator[ParsedRows]:
    total, step = arrays[leader].shape[0], rows_per_batch(math.prod(arrays[leader].shape[1:]))
    if not total:
        return
    sources = [_blocks_beside(array, total, step) for array in arrays.values()]
    firsts = [next(source) for source in sources]
    sample = list(zip(*(_cells(block[: min(total, SAMPLE_ROWS)]) for block in firsts), strict=True))
    layout = choose_layout(list(arrays), sample, options, 1)
    used = [*layout.vector, *layout.texts]
    for name in (list(arrays)[i] for i in used):
        if arrays[name].shape[:1] not in ((), (total,)):
            raise Unreadable(
                f"{name!r} has {arrays[name].shape[0]} rows but {leader!r} has {total}. Give each one row a face"
            )
    remaining = {i: chain([firsts[i]], sources[i]) for i in used}
    for start in range(0, total, step):
        rows = range(start + 1, min(start + step, total) + 1)
        blocks = {i: next(source)[: len(rows)] for i, source in remaining.items()}
        vectors = np.column_stack([blocks[i].reshape(len(rows), -1) for i in layout.vector])
        if vectors.dtype.kind not in "fiu":
            raise Unreadable(f"its vectors are {vectors.dtype.name} values. Save them as floats")
        yield ParsedRows(layout, rows, vectors, {i: _cells(blocks[i]) for i in layout.texts})


def _blocks_beside(array: _Stored, total: int, step: int) -> Iterator[Array]:
    """A single value holds for every row. An array of another length is a stand-in, and refused if it is chosen."""
    if array.shape[:1] == (total,):
        return array.blocks(step)
    if len(array.shape) == 2:
        return repeat(np.broadcast_to(0.5, (step, array.shape[1])))
    return repeat(np.full(step, None if array.shape else array.whole()))


def _cells(block: Array) -> list[Any]:
    return block.ravel().tolist() if block.size == len(block) else list(block)


def _open(file: IO[bytes], name: str) -> _Stored:
    try:
        major, _ = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        stored = _Stored(file, *read_header(file))
    except (ValueError, SyntaxError, TokenError, TypeError):
        raise Unreadable(_DAMAGED) from None
    if stored.dtype.hasobject:
        raise Unreadable(f"{name} holds Python objects, which NumPy stores as a pickle. {PICKLE_ADVICE}")
    if min(stored.shape, default=0) < 0 or not stored.dtype.itemsize:
        raise Unreadable(_DAMAGED)
    return stored
