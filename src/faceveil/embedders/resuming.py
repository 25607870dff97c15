"""Keeping a batch's vectors, so that no capture is embedded twice after a run is cut short or a folder changes."""

import hashlib
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import compress
from pathlib import Path

import numpy as np

from faceveil._runtime.files import PathLike, write_bytes
from faceveil._runtime.paths import file_path
from faceveil.embedders.models import file_version
from faceveil.embedders.tasks import EmbeddingJob
from faceveil.embeddings import Array, Embeddings
from faceveil.errors import Error, InputError, StorageError

KEY_BYTES = 16

_COMMIT_SECONDS = 1.0


def capture_key(path: Path, job: EmbeddingJob) -> bytes:
    """Changes with the file and with anything else that decides its vector, without reading the file."""
    try:
        version = file_version(path)
    except OSError:
        version = ()
    facts = str(path.absolute()), version, job.model_id, job.largest_face, job.units
    return hashlib.blake2b(ascii(facts).encode(), digest_size=KEY_BYTES).digest()


class SavedVectors:
    """Raw vectors by capture key, in an SQLite file that only its owner can read.

    `earlier` adds vectors that are already stored elsewhere.
    """

    def __init__(self, path: PathLike, earlier: Mapping[bytes, Array] | None = None) -> None:
        self.path = file_path(path, "checkpoint")
        self.existed = self.path.exists()
        self.restored = 0
        self._discarded = False
        self._earlier = earlier or {}
        self._asked: Sequence[bytes] = ()
        self._done: set[bytes] = set()
        self._committed = time.monotonic()

    def __enter__(self) -> "SavedVectors":
        with self._explained():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(mode=0o600)
            self._database = sqlite3.connect(self.path)
            self._database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL)")
        return self

    def __exit__(self, *_: object) -> None:
        with self._explained():
            with closing(self._database):
                self._database.commit()
            if self._discarded:
                self.path.unlink()

    def discard(self) -> None:
        """Delete the file on leaving the block."""
        self._discarded = True

    def restore(self, keys: Sequence[bytes], vectors: Array) -> Array:
        """Fill the rows of `vectors` whose keys are known, and return the (n,) mask of those rows."""
        found = np.zeros(len(keys), bool)
        with self._explained():
            for row, key in enumerate(keys):
                if key in self._earlier:
                    vectors[row], found[row] = self._earlier[key], True
                elif saved := self._database.execute("SELECT vector FROM vectors WHERE key = ?", (key,)).fetchone():
                    vectors[row], found[row] = np.frombuffer(saved[0], "<f4"), True
        self._asked, self._done = keys, set(compress(keys, found))
        self.restored = int(found.sum())
        return found

    def save(self, key: bytes, vector: Array) -> None:
        with self._explained():
            self._database.execute("REPLACE INTO vectors VALUES (?, ?)", (key, vector.astype("<f4").tobytes()))
            if time.monotonic() > self._committed + _COMMIT_SECONDS:
                self._database.commit()
                self._committed = time.monotonic()
        self._done.add(key)

    def row_keys(self) -> list[bytes]:
        """The key of each row that the batch gave."""
        return [key for key in self._asked if key in self._done]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise StorageError(
                f"Cannot keep progress in {self.path}: {error}. Check the folder and its free space, "
                "or delete that file to start again."
            ) from None


@contextmanager
def resuming(table: Path, read: Callable[[Path], Embeddings]) -> Iterator[SavedVectors]:
    """Yields the checkpoint for a block that embeds captures and writes them to `table`.

    Once the table is written, the checkpoint gives way to an index: the table's hash, then each row's capture key.
    So no second copy of the vectors outlives the run.
    """
    if table.suffix.lower() == ".npy":
        raise InputError(f"{table} would not record the people or the model. End its name in .npz or .parquet.")
    index = table.with_name(f".{table.name}.index")
    with SavedVectors(table.with_name(f"{table.name}.partial"), _rows_by_key(table, index, read)) as checkpoint:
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
