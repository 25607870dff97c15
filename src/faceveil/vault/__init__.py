"""Storage and comparison of protected templates. Nothing here can protect a vector or unwrap a key."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Protocol

from faceveil.embeddings import Array
from faceveil.template import Decision, Template, Ticket


@dataclass(frozen=True)
class Settings:
    """All that a vault knows about its profile."""

    profile_id: str
    dimension: int  # of a template
    threshold: float  # for a server's decisions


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


class Vault(Protocol):
    """A database, or a server in front of one."""

    @property
    def key_id(self) -> str:
        """The id of the storage key that seals the vault."""

    def settings(self) -> Settings: ...

    def set_threshold(self, threshold: float) -> None: ...

    def enroll(self, entries: Sequence[tuple[str, Template]], checkpoint: Checkpoint | None = None) -> list[str]:
        """Store the new subjects and the checkpoint together. Returns those that were enrolled before, untouched."""

    def position(self, source: str) -> int:
        """The last checkpoint stored for `source`, or 0."""

    def ticket(self, subject: str) -> Ticket: ...

    def verify(self, subject: str, key_id: bytes, probe: Array, threshold: float) -> Decision:
        """Compare a (k,) unit probe, protected under the record key `key_id`. ConflictError if that key is outdated."""

    def renew(self, subject: str, template: Template) -> None: ...

    def revoke(self, subject: str) -> None: ...

    def delete(self, subject: str) -> None: ...

    def unlock(self, subject: str) -> None:
        """Forget the failed attempts that a server has counted."""

    def enrolments(self) -> Iterator[Enrolment]: ...

    def close(self) -> None: ...
