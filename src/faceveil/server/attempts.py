"""Verification for a server: tokens, attempt limits and the event log, for many callers in one transaction."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, select

from faceveil._runtime.paths import quoted
from faceveil.api.template import Decision, Ticket
from faceveil.embeddings import Array
from faceveil.errors import Error, TooManyAttemptsError
from faceveil.vault import events, tokens
from faceveil.vault.schema import failures, records
from faceveil.vault.sql import decide, live_template, unknown_subject
from faceveil.vault.store import Store

_ROWS = select(records.c.subject_hash, records.c.id, records.c.sealed).where(
    records.c.subject_hash.in_(bindparam("hashes", expanding=True))
)
_FAILURES = select(failures).where(failures.c.record_id.in_(bindparam("ids", expanding=True)))
_EXPIRE = failures.delete().where(failures.c.record_id == bindparam("record"), failures.c.time <= bindparam("until"))


@dataclass(frozen=True)
class Limit:
    """At most `failures` failed attempts on one subject in any `seconds`.

    A match does not clear the count: with one accepted face, a caller could otherwise map the threshold's edge at will.
    """

    failures: int = 10
    seconds: int = 3600


class Attempt(NamedTuple):
    """A request for a subject's ticket, or for a decision on a (k,) unit probe made with that ticket."""

    token: str
    subject: str
    key_id: bytes = b""
    probe: Array | None = None


class LockedOutError(TooManyAttemptsError):
    def __init__(self, subject: str, seconds: int) -> None:
        super().__init__(
            f"{quoted(subject)} has failed too many verifications. "
            f"Wait {seconds:,} s, or lift this with faceveil unlock."
        )
        self.seconds = seconds


class Attempts:
    """For one thread. Any number of these, in any processes, may share a vault."""

    def __init__(self, store: Store, limit: Limit) -> None:
        self._store, self._limit = store, limit
        self._moment: tuple[bytes | None, int] | None = None
        self._tokens: dict[str, tokens.Token] = {}  # those found good at that moment

    def answer(self, attempts: Sequence[Attempt]) -> list[Ticket | Decision | Error]:
        """No answer leaves before its failure and its event are committed, so a full disk gives no free attempts."""
        hashes = [self._store.sealer.subject_hash(attempt.subject) for attempt in attempts]
        probed = {name for name, attempt in zip(hashes, attempts, strict=True) if attempt.probe is not None}
        with self._store.database.transaction(probed) as connection:
            rows = {row.subject_hash: row for row in connection.execute(_ROWS, {"hashes": hashes}).all()}
            # After the rows, so that a key rotation in between cannot pass for unknown subjects.
            header = self._store.header(connection)
            if (header.copy_id, header.revision) != self._moment:
                self._moment, self._tokens = (header.copy_id, header.revision), {}
            threshold = self._store.opened_settings(header.sealed).threshold
            tally = _Tally(connection, self._limit, [rows[name].id for name in probed if name in rows])
            answers: list[Ticket | Decision | Error] = []
            log = []
            for attempt, row in zip(attempts, map(rows.get, hashes), strict=True):
                if (token := self._token(connection, attempt.token)) is None:
                    answers.append(tokens.InvalidTokenError())
                    continue
                try:
                    answers.append(self._judge(attempt, row, threshold, tally))
                except Error as error:
                    answers.append(error)
                action = "ticket" if attempt.probe is None else "verify"
                log.append(events.Entry(token.id, action, row and row.id, outcome(answers[-1])))
            events.append(connection, log)
        return answers

    def _token(self, connection: Connection, text: str) -> tokens.Token | None:
        if text not in self._tokens and (token := tokens.authenticate(connection, self._store.sealer, text)):
            self._tokens[text] = token
        return self._tokens.get(text)

    def _judge(self, attempt: Attempt, row: Any, threshold: float, tally: "_Tally") -> Ticket | Decision:
        if row is None:
            raise unknown_subject(attempt.subject)
        template = live_template(attempt.subject, self._store.sealer.open(row.sealed, row.subject_hash))
        if attempt.probe is None:
            return Ticket(template.key_id, template.wrapped_key)
        if seconds := tally.wait(row.id):
            raise LockedOutError(attempt.subject, seconds)
        decision = decide(attempt.subject, template, attempt.key_id, attempt.probe, threshold)
        if not decision:
            tally.add(row.id)
        return decision


class _Tally:
    """The recent failures of some records, which the connection has locked."""

    def __init__(self, connection: Connection, limit: Limit, ids: list[int]) -> None:
        self._connection, self._allowed = connection, limit.failures
        self._now = events.milliseconds()
        self._expired = self._now - 1000 * limit.seconds
        self._times: dict[int, list[int]] = defaultdict(list)
        for record_id, moment in connection.execute(_FAILURES, {"ids": ids}).all() if ids else ():
            if moment > self._expired:
                self._times[record_id].append(moment)

    def wait(self, record_id: int) -> int:
        """Seconds until the next attempt is allowed."""
        times = self._times[record_id]
        return math.ceil((sorted(times)[-self._allowed] - self._expired) / 1000) if len(times) >= self._allowed else 0

    def add(self, record_id: int) -> None:
        self._times[record_id].append(self._now)
        self._connection.execute(_EXPIRE, {"record": record_id, "until": self._expired})
        self._connection.execute(failures.insert(), {"record_id": record_id, "time": self._now})


def outcome(answer: Ticket | Decision | Error) -> str:
    """The word for an answer in the event log."""
    if isinstance(answer, Error):
        return public_name(answer)
    return "ok" if isinstance(answer, Ticket) else "match" if answer else "no match"


def public_name(error: Error) -> str:
    """The nearest of the error's classes that `faceveil.errors` offers."""
    return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == Error.__module__)
