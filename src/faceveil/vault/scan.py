"""Reading many records, a page at a time, so that no reader holds up writers or fills memory."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, func, select

from faceveil.errors import TamperedError
from faceveil.vault.schema import records, removals
from faceveil.vault.storage_key import Record
from faceveil.vault.store import Store

Page = tuple[list[int], list[Record]]  # row ids, and their records

_PAGE_ROWS = 1024
_CHANGED = (
    select(records)
    .where(records.c.revision > bindparam("after"), records.c.revision <= bindparam("until"))
    .order_by(records.c.revision)
    .limit(_PAGE_ROWS)
)
_BY_IDS = select(records).where(records.c.id.in_(bindparam("ids", expanding=True)))


def changed_rows(connection: Connection, after: int, until: int) -> Iterator[Sequence[Any]]:
    """Pages of the sealed rows whose last change lies between two revisions."""
    while rows := connection.execute(_CHANGED, {"after": after, "until": until}).all():
        yield rows
        after = rows[-1].revision


def changed_records(store: Store, after: int, until: int) -> Iterator[Page]:
    with store.database.connect() as connection:
        for rows in changed_rows(connection, after, until):
            yield opened(store, rows)


def removed_ids(store: Store, after: int, until: int) -> Sequence[int]:
    with store.database.connect() as connection:
        query = select(removals.c.record_id).where(removals.c.revision.between(after + 1, until))
        return connection.scalars(query).all()


def count_changed(store: Store, after: int) -> int:
    with store.database.connect() as connection:
        return connection.scalar(select(func.count()).where(records.c.revision > after)) or 0


def records_by_id(store: Store, ids: Sequence[int]) -> Iterator[Page]:
    """Those of the rows that still exist."""
    with store.database.connect() as connection:
        for start in range(0, len(ids), _PAGE_ROWS):
            yield opened(store, connection.execute(_BY_IDS, {"ids": ids[start : start + _PAGE_ROWS]}).all())


def opened(store: Store, rows: Sequence[Any]) -> Page:
    ids, page = [], []
    for row_id, _, subject_hash, sealed in rows:
        record = store.sealer.open(sealed, subject_hash)
        if record is None:
            store.revision()  # a rotated key also opens nothing
            raise TamperedError(
                f"Row {row_id} of the vault {store.database.name} was altered or swapped with another. "
                "Restore a backup, or remove such rows with faceveil repair."
            )
        ids.append(row_id)
        page.append(record)
    return ids, page
