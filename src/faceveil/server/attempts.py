"""Verification for a server: tokens, the attempt limit and the event log, for many callers in one transaction."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, select

from faceveil._runtime.paths import quoted
from faceveil.errors import Error, TooManyAttemptsError
from faceveil.server import tokens
from faceveil.vault import events
from faceveil.vault.grants import Grant
from faceveil.vault.payloads import Decision, Matcher, Probe, Ticket
from faceveil.vault.schema import failures
from faceveil.vault.sql import SqlVault
from faceveil.vault.store import Store

Answer = Ticket | Decision | Error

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
    """A request for a subject's ticket, or for a decision on a probe made with that ticket."""

    token: str
    subject: str
    probe: Probe | None = None


class Attempts:
    """For one thread. Any number of these, in any processes, may share a vault."""

    def __init__(self, store: Store, matcher: Matcher, limit: Limit) -> None:
        self._store, self._vault, self._limit = store, SqlVault(store, matcher), limit
        self._moment: tuple[bytes | None, int] | None = None
        self._grants: dict[str, Grant] = {}  # those found good at that moment

    def answer(self, attempts: Sequence[Attempt]) -> list[Answer]:
        """The vault decides under no lock. A decision is then counted under its subject's lock, or withheld.

        No answer leaves before its failure and its event are committed, so a full disk gives no free attempts.
        """
        rows = self._vault.rows([attempt.subject for attempt in attempts])
        answers = list(map(self._judged, attempts, rows))
        decided = {row.subject_hash: row.id for row, one in zip(rows, answers, strict=True) if type(one) is Decision}
        with self._store.transaction(decided) as connection:
            header = self._store.header(connection)
            if (header.copy_id, header.revision) != self._moment:
                self._moment, self._grants = (header.copy_id, header.revision), {}
            tally, log = _Tally(connection, self._limit, list(decided.values())), []
            for place, (attempt, row, answer) in enumerate(zip(attempts, rows, answers, strict=True)):
                if (grant := self._grant(connection, attempt.token)) is None:
                    answers[place] = tokens.InvalidTokenError()
                    continue
                if isinstance(answer, Decision):
                    answers[place] = answer = tally.counted(attempt.subject, row.id, answer)
                action = "ticket" if attempt.probe is None else "verify"
                log.append(events.Entry(grant.id, action, row and row.id, outcome(answer)))
            events.append(connection, log)
        return answers

    def _judged(self, attempt: Attempt, row: Any) -> Answer:
        try:
            if attempt.probe is None:
                return self._vault.ticket_from(attempt.subject, row)
            return self._vault.decide(attempt.subject, row, attempt.probe)
        except Error as error:
            return error

    def _grant(self, connection: Connection, text: str) -> Grant | None:
        if text not in self._grants and (grant := tokens.authenticate(self._store, connection, text)):
            self._grants[text] = grant
        return self._grants.get(text)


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

    def counted(self, subject: str, record_id: int, decision: Decision) -> Decision | Error:
        times = self._times[record_id]
        if len(times) >= self._allowed:
            seconds = math.ceil((sorted(times)[-self._allowed] - self._expired) / 1000)
            advice = f"Wait {seconds:,} s, or lift this with faceveil unlock."
            return TooManyAttemptsError(f"{quoted(subject)} has failed too many verifications. {advice}", seconds)
        if not decision:
            times.append(self._now)
            self._connection.execute(_EXPIRE, {"record": record_id, "until": self._expired})
            self._connection.execute(failures.insert(), {"record_id": record_id, "time": self._now})
        return decision


def outcome(answer: Answer) -> str:
    """The word for an answer in the event log."""
    if isinstance(answer, Error):
        return public_name(answer)
    return "ok" if isinstance(answer, Ticket) else "match" if answer else "no match"


def public_name(error: Error) -> str:
    """The nearest of the error's classes that `faceveil.errors` offers."""
    return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == Error.__module__)
