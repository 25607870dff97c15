"""An open vault: its header, its key, and the transactions that every change goes through."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, bindparam, inspect, select

from faceveil.errors import FormatError, TamperedError, WrongKeyError
from faceveil.files import PathLike
from faceveil.vault import Settings
from faceveil.vault.database import Database
from faceveil.vault.schema import VERSION, header, metadata
from faceveil.vault.storage_key import Sealer, StorageKey

_SETTINGS_CONTEXT = b"settings"
_HEADER = select(header)
_CLAIM = (
    header.update()
    .where(header.c.key_id == bindparam("own_key"))
    .values(revision=header.c.revision + bindparam("changes"))
    .returning(header.c.revision)
)


class Store:
    def __init__(
        self, location: PathLike, key: StorageKey, new: Settings | None = None, *, durable: bool = True
    ) -> None:
        """Open the vault at a path or a URL. Where there is none, `new` settings create it."""
        self.database = Database(location, create=new is not None, durable=durable)
        try:
            self.vault_id = self._vault_id(key, new)
            self.sealer = Sealer(key, self.vault_id)
            self.sealer = Sealer(key, self.vault_id, self.settings().profile_id)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.database.close()

    def settings(self) -> Settings:
        with self.database.connect() as connection:
            return self.state(connection)[1]

    def state(self, connection: Connection) -> tuple[int, Settings]:
        """The revision and the settings, as this connection sees them."""
        row = self.header(connection)
        content = self.sealer.box.open(row.sealed, _SETTINGS_CONTEXT)
        if content is None:
            raise TamperedError(f"The header of the vault {self.database.name} was altered. Restore a backup.")
        return row.revision, Settings(**json.loads(content))

    def write_settings(self, connection: Connection, settings: Settings, sealer: Sealer) -> None:
        connection.execute(header.update().values(key_id=sealer.key_id, sealed=_sealed(settings, sealer)))

    def revision(self) -> int:
        """The number of the latest change. Fails if the key has been rotated since the vault was opened."""
        with self.database.connect() as connection:
            return int(self.header(connection).revision)

    @contextmanager
    def writing(self, changes: int = 1) -> Iterator[tuple[Connection, range]]:
        """A transaction, and a revision number for each of its changes.

        Claiming the numbers locks the header. So writers commit in order, and none can write under a retired key.
        """
        with self.database.connect() as connection:
            last = connection.scalar(_CLAIM, {"own_key": self.sealer.key_id, "changes": changes})
            if last is None:
                raise self._wrong_key()
            yield connection, range(last - changes + 1, last + 1)
            connection.commit()

    def header(self, connection: Connection) -> Any:
        """The header's row. Fails if the key has been rotated since the vault was opened."""
        row = connection.execute(_HEADER).first()
        if row is None or row.key_id != self.sealer.key_id:
            raise self._wrong_key()
        return row

    def _wrong_key(self) -> WrongKeyError:
        return WrongKeyError(
            f"This is not the key of the vault {self.database.name}: it is another site's, or rotate-key has retired "
            "it. Use the site's current key."
        )

    def _vault_id(self, key: StorageKey, new: Settings | None) -> bytes:
        with self.database.connect() as connection:
            if new is not None and not inspect(connection).has_table(header.name):
                self.database.lock(connection, [b"setup"])
                metadata.create_all(connection)
                if connection.execute(_HEADER).first() is None:
                    vault_id = secrets.token_bytes(16)
                    sealed = _sealed(new, Sealer(key, vault_id))
                    row = {"version": VERSION, "vault_id": vault_id, "key_id": key.id, "revision": 0, "sealed": sealed}
                    connection.execute(header.insert(), row)
                connection.commit()
            found = connection.execute(_HEADER).first() if inspect(connection).has_table(header.name) else None
        if found is None or not isinstance(found.vault_id, bytes):
            raise FormatError(f"{self.database.name} holds no faceveil vault. Check the path, or run faceveil init.")
        if found.version != VERSION:
            raise FormatError(f"The vault {self.database.name} has a format version unknown here. Upgrade faceveil.")
        return found.vault_id


def _sealed(settings: Settings, sealer: Sealer) -> bytes:
    return sealer.box.seal(json.dumps(asdict(settings)).encode(), _SETTINGS_CONTEXT)
