"""Parquet files, in memory that does not grow with the file or its row groups."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from faceveil.embeddings import Array
from faceveil.inputs.batches import ParsedRows, VectorOrFault, parse_cells, parse_values, rows_per_batch
from faceveil.inputs.layout import Layout, choose_layout
from faceveil.inputs.options import SAMPLE_ROWS, Options, Unreadable
from faceveil.inputs.vectors import vector_size

_BUFFER_BYTES = 1 << 16  # for each column; without one, Arrow loads a whole row group


def read_parquet(file: IO[bytes], options: Options) -> Iterator[ParsedRows]:
    try:
        yield from _read_rows(
            pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True), options
        )
    except (pa.ArrowException, OSError, UnicodeError):
        raise Unreadable("the Parquet file is damaged or cut off. Export or copy it again") from None


def _read_rows(table: Any, options: Options) -> Iterator[ParsedRows]:
    first = next(table.iter_batches(SAMPLE_ROWS, use_threads=False), None)
    if first is None:
        return
    header = first.schema.names
    sample = list(zip(*(column.to_pylist() for column in first.columns), strict=True))
    layout = choose_layout(header, sample, options, 1)
    dimension = max(len(layout.vector), *(vector_size(row[layout.vector[0]]) for row in sample))
    wanted = [header[i] for i in {*layout.vector, *layout.texts}]
    done = 0
    for batch in table.iter_batches(rows_per_batch(dimension), columns=wanted, use_threads=False):
        columns = [_plain(batch.column(header[i])) for i in layout.vector]
        vectors = _packed(columns[0], layout) if layout.packed else _spread(columns, layout)
        texts = {i: batch.column(header[i]).to_pylist() for i in layout.texts}
        yield ParsedRows(layout, range(done + 1, done + len(batch) + 1), vectors, texts)
        done += len(batch)


def _packed(column: Any, layout: Layout) -> Array | Sequence[VectorOrFault]:
    if not _is_number(getattr(column.type, "value_type", None)):
        return parse_cells(column.to_pylist(), layout.dtype)
    values = column.flatten()
    sizes = _numbers(column.value_lengths())
    if not column.null_count and not values.null_count and sizes.min() == sizes.max() > 0:
        return _numbers(values).reshape(len(column), -1)
    flat, ends = _numbers(values), np.cumsum([0, *np.nan_to_num(sizes)], dtype=int)
    vectors: list[VectorOrFault] = [flat[start:stop] for start, stop in pairwise(ends)]
    for index, vector in enumerate(vectors):
        if not len(vector) or np.isnan(vector).any():  # type: ignore[arg-type]
            (vectors[index],) = parse_cells([column[index].as_py()], None)
    return vectors


def _spread(columns: list[Any], layout: Layout) -> Array | Sequence[VectorOrFault]:
    def careful(index: int) -> VectorOrFault:
        return parse_values(layout, [column[index].as_py() for column in columns])

    if not all(_is_number(column.type) for column in columns):
        return [careful(index) for index in range(len(columns[0]))]
    matrix = np.stack([_numbers(column) for column in columns]).T
    if not any(column.null_count for column in columns):
        return np.ascontiguousarray(matrix)
    return [careful(index) if np.isnan(row).any() else row for index, row in enumerate(matrix)]


def _plain(column: Any) -> Any:
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def _is_number(kind: Any) -> bool:
    return kind is not None and (pa.types.is_floating(kind) or pa.types.is_integer(kind))


def _numbers(column: Any) -> Array:
    """With NaN for nulls. DLPack spares the import of pandas that `to_numpy` makes."""
    return column.to_numpy(zero_copy_only=False) if column.null_count else np.from_dlpack(column)
