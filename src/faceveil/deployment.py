"""A site on other machines and at other times: a server's files, a client's files, and a restored backup."""

import shutil
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from faceveil.client import Client
from faceveil.errors import FormatError, InputError, StorageError, WrongKeyError
from faceveil.keys import Key
from faceveil.site import Site
from faceveil.vault import deletions
from faceveil.vault.backup import copy_vault, journal_of
from faceveil.vault.database import without_password
from faceveil.vault.link import checked_address
from faceveil.vault.sql import SqlVault
from faceveil.vault.store import Store

_STORAGE_KEY = "keys/storage.key"
_SITE_KEY = "keys/site.key"
_VAULT = "data/vault.db"


def prepare_server(site: Site, folder: Path, url: str | None = None) -> None:
    """Write all that a server's host needs: the storage key and the vault, or the way to it. No site key, no profile.

    With the `url` that the server will have, `site` uses that server from now on.
    """
    _check_new(folder, url)
    with closing(site.store()) as store:
        if store.database.file and url is None:
            raise InputError(
                "The server will take over this SQLite vault, so changes made here would no longer reach it. "
                "Give --url, the address that the server will have, and this site will use it."
            )
        if store.database.file:
            copy_vault(store, folder / _VAULT)
        vault = _VAULT if store.database.file else without_password(site.vault)
    site.storage_key().save(folder / _STORAGE_KEY)
    site.describe_in(folder, {"key": None, "storage_key": _STORAGE_KEY, "vault": vault}, overwrite=False)
    if url is not None:
        site.describe_in(site.folder, {"vault": url}, overwrite=True)


def prepare_client(site: Site, folder: Path, url: str) -> None:
    """Write all that a client's machine needs but its token: the profile, the site key and the server's address."""
    _check_new(folder, url)
    profile, key = site.profile(), Key.load(site.key_file)
    key.save(folder / _SITE_KEY)
    profile.save(Site(folder).profile_file)
    site.describe_in(folder, {"key": _SITE_KEY, "storage_key": None, "vault": url}, overwrite=False)


def restore(site: Site, backup: Path, deletions_file: Path | None) -> tuple[int, deletions.Applied]:
    """Make the site's vault from a backup. Returns how many subjects it has, and what the list took out.

    The backup is brought up to date in a copy, so the vault never holds a deleted person or opens to a retired key.
    """
    site.check_database()
    if not backup.is_file():
        raise FormatError(f"There is no backup at {backup}. Check the path.")
    try:
        with TemporaryDirectory(prefix=".restoring-", dir=site.folder if site.folder.is_dir() else None) as scratch:
            draft = Path(shutil.copyfile(backup, Path(scratch) / backup.name))
            if journal_of(backup).exists():
                shutil.copyfile(journal_of(backup), journal_of(draft))
            with closing(_under_current_key(site, draft)) as store:
                applied = deletions.Applied(0, 0, 0)
                if deletions_file is not None:
                    applied = deletions.apply(store, deletions.load(store, deletions_file))
                if site.profile_file.exists():
                    SqlVault(store).set_threshold(site.profile().threshold)
                return copy_vault(store, site.vault), applied
    except OSError as error:
        raise StorageError(f"Cannot make a working copy of {backup}: {error.strerror}. Check the free space.") from None


def _under_current_key(site: Site, draft: Path) -> Store:
    try:
        return Store(draft, site.storage_key())
    except WrongKeyError:
        retired = site.retired_keys() if site.has_site_key else []
    for file in retired:
        try:
            client = Client(site.profile(), Key.load(file), draft, create=False)
        except WrongKeyError:
            continue
        with client:
            client.rotate_key(Key.load(site.key_file))
        return Store(draft, site.storage_key())
    raise WrongKeyError(
        f"No key here opens the backup {draft.name}: it is another site's, or older than a key rotation. "
        "Restore it where the site key and its retired keys are."
    )


def _check_new(folder: Path, url: str | None) -> None:
    if url is not None:
        checked_address(url)
    if folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise InputError(f"{folder} is not empty, and nothing is ever overwritten. Choose a new folder.")
