"""Storage and comparison of protected templates. Nothing here can protect a vector or unwrap a key."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Protocol

from faceveil.api.template import Decision, Template, Ticket
from faceveil.embeddings import Array
from faceveil.errors import WrongKeyError

Entries = Sequence[tuple[str, Template]]


@dataclass(frozen=True)
class Settings:
    """All that a vault knows about its profile."""

    profile_id: str
    dimension: int  # of a template
    threshold: float  # nobody decides more loosely
    search_thresholds: Sequence[Sequence[float]] = ()  # pairs of a false match rate and its threshold


@dataclass(frozen=True)
class Enrolment:
    subject: str
    revoked: bool
    holds_key: bool  # the person keeps the record key, and the vault does not
    changed: datetime


class Checkpoint(NamedTuple):
    """How far the migration of one table has come."""

    source: str
    position: int  # people handled so far; the entries stored with a checkpoint are the last of them


class Skipped(NamedTuple):
    """The subjects of a batch that were left as they were."""

    enrolled: list[str]
    deleted: list[str]


class Listed(NamedTuple):
    enrolment: Enrolment
    row: int
    wrapped_key: bytes


class Listing(NamedTuple):
    """One page of subjects. Someone who is changed between two pages may be on both."""

    people: list[Listed]
    damaged_rows: list[int]
    cursor: tuple[int, int] | None  # for the next page: the last revision read, and the last row id to list


class Vault(Protocol):
    """A database, or a server in front of one."""

    @property
    def key_id(self) -> str:
        """The id of the storage key that seals the vault."""

    def settings(self) -> Settings: ...

    def set_threshold(self, threshold: float, search_thresholds: Sequence[Sequence[float]]) -> None: ...

    def enroll(self, entries: Entries, checkpoint: Checkpoint | None = None, *, even_deleted: bool = False) -> Skipped:
        """Store the new subjects and the checkpoint together."""

    def enrolled(self, subjects: Sequence[str]) -> list[str]:
        """Those of the subjects who have a record."""

    def position(self, source: str) -> int:
        """The last checkpoint stored for `source`, or 0."""

    def ticket(self, subject: str) -> Ticket: ...

    def verify(self, subject: str, key_id: bytes, probe: Array, threshold: float) -> Decision:
        """Compare a (k,) unit probe, at `threshold` or the vault's if stricter. ConflictError if `key_id` is old."""

    def renew(self, subject: str, template: Template, *, store_key: bool = False) -> None:
        """Without `store_key`, someone who holds their own key cannot be given one that the vault holds."""

    def renew_many(self, entries: Entries, *, last: bool) -> list[str]:
        """Renew and return those who are active under a stored key. The `last` call purges the old bytes."""

    def revoke(self, subject: str) -> None: ...

    def delete(self, subject: str) -> None: ...

    def unlock(self, subject: str) -> None:
        """Forget the failed attempts that a server has counted."""

    def listing(self, cursor: tuple[int, int] | None) -> Listing: ...

    def close(self) -> None: ...


def wrong_key(vault: str, needed: str, given: str) -> WrongKeyError:
    return WrongKeyError(
        f"This is not the key of {vault}, whose storage key is {needed}: this one gives {given}. It is another "
        "site's, or rotate-key has retired one of the two. Use the key that fits.",
        needed,
    )
