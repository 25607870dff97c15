"""Making sure that removed bytes have left an SQLite file and its journal."""

import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from sqlalchemy import Connection

from faceveil.errors import StorageError
from faceveil.vault.database import LOCK_SECONDS, Database

TRACE_BYTES = 16

_CHUNK_BYTES = 1 << 18
_TRY_MILLISECONDS = 20
_PAUSE_SECONDS = 0.05

# Closing any handle on a file drops this process's SQLite locks on it, so these stay open while the file exists.
_handles: dict[tuple[int, int], BinaryIO] = {}
_handles_lock = threading.Lock()


def purge(database: Database, traces: Sequence[bytes] | None) -> None:
    """Empty the journal, and rebuild the file if any of `traces` is left in it. None rebuilds it in any case.

    secure_delete zeroes a row where it last stood, but not a copy left behind when its page was once reshuffled.
    New rows overwrite such a copy from its end, so a row's first bytes are the last to go.
    """
    if database.file is None:
        return
    for rebuild in ("VACUUM",) if traces is None else (None, "REINDEX", "VACUUM"):
        with database.connect() as connection:
            if rebuild:
                connection.exec_driver_sql(rebuild)
            if not _empty_journal(connection):
                raise StorageError(
                    f"The change is made, but another program is reading {database.name}, so the old bytes remain in "
                    "its files. Close that program, then run faceveil repair."
                )
        if not _holds_any(database.file, traces or ()):
            return


def _empty_journal(connection: Connection) -> bool:
    """In short tries: a checkpoint shuts out every writer while it waits for a reader, such as a backup."""
    deadline = time.monotonic() + LOCK_SECONDS
    connection.exec_driver_sql(f"PRAGMA busy_timeout = {_TRY_MILLISECONDS}")
    try:
        while connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
            if time.monotonic() > deadline:
                return False
            time.sleep(_PAUSE_SECONDS)
        return True
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {1000 * LOCK_SECONDS}")


def _holds_any(file: Path, traces: Sequence[bytes]) -> bool:
    with _handles_lock:
        handle = _handle(file)
        handle.seek(0)
        # Chunks are whole pages, and no trace crosses a page.
        chunk = bytearray(_CHUNK_BYTES)
        while traces and (size := handle.readinto(chunk)):  # type: ignore[attr-defined]
            if any(chunk.find(trace, 0, size) >= 0 for trace in traces):
                return True
    return False


def _handle(file: Path) -> BinaryIO:
    for identity in [identity for identity, handle in _handles.items() if not os.fstat(handle.fileno()).st_nlink]:
        _handles.pop(identity).close()
    status = file.stat()
    if (identity := (status.st_dev, status.st_ino)) not in _handles:
        _handles[identity] = file.open("rb", buffering=0)
    return _handles[identity]
