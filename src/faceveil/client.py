"""Enrolment, verification and search against a vault. Vectors and keys never leave this process unprotected."""

import os
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from faceveil.embeddings import Embeddings, subject_id
from faceveil.errors import AlreadyEnrolledError, ConflictError, InputError, ProfileMismatchError, WrongKeyError
from faceveil.files import PathLike
from faceveil.keys import Key
from faceveil.migration import Outcome, enroll_people, enroll_table
from faceveil.profile import Profile, Vectors
from faceveil.protector import Protector
from faceveil.site_key import storage_key
from faceveil.template import Decision, Template
from faceveil.vault import Enrolment, Settings, Vault
from faceveil.vault.wire import is_server

if TYPE_CHECKING:
    from faceveil.search.gallery import Gallery
    from faceveil.search.results import Candidate, Duplicate
    from faceveil.vault.store import Store

DEFAULT_FPIR = 0.01

_VERIFY_TRIES = 3


class Client:
    """`vault` is an SQLite file, a postgresql:// URL, or a server's http(s):// URL with its `token`.

    A database without a vault gets an empty one, unless `create` is False. One client may serve many threads.
    """

    def __init__(
        self, profile: Profile, key: Key, vault: PathLike, *, token: str | None = None, create: bool = True
    ) -> None:
        if not isinstance(profile, Profile) or not isinstance(key, Key):
            raise InputError("A client needs a Profile and then a Key. Use Profile.load(path) and Key.load(path).")
        self.profile = profile
        self._protector = Protector(profile, key)
        self._vault = _open(os.fspath(vault), profile, key, token, create)
        try:
            self._check_vault(key)
        except BaseException:
            self.close()
            raise

    def enroll(self, subject: str, vectors: Vectors, *, record_key: Key | None = None) -> None:
        """Enrol from one sample or several. A `record_key` is the person's to keep, and the vault never stores it."""
        subject = subject_id(subject)
        if self._vault.enroll([(subject, self._template(subject, vectors, record_key))]):
            raise AlreadyEnrolledError(f"{subject!r} is already enrolled. Use renew to replace their template.")

    def enroll_many(self, people: Embeddings) -> Outcome:
        """Enrol everyone, each from all their rows. Bad rows and people already enrolled are skipped and reported."""
        return enroll_people(self._protector, self._vault, people)

    def enroll_table(
        self, path: PathLike, *, restart: bool = False, read: Callable[[PathLike], Iterator[Any]] | None = None
    ) -> Outcome:
        """`enroll_many` for a file of any size. It resumes where an earlier call stopped, unless `restart` is set.

        `read` yields the file's batches: `faceveil.inputs.read_batches` by default, or a partial of it with options.
        """
        return enroll_table(self._protector, self._vault, path, read, restart)

    def verify(self, subject: str, vector: Vectors, *, record_key: Key | None = None) -> Decision:
        subject, probe = subject_id(subject), self._one(vector)
        tries_left = _VERIFY_TRIES
        while True:
            ticket = self._vault.ticket(subject)
            protected = self.profile.protect(probe, self._protector.record_key(subject, ticket, record_key))[0]
            try:
                return self._vault.verify(subject, ticket.key_id, protected, self.profile.threshold)
            except ConflictError:
                if not (tries_left := tries_left - 1):
                    raise

    def identify(self, vector: Vectors, top: int = 5, *, fpir: float = DEFAULT_FPIR) -> list["Candidate"]:
        """The `top` most alike subjects, best first. At most a share `fpir` of searches for strangers find a match."""
        return self.identify_many(self._one(vector), top, fpir=fpir)[0]

    def identify_many(self, vectors: Vectors, top: int = 5, *, fpir: float = DEFAULT_FPIR) -> list[list["Candidate"]]:
        """`identify` for each row, far faster than one at a time."""
        return self._gallery.identify(self.profile.checked(vectors), top, fpir)

    def duplicates(self, top: int = 20) -> list["Duplicate"]:
        """The `top` most alike pairs of subjects, each of which may be one person enrolled twice."""
        from faceveil.search.duplicates import most_alike_pairs

        return most_alike_pairs(self._gallery, top)

    def renew(self, subject: str, vectors: Vectors, *, record_key: Key | None = None) -> None:
        """Replace the template with one from new captures, under a new key. This lifts a revocation."""
        subject = subject_id(subject)
        self._vault.renew(subject, self._template(subject, vectors, record_key))

    def revoke(self, subject: str) -> None:
        """Destroy the template, and block the subject until they are renewed."""
        self._vault.revoke(subject_id(subject))

    def delete(self, subject: str) -> None:
        """Remove the template, the key and the id."""
        self._vault.delete(subject_id(subject))

    def unlock(self, subject: str) -> None:
        """Forget the subject's failed attempts, so that a server lets them try again."""
        self._vault.unlock(subject_id(subject))

    def enrolments(self) -> Iterator[Enrolment]:
        """Everyone in the vault, the longest unchanged first."""
        return self._vault.enrolments()

    def publish_threshold(self) -> None:
        """Make this profile's threshold the one by which the vault's servers decide."""
        self._vault.set_threshold(self.profile.threshold)

    def rotate_key(self, new_key: Key) -> None:
        """Move the vault to another site key, all at once. Save `new_key` first: nothing else opens the vault after."""
        from faceveil.vault.maintenance import rekey
        from faceveil.vault.purge import purge

        store = self._store("rotate-key")
        if not isinstance(new_key, Key) or storage_key(new_key).id == self._vault.key_id:
            raise InputError("Rotation needs a new site key. Make one with Key.generate(), and save it first.")
        successor = Protector(self.profile, new_key)
        rekey(store, storage_key(new_key), lambda page: self._protector.rerotated(page, successor))
        self._protector = successor
        self.__dict__.pop("_gallery", None)
        purge(store.database, None)

    def repair(self) -> int:
        """Remove the rows that were altered, so that the others can be listed and searched. Returns how many."""
        from faceveil.vault.maintenance import repair

        return repair(self._store("repair"))

    def close(self) -> None:
        self.__dict__.pop("_gallery", None)
        self._vault.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _gallery(self) -> "Gallery":
        from faceveil.search.gallery import Gallery

        return Gallery(self._protector, self._store("A search"))

    def _store(self, work: str) -> "Store":
        if (store := getattr(self._vault, "store", None)) is None:
            raise InputError(
                f"{work} needs the site key beside the data, and a server never gets that key. "
                "Run it with the database itself as the vault."
            )
        return store

    def _check_vault(self, key: Key) -> None:
        if self._vault.key_id != storage_key(key).id:
            raise WrongKeyError("This is not the key of the server's vault. Use the site's current key.")
        if (bound := self._vault.settings().profile_id) != self.profile.id:
            raise ProfileMismatchError(
                f"The vault's templates were made with the profile {bound[:12]}, but this is {self.profile.id[:12]}. "
                "Use the vault's own profile."
            )

    def _template(self, subject: str, vectors: Vectors, record_key: Key | None) -> Template:
        samples = self.profile.checked(vectors)
        if not len(samples):
            raise InputError(f"There is no sample for {subject!r}. Give at least one.")
        return self._protector.templates([subject], samples, np.zeros(len(samples), int), record_key)[0]

    def _one(self, vector: Vectors) -> np.ndarray:
        if len(probe := self.profile.checked(vector)) != 1:
            raise InputError(f"Found {len(probe)} vectors, but a probe is one face. Give one at a time.")
        return probe


def _open(location: str, profile: Profile, key: Key, token: str | None, create: bool) -> Vault:
    if is_server(location):
        from faceveil.vault.remote import RemoteVault

        return RemoteVault(location, token)
    from faceveil.vault.sql import SqlVault
    from faceveil.vault.store import Store

    settings = Settings(profile.id, profile.template_dimension, profile.threshold)
    return SqlVault(Store(location, storage_key(key), settings if create else None))
