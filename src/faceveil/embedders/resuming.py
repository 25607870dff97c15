"""Resuming the making of a table, whether the last run was cut short or the folder has changed since."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from faceveil._runtime.files import write_bytes
from faceveil.embedders.checkpoint import KEY_BYTES, Checkpoint
from faceveil.embeddings import Array, Embeddings
from faceveil.errors import Error


@contextmanager
def resuming(table: Path, read: Callable[[Path], Embeddings]) -> Iterator[Checkpoint]:
    """Yields the checkpoint for a block that embeds captures and writes them to `table`.

    Once the table is written, the checkpoint gives way to an index: the table's hash, then each row's capture key.
    So no second copy of the vectors outlives the run.
    """
    index = table.with_name(f".{table.name}.index")
    with Checkpoint(table.with_name(f"{table.name}.partial"), _rows_by_key(table, index, read)) as checkpoint:
        try:
            yield checkpoint
        except BaseException:
            if not checkpoint.row_keys() and not checkpoint.existed:
                checkpoint.discard()
            raise
        write_bytes(index, _digest(table) + b"".join(checkpoint.row_keys()), private=True)
        checkpoint.discard()


def _rows_by_key(table: Path, index: Path, read: Callable[[Path], Embeddings]) -> dict[bytes, Array]:
    with suppress(OSError, Error):
        content, digest = index.read_bytes(), _digest(table)
        if content.startswith(digest):
            starts = range(len(digest), len(content), KEY_BYTES)
            if len(vectors := read(table).vectors) == len(starts):
                return {content[start : start + KEY_BYTES]: row for start, row in zip(starts, vectors, strict=True)}
    return {}


def _digest(table: Path) -> bytes:
    with table.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
