"""Copying a whole vault, as it stands at one moment, between SQLite files and PostgreSQL in any direction."""

import secrets
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Table, inspect, select

from faceveil._runtime.files import PathLike, staged
from faceveil._runtime.progress import progress
from faceveil.errors import InputError
from faceveil.vault.database import Database
from faceveil.vault.location import file_of
from faceveil.vault.scan import count_changed, opened
from faceveil.vault.schema import events, header, metadata, purges, records
from faceveil.vault.store import SETUP_LOCK, Store

_ROWS_A_STEP = 2048


class Copied(NamedTuple):
    subjects: int
    damaged_rows: list[int]  # copied as they are, and not among the subjects


def copy_vault(store: Store, location: PathLike, *, spare: bool) -> Copied:
    """Fill a new file, or a database without a vault, whole or not at all. A `spare` copy is not for daily use."""
    if (file := file_of(location)) is None:
        return _copy(store, location, spare)
    check_free(file)
    with staged(file, private=True, overwrite=False) as draft:
        return _copy(store, draft, spare)


def check_free(file: Path) -> None:
    # SQLite would replay into the new file a journal that an old one left behind.
    for path in (file, journal_of(file)):
        if path.exists():
            raise _occupied(str(path))


def journal_of(file: Path) -> Path:
    return Path(f"{file}-wal")


def _copy(store: Store, location: PathLike, spare: bool) -> Copied:
    damaged: list[int] = []
    with closing(Database(location, create=False)) as target:
        with target.transaction([SETUP_LOCK]) as connection:
            if inspect(connection).has_table(header.name):
                raise _occupied(target.name)
            metadata.create_all(connection)
            with closing(_pages(store, damaged)) as pages:
                for table, rows in pages:
                    connection.execute(table.insert(), rows)
            connection.execute(header.update().values(copy_id=secrets.token_bytes(8), spare=spare, next_key_id=None))
            count = count_changed(connection)
        if target.file:  # closing does this too, but says nothing if the disk is full
            with target.connect() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
    return Copied(count - len(damaged), damaged)


def _pages(store: Store, damaged: list[int]) -> Generator[tuple[Table, list[dict[str, Any]]], None, None]:
    """A generator, so that an error in writing never passes through this `snapshot` and blames the wrong vault."""
    with store.snapshot() as connection, progress("Copying the vault", count_changed(connection)) as advance:
        store.header(connection)
        for table in metadata.sorted_tables:
            if table is purges:  # a copy has none of the old bytes
                continue
            # The target numbers events itself, or PostgreSQL's sequence would stay behind them.
            query = select(*(column for column in table.c if column is not events.c.id)).order_by(*table.primary_key)
            for rows in connection.execute(query.execution_options(yield_per=_ROWS_A_STEP)).partitions():
                copies = [row._asdict() for row in rows]
                if table is records:
                    damaged += opened(store, connection, rows).damaged
                    if damaged:  # SQLite lets a damaged column hold text or a number
                        for copy in copies:
                            copy |= {name: _as_bytes(copy[name]) for name in ("subject_hash", "sealed")}
                    advance(len(rows))
                yield table, copies


def _as_bytes(value: object) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode()


def _occupied(name: str) -> InputError:
    return InputError(
        f"{name} is taken, and a vault is never overwritten. Move what is there, or choose another place."
    )
