"""The event log. It names people only by row id, so deleting a record takes its subject out of the log."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import BigInteger, Connection, func, literal, select

from faceveil.vault.schema import events, records
from faceveil.vault.store import Store

DIRECT = "direct"  # in place of a token's id, for work on the database itself

_APPEND = events.insert().inline()
_PRUNED_AT_ONCE = 20_000  # so that verifications never wait long for the write lock


class Entry(NamedTuple):
    token_id: str
    action: str
    record_id: int | None
    outcome: str


@dataclass(frozen=True)
class Event:
    time: datetime
    token: str
    action: str
    record: int | None
    subject: str | None  # None if the record has been deleted, or there was none
    outcome: str


def milliseconds() -> int:
    return time.time_ns() // 1_000_000


def append(connection: Connection, entries: Sequence[Entry]) -> None:
    if entries:
        now = milliseconds()
        connection.execute(_APPEND, [{"time": now, **entry._asdict()} for entry in entries])


def append_direct(connection: Connection, action: str, record_ids: Iterable[int | None] = (None,)) -> None:
    append(connection, [Entry(DIRECT, action, record_id, "ok") for record_id in record_ids])


def append_for_rows(connection: Connection, token_id: str, action: str, since: int) -> None:
    """One event for each record changed at that revision or later. For a batch, this is far quicker than `append`."""
    values = literal(milliseconds(), BigInteger), literal(token_id), literal(action), records.c.id, literal("ok")
    changed = select(*values).where(records.c.revision >= since).order_by(records.c.revision)
    connection.execute(events.insert().from_select(["time", *Entry._fields], changed))


def latest(
    store: Store,
    limit: int,
    *,
    record_id: int | None = None,
    token_id: str | None = None,
    since: datetime | None = None,
) -> list[Event]:
    """The last `limit` events that fit every filter, the oldest first."""
    query = select(events, records.c.subject_hash, records.c.sealed)
    query = query.outerjoin(records, records.c.id == events.c.record_id).order_by(events.c.id.desc()).limit(limit)
    if record_id is not None:
        query = query.where(events.c.record_id == record_id)
    if token_id is not None:
        query = query.where(events.c.token_id == token_id)
    if since is not None:
        query = query.where(events.c.time >= _stored(since))
    found = []
    with store.reading() as connection:
        for row in connection.execute(query.execution_options(yield_per=1000)):
            record = store.open_record(row.sealed, row.subject_hash)
            moment, subject = datetime.fromtimestamp(row.time / 1000, UTC), record.subject if record else None
            found.append(Event(moment, row.token_id, row.action, row.record_id, subject, row.outcome))
    return found[::-1]


def prune(store: Store, before: datetime) -> int:
    """Remove the older events. Returns how many."""
    old, removed = events.c.time < _stored(before), 0
    with store.reading() as connection:
        first, last = connection.execute(select(func.min(events.c.id), func.max(events.c.id)).where(old)).one()
    for start in range(first or 0, (last or -1) + 1, _PRUNED_AT_ONCE):
        with store.transaction(()) as connection:
            if start == first:
                append_direct(connection, "prune-events")
            part = events.c.id.between(start, min(start + _PRUNED_AT_ONCE - 1, last))
            removed += connection.execute(events.delete().where(part, old)).rowcount
    return removed


def _stored(moment: datetime) -> int:
    return int(moment.timestamp() * 1000)
