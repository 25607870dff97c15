"""Reading many records, a page at a time, so that no reader holds up writers or fills memory."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from faceveil.vault.database import in_parts
from faceveil.vault.schema import records, removals
from faceveil.vault.sealing import Record
from faceveil.vault.store import Store

PAGE_ROWS = 1024

_CHANGED = (
    select(records)
    .where(records.c.revision > bindparam("after"), records.c.revision <= bindparam("until"))
    .order_by(records.c.revision)
    .limit(bindparam("rows"))
)
_FIRST = select(records).order_by(records.c.id).limit(PAGE_ROWS)
_FOLLOWING = _FIRST.where(records.c.id > bindparam("after"))
_BY_IDS = select(records).where(records.c.id.in_(bindparam("ids", expanding=True)))


class Page(NamedTuple):
    ids: list[int]
    records: list[Record]
    damaged: list[int]  # the ids of rows that do not open


def changed_rows(connection: Connection, after: int, until: int) -> Sequence[Any]:
    """The first page of the sealed rows whose last change lies between two revisions."""
    return connection.execute(_CHANGED, {"after": after, "until": until, "rows": PAGE_ROWS}).all()


def changed_records(store: Store, connection: Connection, after: int, until: int) -> Iterator[Page]:
    """Outside a snapshot, this misses whoever is changed again meanwhile."""
    while rows := changed_rows(connection, after, until):
        yield opened(store, connection, rows)
        after = rows[-1].revision


def all_rows(connection: Connection) -> Iterator[Sequence[Any]]:
    """Pages of sealed rows. A row keeps its id, so no change hides it from this."""
    rows = connection.execute(_FIRST).all()
    while rows:
        yield rows
        rows = connection.execute(_FOLLOWING, {"after": rows[-1].id}).all()


def removed_ids(connection: Connection, after: int, until: int) -> Sequence[int]:
    return connection.scalars(select(removals.c.record_id).where(removals.c.revision.between(after + 1, until))).all()


def count_changed(connection: Connection, after: int = 0) -> int:
    return connection.scalar(select(func.count()).where(records.c.revision > after)) or 0


def records_by_id(store: Store, connection: Connection, ids: Sequence[int]) -> Iterator[Page]:
    """Those of the rows that still exist."""
    for part in in_parts(ids):
        yield opened(store, connection, connection.execute(_BY_IDS, {"ids": part}).all())


def opened(store: Store, connection: Connection, rows: Sequence[Any]) -> Page:
    page = Page([], [], [])
    for row_id, _, subject_hash, sealed in rows:
        if (record := store.sealer.open(sealed, subject_hash)) is None:
            page.damaged.append(row_id)
        else:
            page.ids.append(row_id)
            page.records.append(record)
    if page.damaged:
        store.header(connection)  # a retired key also opens nothing
    return page
