"""Work on the whole vault: moving it to a new key, and removing damaged rows."""

from collections.abc import Callable

from sqlalchemy import bindparam

from faceveil.progress import progress
from faceveil.vault import checkpoints, tokens
from faceveil.vault.purge import purge
from faceveil.vault.scan import changed_rows, count_changed, opened
from faceveil.vault.schema import records
from faceveil.vault.sql import remove
from faceveil.vault.storage_key import Record, Sealer, StorageKey
from faceveil.vault.store import Store

_RESEAL = records.update().where(records.c.id == bindparam("row_id"))


def rekey(store: Store, key: StorageKey, convert: Callable[[list[Record]], list[Record]]) -> None:
    """Convert and reseal every record in one transaction, so that a crash leaves all under one key or the other."""
    with store.writing() as (connection, (revision,)):
        settings = store.settings()
        sealer = Sealer(key, store.vault_id, settings.profile_id)
        with progress("Rotating the key", count_changed(store, 0)) as advance:
            for rows in changed_rows(connection, 0, revision):
                ids, page = opened(store, rows)
                hashes = [sealer.subject_hash(record.subject) for record in page]
                changes = [
                    {"row_id": row_id, "subject_hash": name, "sealed": sealer.seal(record, name)}
                    for row_id, name, record in zip(ids, hashes, convert(page), strict=True)
                ]
                connection.execute(_RESEAL, changes)
                advance(len(rows))
        tokens.reseal(connection, store.sealer, sealer)
        checkpoints.reseal(connection, store.sealer, sealer)
        store.write_settings(connection, settings, sealer)
    store.sealer = sealer


def damaged_ids(store: Store) -> list[int]:
    with store.database.connect() as connection:
        pages = changed_rows(connection, 0, store.revision())
        return [row.id for rows in pages for row in rows if store.sealer.open(row.sealed, row.subject_hash) is None]


def repair(store: Store) -> int:
    """Remove the rows that fail authentication, and rebuild the file without any removed bytes. Returns how many."""
    damaged = damaged_ids(store)
    with store.writing(len(damaged)) as (connection, revisions):
        for record_id, revision in zip(damaged, revisions, strict=True):
            remove(connection, record_id, revision)
    purge(store.database, None)
    return len(damaged)
