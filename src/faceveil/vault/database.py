"""Connections to SQLite or PostgreSQL, and their failures as faceveil errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Table, create_engine, event, exc, make_url

from faceveil.errors import FormatError, InputError, StorageError, require
from faceveil.files import PathLike, write_bytes

_LOCK_SECONDS = 60
_CONNECT_SECONDS = 10
_SETUP_LOCK = 0x66616365
_SQLITE_SETTINGS = (
    "page_size = 16384",  # 4 KB pages would hold one 512-d row each, half empty
    "journal_mode = WAL",
    "synchronous = FULL",
    "secure_delete = ON",
    "cache_size = -65536",
    "journal_size_limit = 67108864",
)


class Database:
    def __init__(self, location: PathLike, *, create: bool) -> None:
        url = _url(os.fspath(location))
        self.file = Path(url.database or "").resolve() if url.get_backend_name() == "sqlite" else None
        self.name = str(url.database) if self.file else url.set(query={}).render_as_string(hide_password=True)
        if self.file is None:
            require("psycopg", extra="postgres")
            options: dict[str, Any] = {"connect_args": {"connect_timeout": _CONNECT_SECONDS}, "pool_pre_ping": True}
        else:
            self._touch(self.file, create)
            url, options = url.set(database=str(self.file)), {"connect_args": {"timeout": _LOCK_SECONDS}}
        self.engine = create_engine(url, hide_parameters=True, **options)
        if self.file:
            event.listen(self.engine, "connect", _configure_sqlite)

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """A connection whose work is undone unless it is committed."""
        try:
            with self.engine.connect() as connection:
                yield connection
        except exc.DBAPIError as error:
            cause = str(error.orig).partition("\n")[0]
            if getattr(error.orig, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise FormatError(f"{self.name} is not a vault, or is damaged ({cause}). Restore a backup.") from None
            raise StorageError(f"The vault {self.name} failed: {cause}. Check it and its disk, then retry.") from None
        except exc.TimeoutError:
            raise StorageError(f"The vault {self.name} is too busy to answer. Retry in a moment.") from None

    def lock_for_setup(self, connection: Connection) -> None:
        """Keep other processes from creating the tables at the same time."""
        connection.exec_driver_sql("BEGIN IMMEDIATE" if self.file else f"SELECT pg_advisory_xact_lock({_SETUP_LOCK})")

    def insert(self, table: Table) -> Any:
        """An insert that can say what to do on a conflict."""
        return import_module(f"sqlalchemy.dialects.{self.engine.dialect.name}").insert(table)

    def _touch(self, file: Path, create: bool) -> None:
        if file.exists():
            return
        if not create:
            raise FormatError(f"There is no vault at {self.name}. Check the path, or run faceveil init.")
        try:
            write_bytes(file, b"", private=True, overwrite=False)
        except InputError:
            return  # another process made it first


def without_password(location: str) -> str:
    """The location in a form that can be written down and used from any folder."""
    url = _url(location)
    if url.get_backend_name() == "sqlite":
        return str(Path(url.database or "").resolve())
    query = {name: value for name, value in url.query.items() if "password" not in name}
    return URL.create("postgresql", url.username, None, url.host, url.port, url.database, query).render_as_string()


def _url(location: str) -> URL:
    if "://" not in location:
        return URL.create("sqlite", database=location)
    try:
        url = make_url(location)
    except (exc.ArgumentError, ValueError):
        # The text may hold a password, so it is not quoted.
        raise InputError("The vault's URL cannot be read. Write postgresql://user@host:port/database.") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername != "sqlite":
        raise InputError(f"A vault cannot live at {url.drivername}://. Give a file, or a postgresql or https URL.")
    return url


def _configure_sqlite(connection: Any, _record: Any) -> None:
    for setting in _SQLITE_SETTINGS:
        connection.execute(f"PRAGMA {setting}")
