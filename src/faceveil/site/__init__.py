"""A site: one folder with a profile and a vault, whose keys live elsewhere."""

import os
import secrets
import stat
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from faceveil._runtime.files import PathLike, rename, sweep
from faceveil._runtime.locks import locked
from faceveil.api.wire import is_server
from faceveil.errors import ConflictError, Error, FormatError, InputError, StorageError, WrongKeyError, report_damage
from faceveil.keys.expansion import Key
from faceveil.keys.secret import Secret, StorageKey, is_key_content
from faceveil.keys.site_key import KeyWrapper, storage_key
from faceveil.site.folder import VERSION, SiteFolder, read_description, write_description
from faceveil.site.home import check_in_use, check_not_served_elsewhere, note_home
from faceveil.site.key_ring import KeyRing

if TYPE_CHECKING:
    from faceveil.client import Client
    from faceveil.profile import Profile
    from faceveil.vault import Vault
    from faceveil.vault.store import Store

T = TypeVar("T")

_BRIEF_LOCK_SECONDS = 1  # any command may hold the key ring for a moment


class Site(SiteFolder):
    """`key` and `storage_key` are files or their content, and `vault` a file or URL. site.json gives the defaults.

    A client's machine needs the profile and the site key. A server's host needs only the storage key.
    """

    def __init__(
        self,
        folder: PathLike,
        *,
        key: PathLike | None = None,
        vault: PathLike | None = None,
        token: str | None = None,
        storage_key: PathLike | None = None,
    ) -> None:
        super().__init__(folder, key=_unpiped(Key, key), vault=vault, storage_key=_unpiped(StorageKey, storage_key))
        self._token = token
        self._unfinished_file = self.folder / "site.json.unfinished"

    @property
    def has_site_key(self) -> bool:
        if is_key_content(self._key):
            return True
        return self.description_file.exists() and self.profile_file.exists() and os.access(self.key_file, os.R_OK)

    def profile(self) -> "Profile":
        from faceveil.profile import Profile

        if not self.description_file.exists() and not (self._key and self._vault and self.profile_file.exists()):
            raise self._missing()
        if not self.profile_file.exists():
            raise FormatError(f"{self.folder} holds no profile, as on a server's host. Run this on a client.")
        return Profile.load(self.profile_file)

    def site_key(self) -> Key:
        return Key.load(self._key or self.key_file)

    def retired_keys(self) -> list[Key]:
        return ring.retired() if (ring := self._ring()) and self.has_site_key else []

    def storage_key(self) -> StorageKey:
        """Derived from the site key where that is here, since its own file may be lost or outdated."""
        if not self._storage_key and self.has_site_key:
            return storage_key(self.site_key())
        return StorageKey.load(self._storage_key or self.storage_key_file)

    def check_unused(self) -> None:
        """Refuse to go on where creating the site would replace anything but what an unfinished init left."""
        from faceveil.vault.location import file_of

        if self._vault and is_server(self._vault):
            raise InputError("A site starts with a file or a PostgreSQL URL as its vault. Serve it after init.")
        if is_key_content(self._key):
            raise InputError("init makes a new key, so --key (FACEVEIL_KEY) must name a new file. Unset it.")
        paths = [self.description_file, self._key and self.key_file]
        if not self._unfinished_file.exists():
            paths += [self.profile_file, file_of(self._vault or self.folder / "vault.db")]
        elif self._key and read_description(self._unfinished_file).get("key") == str(self.key_file.resolve()):
            paths.pop()
        for path in paths:
            if path and os.path.lexists(path):
                raise InputError(
                    f"{path} already exists, and init never overwrites. Choose another place for the site."
                )

    def create(self, profile: "Profile") -> None:
        """Write a new site key, the profile and an empty vault. If it is cut off, running it again finishes it."""
        self.check_unused()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StorageError(f"Cannot make {self.folder}: {error.strerror}. Check the path.") from None
        with locked(self.folder / ".init.lock") as held:
            if not held:
                raise ConflictError(f"Another init is making {self.folder}. Let it finish.")
            self.check_unused()
            try:
                self._create(profile)
            finally:
                del self._description

    def client(self) -> "Client":
        from faceveil.client import Client

        self.sweep()
        profile = self.profile()
        return self._opened(lambda key: Client(profile, key, self.vault, token=self._token, create=False))

    def store(self) -> "Store":
        """The database, opened with the storage key alone."""
        from faceveil.vault.store import Store

        self.check_database()
        self.sweep()
        if self._storage_key or not self.has_site_key:
            return Store.open(self.vault, self.storage_key())
        store = self._opened(lambda key: Store.open(self.vault, storage_key(key)))
        if (ring := self._ring()) and self.is_own_vault():
            self._mend_storage_key(ring, store.sealer.key_id)
        return store

    def keyless_vault(self) -> "Vault":
        """The database or its server, for work that needs no site key."""
        if is_server(self.vault):
            from faceveil.api.remote import RemoteVault

            return RemoteVault(self.vault, self._token)
        from faceveil.vault.sql import SqlVault

        return SqlVault(self.store())

    def rotate_key(self) -> Path:
        """Move the vault to a new site key. Returns the file that keeps the old key, which backups still need."""
        from faceveil.client import needs_database
        from faceveil.client.key_rotation import rotate_site_key
        from faceveil.vault.purge import purge

        if is_server(self.vault):
            raise needs_database("rotate-key")
        self.client().close()
        if (ring := self._ring()) is None or ring.site_file.suffix in (".next", ".retired"):
            raise InputError("rotate-key needs the site key's own file, to put the new key in. Name it with --key.")
        check_not_served_elsewhere(self)
        with ring.locked(_BRIEF_LOCK_SECONDS) as held:
            if not held:
                raise ConflictError("Another command is changing this site's key. Let it finish; nothing is stuck.")
            with closing(self._settled(ring)) as store:
                check_in_use(self, store)
                ring.write_storage_key()  # if that cannot be done, better to fail before the commit
                old, new = ring.current(), Key.generate()
                store.mark(next_key_id=storage_key(new).id)
                ring.add_waiting(new)
                try:
                    rotated, junk = rotate_site_key(store, KeyWrapper(old), new)
                except BaseException:
                    with suppress(Error):  # only the vault knows whether the commit got through
                        self._settled(ring).close()
                    raise
                try:
                    ring.install(new)
                    purge(rotated.database, rotated.sealer)
                except StorageError as error:
                    where = f"The vault is under the new site key {new.id}; back up the keys in {ring.site_file.parent}"
                    raise StorageError(f"{where}. {error}") from None
        report_damage(junk)
        return ring.retired_file(old)

    def check_not_drill(self) -> None:
        """For changes to the site's own files, which a drill shares with the vault in use."""
        if not is_server(self.vault) and not self.is_own_vault():
            with closing(self.store()) as store:
                if store.header().spare:
                    raise InputError(
                        f"{store.database.name} is a backup or a drill, and this would change the site's own profile. "
                        "Copy the site's folder, and restore into the copy."
                    )

    def sweep(self) -> None:
        """Remove the hidden drafts that killed commands left."""
        sweep(self.home_of_drafts)
        if self.description_file.exists():
            for folder in {self.key_file.resolve().parent, self.storage_key_file.parent}:
                sweep(folder)

    def _create(self, profile: "Profile") -> None:
        """site.json comes last. Until then its draft tells a second try which key and vault are its own."""
        from faceveil.client import Client
        from faceveil.vault.location import without_password
        from faceveil.vault.store import discard_unused

        resumed = self._unfinished_file.exists()
        self._description = {
            "version": VERSION,
            "id": read_description(self._unfinished_file)["id"] if resumed else secrets.token_hex(8),
            "key": str(Path(self._key).resolve()) if self._key else None,
            "vault": without_password(self._vault) if self._vault else None,
        }
        write_description(self._unfinished_file, self._description, overwrite=True)
        if not (reused := resumed and self.key_file.exists()):
            Key.generate().save(self.key_file)
        key = self.site_key()
        try:
            if reused:
                discard_unused(self.vault, storage_key(key))
            Client(profile, key, self.vault).close()
        except (WrongKeyError, InputError, FormatError) as error:
            if not reused:
                self.key_file.unlink()
                self._unfinished_file.unlink()
            if isinstance(error, WrongKeyError):
                raise InputError(
                    "That database already holds a vault, and init never overwrites. Use another."
                ) from None
            raise
        storage_key(key).save(self.storage_key_file, overwrite=resumed)
        profile.save(self.profile_file)
        note_home(self)
        rename(self._unfinished_file, self.description_file)

    def _ring(self) -> KeyRing | None:
        """None where the key was given as content, or there is no site.json."""
        if is_key_content(self._key) or not self.description_file.exists():
            return None
        apart = self._key and not is_server(self.own_vault) and not self.is_own_vault()  # another key and vault
        return KeyRing(self.key_file.resolve(), None if apart else self.storage_key_file)

    def _opened(self, open_with: Callable[[Key], T]) -> T:
        """Opens with the key that the vault is under, and finishes a rotation that was cut off."""
        if (ring := self._ring()) is None:
            return open_with(self.site_key())
        key, opened = _with_vaults_key(ring, open_with)
        note_home(self)
        if ring.is_changing():
            with suppress(Error), ring.locked() as held:
                if held and not is_server(self.vault):
                    self._settled(ring).close()
                elif held and key in ring.waiting() and self.is_own_vault():
                    ring.install(key)
        return opened

    def _settled(self, ring: KeyRing) -> "Store":
        """The database, once each waiting key is installed or dropped. The caller holds the ring's lock."""
        from faceveil.vault.store import Store

        def open_when_quiet(key: Key) -> tuple[Store, str | None]:
            store = Store.open(self.vault, storage_key(key))
            try:
                with store.writing(0) as (connection, _):  # PostgreSQL may still be committing a killed rotation
                    return store, store.header(connection).next_key_id
            except BaseException:
                store.close()
                raise

        key, (store, announced) = _with_vaults_key(ring, open_when_quiet)
        with suppress(InputError):
            check_in_use(self, store)
            for waiting in ring.waiting():
                if waiting == key:
                    ring.install(key)
                else:  # unless this vault shows that it was never used, some other copy may be under it
                    ring.drop_waiting(waiting, keep=storage_key(waiting).id != announced)
        return store

    def _mend_storage_key(self, ring: KeyRing, needed: str) -> None:
        with suppress(Error):
            if StorageKey.load(self.storage_key_file).id == needed:
                return
        with suppress(StorageError), ring.locked() as held:
            if held and ring.site_file == Path(note_home(self).key) and storage_key(ring.current()).id == needed:
                ring.write_storage_key()


def _unpiped(kind: type[Secret], given: PathLike | None) -> PathLike | None:
    """A pipe can be read only once, so its content takes its place."""
    with suppress(OSError, ValueError, TypeError):
        if given and stat.S_ISFIFO(os.stat(given).st_mode):  # noqa: PTH116
            return kind.load(given).content()
    return given


def _with_vaults_key(ring: KeyRing, open_with: Callable[[Key], T]) -> tuple[Key, T]:
    key = ring.current()
    while True:
        try:
            return key, open_with(key)
        except WrongKeyError as error:
            # In this order, a key that another command is installing is always in one of the two.
            candidates = {storage_key(one).id: one for one in [*ring.waiting(), ring.current()]}
            if error.needed not in candidates or candidates[error.needed] == key:
                files = [ring.retired_file(one) for one in ring.retired() if storage_key(one).id == error.needed]
                hint = (
                    f" That key is retired, as {files[0]}. faceveil restore moves such a vault to the current key."
                    if files
                    else ""
                )
                raise WrongKeyError(f"{error}{hint}", error.needed) from None
            key = candidates[error.needed]
