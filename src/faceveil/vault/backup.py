"""Copying a whole vault, as it stands at one moment, between SQLite files and PostgreSQL in any direction."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Table, func, inspect, select

from faceveil.errors import InputError
from faceveil.files import PathLike, staged
from faceveil.progress import progress
from faceveil.vault.database import Database, file_of
from faceveil.vault.schema import events, header, metadata, records
from faceveil.vault.store import Store

_ROWS_A_STEP = 2048


def copy_vault(store: Store, location: PathLike) -> int:
    """Fill a new file, or a database without a vault, whole or not at all. Returns the number of subjects."""
    if (file := file_of(location)) is None:
        return _copy(store, location)
    # SQLite would replay into the new file a journal that an old one left behind.
    for taken in filter(Path.exists, (file, journal_of(file))):
        raise _occupied(str(taken))
    with staged(file, private=True, overwrite=False) as draft:
        return _copy(store, draft)


def journal_of(file: Path) -> Path:
    return file.with_name(f"{file.name}-wal")


def _copy(store: Store, location: PathLike) -> int:
    with closing(Database(location, create=False)) as target, target.connect() as connection:
        target.lock(connection, [b"setup"])
        if inspect(connection).has_table(header.name):
            raise _occupied(target.name)
        metadata.create_all(connection)
        with closing(_pages(store)) as pages:
            for table, rows in pages:
                connection.execute(table.insert(), rows)
        count = _subjects(connection)
        connection.commit()
        if target.file:  # closing does this too, but says nothing if the disk is full
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
    return count


def _pages(store: Store) -> Generator[tuple[Table, list[dict[str, Any]]], None, None]:
    """A generator, so that an error in writing never passes through this `connect` and blames the wrong vault."""
    with store.database.connect() as connection:
        store.database.snapshot(connection)
        with progress("Copying the vault", _subjects(connection)) as advance:
            for table in metadata.sorted_tables:
                # The target numbers events itself, or PostgreSQL's sequence would stay behind them.
                query = select(*(column for column in table.c if column is not events.c.id)).order_by(
                    *table.primary_key
                )
                for rows in connection.execute(query.execution_options(yield_per=_ROWS_A_STEP)).partitions():
                    yield table, [row._asdict() for row in rows]
                    advance(len(rows) if table is records else 0)


def _subjects(connection: Connection) -> int:
    return connection.scalar(select(func.count()).select_from(records)) or 0


def _occupied(name: str) -> InputError:
    return InputError(
        f"{name} is taken, and a vault is never overwritten. Move what is there, or choose another place."
    )
