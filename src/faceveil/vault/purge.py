"""Making sure that removed bytes have left an SQLite file and its journal.

A change notes the purge that it needs in its own transaction, so whoever opens the vault next can finish it.
"""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection, select

from faceveil._runtime.forks import PerProcess
from faceveil._runtime.locks import locked
from faceveil._runtime.progress import progress
from faceveil.errors import StorageError
from faceveil.vault.database import LOCK_SECONDS, BusyError, Database
from faceveil.vault.schema import purges
from faceveil.vault.sealing import Sealer

TRACE_BYTES = 16

_CONTEXT = b"purge"
_MOST_TRACES = 32  # searching for more takes longer than a rebuild
_CHUNK_BYTES = 1 << 18
_TRY_MILLISECONDS = 20
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5
_IN_PASSING_SECONDS = 0.1
_REBUILD_SECONDS = 3600

# Closing any handle on a file drops this process's SQLite locks on it, so these stay open while the file exists.
_handles: dict[tuple[int, int], int] = {}
_handles_lock = PerProcess(threading.Lock)


def owe(connection: Connection, sealer: Sealer, revision: int, traces: Sequence[bytes] | None) -> None:
    if connection.dialect.name == "sqlite":
        sealed = None if traces is None or len(traces) > _MOST_TRACES else sealer.seal(b"".join(traces), _CONTEXT)
        connection.execute(purges.insert(), {"revision": revision, "sealed": sealed})


def do_all(database: Database, sealer: Sealer) -> None:
    try:
        _purge(database, sealer, LOCK_SECONDS, _REBUILD_SECONDS)
    except BusyError:
        raise StorageError(
            f"The change is made, but another program is using {database.name}, so the old bytes remain in its files. "
            "Close that program. The next faceveil command then removes them."
        ) from None
    except StorageError as error:
        raise StorageError(f"The change is made, but its old bytes remain until the next command. {error}") from None


def do_in_passing(database: Database, sealer: Sealer) -> None:
    with suppress(StorageError):
        _purge(database, sealer, _IN_PASSING_SECONDS, 0)


def _purge(database: Database, sealer: Sealer, for_readers: float, for_purges: float) -> None:
    """Empty the journal, and rebuild the file if a trace is left in it.

    secure_delete zeroes a row where it last stood, but not a copy left behind when its page was once reshuffled.
    New rows overwrite such a copy from its end, so a row's first bytes are the last to go.
    """
    if database.file is None or not _owed(database):
        return
    deadline = time.monotonic() + for_readers
    with locked(Path(f"{database.file}-purge"), for_purges) as held:
        if not held:
            raise BusyError(database.name)
        if not (owed := _owed(database)):
            return
        traces = _traces(sealer, list(owed.values()))
        _empty_journal(database, deadline)
        for rebuild in ("VACUUM",) if traces is None else ("REINDEX", "VACUUM"):
            if traces is not None and not _holds_any(database.file, traces):
                break
            with database.turn(for_readers), database.connect() as connection:
                connection.exec_driver_sql(rebuild)
            _empty_journal(database, time.monotonic() + for_readers)
        with database.transaction() as connection:
            connection.execute(purges.delete().where(purges.c.revision <= max(owed)))


def _owed(database: Database) -> dict[int, bytes]:
    with database.connect() as connection:
        return {row.revision: row.sealed for row in connection.execute(select(purges))}


def _traces(sealer: Sealer, owed: list[bytes]) -> list[bytes] | None:
    traces: list[bytes] = []
    for sealed in owed:
        if (content := sealer.unseal(sealed, _CONTEXT)) is None:
            return None
        traces += [content[start : start + TRACE_BYTES] for start in range(0, len(content), TRACE_BYTES)]
    return traces if len(traces) <= _MOST_TRACES else None


def _empty_journal(database: Database, deadline: float) -> None:
    """In short tries: a checkpoint shuts out every writer while it waits for a reader, such as a backup."""
    pause = _FIRST_PAUSE
    with progress(f"Waiting for another program to stop reading {database.name}") as advance:
        while not _checkpoint(database, max(deadline - time.monotonic(), _IN_PASSING_SECONDS)):
            if time.monotonic() > deadline:
                raise BusyError(database.name)
            time.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_PAUSE)
            advance(0)


def _checkpoint(database: Database, seconds: float) -> bool:
    with database.turn(seconds), database.connect() as connection:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {_TRY_MILLISECONDS}")
        try:
            return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {1000 * LOCK_SECONDS}")


def _holds_any(file: Path, traces: Sequence[bytes]) -> bool:
    # Chunks are whole pages, and no trace crosses a page.
    chunk = bytearray(_CHUNK_BYTES)
    with open(_handle(file), "rb", buffering=0, closefd=False) as reader:
        reader.seek(0)
        while traces and (size := reader.readinto(chunk)):
            if any(chunk.find(trace, 0, size) >= 0 for trace in traces):
                return True
    return False


def _handle(file: Path) -> int:
    with _handles_lock.get():
        for identity in [identity for identity, handle in _handles.items() if not os.fstat(handle).st_nlink]:
            os.close(_handles.pop(identity))
        status = file.stat()
        if (identity := (status.st_dev, status.st_ino)) not in _handles:
            _handles[identity] = os.open(file, os.O_RDONLY)
        return _handles[identity]
