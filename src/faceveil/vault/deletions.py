"""A list, kept outside the vault, of all that was deleted, replaced or revoked, so that no restore brings it back.

It holds row ids, token ids and times: no subject id, and nothing that needs a key.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from faceveil.errors import FormatError, InputError
from faceveil.files import PathLike, read_bytes, write_bytes
from faceveil.vault import tokens
from faceveil.vault.purge import purge
from faceveil.vault.schema import records, removals
from faceveil.vault.sql import overwrite, remove
from faceveil.vault.storage_key import Record
from faceveil.vault.store import Store

_FORMAT = {"format": "faceveil deletions", "version": 1}
_MAX_BYTES = 2**30
_IDS_A_QUERY = 2048
# A row's first revision is its id. The inner query reads only an index, and so none of the untouched rows.
_REPLACED = select(records).where(
    records.c.id.in_(select(records.c.id).where(records.c.revision > records.c.id).correlate(None))
)


class Ending(NamedTuple):
    """Whatever a row held before this revision and time is gone."""

    record_id: int
    revision: int
    time: int  # seconds since 1970
    deleted: bool  # or else renewed or revoked


@dataclass(frozen=True)
class Deletions:
    vault_id: str
    endings: frozenset[Ending]
    revoked_tokens: frozenset[str]


@dataclass(frozen=True)
class Applied:
    deleted: int
    revoked: int  # their old template was renewed or revoked since, so they need a new capture
    revoked_tokens: int


def save(store: Store, path: PathLike) -> Deletions:
    """Write the list, or add to it: a vault restored from a backup no longer knows every deletion itself."""
    earlier = load(store, path) if Path(path).exists() else Deletions("", frozenset(), frozenset())
    endings = set(earlier.endings)
    with store.database.connect() as connection:
        for row in connection.execute(_REPLACED):
            if record := store.sealer.open(row.sealed, row.subject_hash):
                endings.add(Ending(row.id, row.revision, record.changed, False))
        endings |= {Ending(row.record_id, row.revision, row.time, True) for row in connection.execute(select(removals))}
    revoked = earlier.revoked_tokens | {token.id for token in tokens.everyone(store) if token.revoked}
    content = {"vault": store.vault_id.hex(), "endings": sorted(endings), "revoked_tokens": sorted(revoked)}
    write_bytes(path, json.dumps(_FORMAT | content).encode())
    return Deletions(store.vault_id.hex(), frozenset(endings), revoked)


def load(store: Store, path: PathLike) -> Deletions:
    try:
        content = json.loads(read_bytes(path, kind="list of deletions", limit=_MAX_BYTES))
        if any(content[name] != value for name, value in _FORMAT.items()):
            raise ValueError
        endings = [
            Ending(int(row), int(revision), int(time), bool(gone)) for row, revision, time, gone in content["endings"]
        ]
        found = Deletions(content["vault"], frozenset(endings), frozenset(map(str, content["revoked_tokens"])))
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        raise FormatError(f"{path} is not a list from faceveil deletions save, or is damaged. Check it.") from None
    if found.vault_id != store.vault_id.hex():
        raise InputError(f"{path} lists the deletions of another vault. Name this site's own list.")
    return found


def apply(store: Store, deletions: Deletions) -> Applied:
    """Do again what a restored vault has not seen. Doing it twice changes nothing."""
    # Skipping the revisions that the backup missed keeps their row ids from being used again.
    missed = max((ending.revision for ending in deletions.endings), default=0) - store.revision()
    with store.writing(max(missed, 0)) as (connection, _):
        due = _due(connection, store, sorted(deletions.endings))
    with store.writing(len(due)) as (connection, revisions):
        for (record_id, blocked), revision in zip(due.items(), revisions, strict=True):
            if blocked is None:
                remove(connection, record_id, revision)
            else:
                overwrite(connection, record_id, revision, blocked)
    alive = [token.id for token in tokens.everyone(store) if token.id in deletions.revoked_tokens and not token.revoked]
    for token_id in alive:
        tokens.revoke(store, token_id)
    if due:
        purge(store.database, None)
    deleted = sum(blocked is None for blocked in due.values())
    return Applied(deleted, len(due) - deleted, len(alive))


def _due(connection: Connection, store: Store, endings: list[Ending]) -> dict[int, bytes | None]:
    """Row id -> the revoked record that takes its place, or None to delete it."""
    due: dict[int, bytes | None] = {}
    for start in range(0, len(endings), _IDS_A_QUERY):
        part = endings[start : start + _IDS_A_QUERY]
        query = select(records).where(records.c.id.in_([ending.record_id for ending in part]))
        rows: dict[int, Any] = {row.id: row for row in connection.execute(query)}
        for ending in part:
            if (row := rows.get(ending.record_id)) is None:
                continue
            record = store.sealer.open(row.sealed, row.subject_hash)
            # Someone enrolled since the restore may have been given the same row id.
            if record is not None and record.changed > ending.time:
                continue
            if ending.deleted:
                due[row.id] = None
            elif record is not None and record.template is not None and row.revision < ending.revision:
                blocked = Record(record.subject, None, ending.time)
                due.setdefault(row.id, store.sealer.seal(blocked, row.subject_hash))
    return due
