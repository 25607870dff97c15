"""Connections to SQLite or PostgreSQL, and their failures as faceveil errors."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Table, create_engine, event, exc, make_url, text

from faceveil.errors import FormatError, InputError, StorageError, require
from faceveil.files import PathLike, write_bytes

LOCK_SECONDS = 60

# Without these, a database host that vanishes would hold a call for as long as TCP likes.
_POSTGRES_TIMEOUTS = {
    "connect_timeout": 10,
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}
_POSTGRES_LOCK = text(
    "SELECT set_config('synchronous_commit', coalesce(:synchronous, current_setting('synchronous_commit')), true), "
    "(SELECT count(pg_advisory_xact_lock(name)) FROM unnest(CAST(:names AS bigint[])) AS name)"
)
_SQLITE_SETTINGS = (
    "page_size = 16384",  # 4 KB pages would hold one 512-d row each, half empty
    "journal_mode = WAL",
    "secure_delete = ON",
    "cache_size = -65536",
    "journal_size_limit = 67108864",
)
_SQLITE_DURABLE = ("synchronous = FULL",)
# A checkpoint is then the only wait for the disk, and a quarter of the usual size halves that pause.
_SQLITE_QUICK = ("synchronous = NORMAL", "wal_autocheckpoint = 250")


class Database:
    def __init__(self, location: PathLike, *, create: bool, durable: bool = True) -> None:
        """Unless `durable`, a commit after `lock` does not wait for the disk. It survives a kill, not a power cut."""
        self._durable = durable
        url = _url(os.fspath(location))
        self.file = file_of(location)
        self.name = (
            str(url.database) if self.file else url.set("postgresql", query={}).render_as_string(hide_password=True)
        )
        if self.file is None:
            require("psycopg", extra="postgres")
            options: dict[str, Any] = {"connect_args": _POSTGRES_TIMEOUTS, "pool_pre_ping": True}
        else:
            self._touch(self.file, create)
            url, options = url.set(database=str(self.file)), {"connect_args": {"timeout": LOCK_SECONDS}}
        self.engine = create_engine(url, hide_parameters=True, **options)
        if self.file:
            event.listen(self.engine, "connect", self._configure_sqlite)

    def close(self) -> None:
        self.engine.dispose()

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

    def lock(self, connection: Connection, names: Iterable[bytes]) -> None:
        """Begin a transaction that waits for every other, in any process, that locked one of these names."""
        if self.file:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            return
        # Taken in one order everywhere, the locks cannot deadlock.
        numbers = sorted({int.from_bytes(name[:8], signed=True) for name in names})
        connection.execute(_POSTGRES_LOCK, {"names": numbers, "synchronous": None if self._durable else "off"})

    def snapshot(self, connection: Connection) -> None:
        """Begin a transaction whose reads all see one moment."""
        connection.exec_driver_sql("BEGIN" if self.file else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    def insert(self, table: Table) -> Any:
        """An insert that can say what to do on a conflict."""
        return import_module(f"sqlalchemy.dialects.{self.engine.dialect.name}").insert(table)

    def _configure_sqlite(self, connection: Any, _record: Any) -> None:
        for setting in _SQLITE_SETTINGS + (_SQLITE_DURABLE if self._durable else _SQLITE_QUICK):
            connection.execute(f"PRAGMA {setting}")

    def _touch(self, file: Path, create: bool) -> None:
        if file.exists():
            return
        if not create:
            raise FormatError(
                f"There is no vault at {self.name}. Check the path (a server's starts with http:// or https://), "
                "or make one with faceveil init or restore."
            )
        try:
            write_bytes(file, b"", private=True, overwrite=False)
        except InputError:
            return  # another process made it first


def file_of(location: PathLike) -> Path | None:
    """The SQLite file at a location, or None for PostgreSQL."""
    url = _url(os.fspath(location))
    return Path(url.database or "").resolve() if url.get_backend_name() == "sqlite" else None


def without_password(location: str) -> str:
    """The location in a form that can be written down and used from any folder."""
    if (file := file_of(location)) is not None:
        return str(file)
    url = _url(location)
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
