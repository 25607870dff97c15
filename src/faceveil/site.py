"""A site: one folder with a profile and a vault, whose keys live elsewhere."""

import json
import secrets
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from faceveil.errors import FormatError, InputError, TamperedError, WrongKeyError
from faceveil.files import PathLike, config_folder, read_bytes, write_bytes
from faceveil.key_ring import KeyRing
from faceveil.keys import Key
from faceveil.site_key import storage_key
from faceveil.vault.storage_key import StorageKey
from faceveil.vault.wire import is_server

if TYPE_CHECKING:
    from faceveil.client import Client
    from faceveil.profile import Profile
    from faceveil.vault import Vault
    from faceveil.vault.store import Store

_VERSION = 1
_PLACES = ("key", "storage_key", "vault")  # in site.json; a relative path starts at the site's folder
_MAX_BYTES = 65_536


class Site:
    """`key` and `storage_key` name files, and `vault` a file or URL. They default to what site.json says.

    A client's machine needs the profile and the site key. A server's host needs only the storage key.
    """

    def __init__(
        self,
        folder: PathLike,
        *,
        key: PathLike | None = None,
        vault: str | None = None,
        token: str | None = None,
        storage_key: PathLike | None = None,
    ) -> None:
        self.folder = Path(folder)
        self.profile_file = self.folder / "profile.safetensors"
        self.description_file = self.folder / "site.json"
        self._key, self._vault, self._token, self._storage_key = key, vault, token, storage_key

    @property
    def vault(self) -> str:
        return self._vault or self._place("vault") or str(self.folder / "vault.db")

    @property
    def key_file(self) -> Path:
        return Path(self._key or self._place("key") or self.key_folder / "site.key")

    @property
    def storage_key_file(self) -> Path:
        return Path(self._storage_key or self._place("storage_key") or self.key_folder / "storage.key")

    @property
    def key_folder(self) -> Path:
        return config_folder() / self._description["id"]

    @property
    def has_site_key(self) -> bool:
        return self.profile_file.exists() and self.key_file.exists()

    def profile(self) -> "Profile":
        from faceveil.profile import Profile

        if not self.profile_file.exists():
            if self.description_file.exists():
                raise FormatError(f"{self.folder} holds no profile, as on a server's host. Run this on a client.")
            raise self._missing()
        return Profile.load(self.profile_file)

    def check_unused(self) -> None:
        """Refuse to go on where creating the site would replace anything."""
        if self._vault and is_server(self._vault):
            raise InputError("A site starts with a file or a PostgreSQL URL as its vault. Serve it after init.")
        paths = [self.description_file, self.profile_file, Path(self._vault or self.folder / "vault.db"), self._key]
        for path in paths:
            if path is not None and Path(path).exists():
                raise InputError(
                    f"{path} already exists, and init never overwrites. Choose another place for the site."
                )

    def create(self, profile: "Profile") -> None:
        """Write a new site key, the profile and an empty vault."""
        from faceveil.client import Client
        from faceveil.vault.database import without_password

        self.check_unused()
        self._description = {
            "version": _VERSION,
            "id": secrets.token_hex(8),
            "key": self._key and str(Path(self._key).resolve()),
            "vault": self._vault and without_password(self._vault),
        }
        key = Key.generate()
        key.save(self.key_file)
        try:
            Client(profile, key, self.vault).close()
        except WrongKeyError:
            self.key_file.unlink()
            raise InputError("That database already holds a vault, and init never overwrites. Use another.") from None
        except Exception:
            self.key_file.unlink()
            raise
        storage_key(key).save(self.storage_key_file)
        profile.save(self.profile_file)
        self.describe_in(self.folder, overwrite=False)

    def describe_in(self, folder: Path, places: dict[str, str | None] | None = None, *, overwrite: bool) -> None:
        """Write this site's site.json into a folder, with some of its places changed."""
        content = self._description | (places or {})
        write_bytes(folder / self.description_file.name, json.dumps(content, indent=2).encode(), overwrite=overwrite)
        if folder == self.folder:
            self._description = content

    def client(self) -> "Client":
        from faceveil.client import Client

        profile, current = self.profile(), self._ring.current()
        for key in chain([current], self._ring.waiting()):
            try:
                client = Client(profile, key, self.vault, token=self._token, create=False)
            except WrongKeyError as error:
                refusal = error
                continue
            if key != current:
                self._ring.install(key, old=current)
            return client
        raise refusal

    def storage_key(self) -> StorageKey:
        """Where its file is lost, the site key makes it again."""
        if not self._storage_key and not self.storage_key_file.exists() and self.has_site_key:
            self._ring.write_storage_key(self._ring.current())
        return StorageKey.load(self.storage_key_file)

    def check_database(self) -> None:
        if is_server(self.vault):
            raise InputError("This needs the database, not its server. Run it on the server's host, or give --vault.")

    def store(self) -> "Store":
        """The database, opened with the storage key alone."""
        from faceveil.vault.store import Store

        self.check_database()
        try:
            return Store(self.vault, self.storage_key())
        except WrongKeyError:
            if self._storage_key or not self.has_site_key:
                raise
        self.client().close()  # finishes a rotation that was cut off, and proves the site key
        self._ring.write_storage_key(self._ring.current())
        return Store(self.vault, self.storage_key())

    def keyless_vault(self) -> "Vault":
        """The database or its server, for work that needs no site key."""
        if is_server(self.vault):
            from faceveil.vault.remote import RemoteVault

            return RemoteVault(self.vault, self._token)
        from faceveil.vault.sql import SqlVault

        return SqlVault(self.store())

    def retired_keys(self) -> list[Path]:
        return self._ring.retired_files()

    def rotate_key(self) -> Path:
        """Move the vault to a new site key. Returns the file that keeps the old key, which backups still need."""
        with self.client() as client:
            old, new = self._ring.current(), Key.generate()
            self._ring.add_waiting(new)
            try:
                client.rotate_key(new)
            except (InputError, TamperedError, WrongKeyError):
                self._ring.drop_waiting(new)  # refused, so the vault is certainly not under it
                raise
            return self._ring.install(new, old=old)

    @property
    def _ring(self) -> KeyRing:
        return KeyRing(self.key_file, self.storage_key_file)

    def _place(self, name: str) -> str | None:
        place = self._description.get(name)
        return place if not place or "://" in place else str(self.folder / place)

    def _missing(self) -> FormatError:
        return FormatError(f"There is no site in {self.folder}. Name one with --site, or make one with faceveil init.")

    @cached_property
    def _description(self) -> dict[str, Any]:
        if not self.description_file.exists():
            raise self._missing()
        try:
            content = json.loads(read_bytes(self.description_file, kind="site description", limit=_MAX_BYTES))
            if content["version"] != _VERSION:
                raise FormatError(f"{self.description_file} has a format version unknown here. Upgrade faceveil.")
            bytes.fromhex(content["id"])
            places = {name: content[name] and str(content[name]) for name in _PLACES if name in content}
            return {"version": _VERSION, "id": content["id"], **places}
        except (ValueError, KeyError, TypeError, RecursionError):
            raise FormatError(f"{self.description_file} is damaged. Restore it from a backup.") from None
