"""A vault in an SQL database: the life of each subject's record."""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain
from typing import Any

from sqlalchemy import Connection, bindparam, select

from faceveil._runtime.paths import quoted
from faceveil.api.template import Decision, Template, Ticket
from faceveil.embeddings import Array
from faceveil.errors import ConflictError, InputError, RevokedError, TamperedError, UnknownSubjectError
from faceveil.vault import (
    Checkpoint,
    Enrolment,
    Entries,
    Listed,
    Listing,
    Settings,
    Skipped,
    checkpoints,
    endings,
    events,
    scan,
)
from faceveil.vault.database import in_parts
from faceveil.vault.purge import TRACE_BYTES, owe_purge, purge
from faceveil.vault.schema import header, lost, records, tombstones
from faceveil.vault.sealing import Record
from faceveil.vault.store import Store

_BY_HASH = select(records.c.id, records.c.sealed, select(header.c.sealed).scalar_subquery().label("settings")).where(
    records.c.subject_hash == bindparam("hash")
)
_PRESENT = select(records.c.subject_hash).where(records.c.subject_hash.in_(bindparam("hashes", expanding=True)))
_CHANGED_SINCE = select(records.c.revision).where(records.c.revision >= bindparam("since"))


class SqlVault:
    def __init__(self, store: Store, token_id: str = events.DIRECT) -> None:
        """Each change goes into the event log under `token_id`, in the same transaction."""
        self.store, self._token_id = store, token_id

    @property
    def key_id(self) -> str:
        return self.store.sealer.key_id

    def close(self) -> None:
        self.store.close()

    def settings(self) -> Settings:
        return self.store.settings()

    def set_threshold(self, threshold: float, search_thresholds: Sequence[Sequence[float]]) -> None:
        with self.store.writing(0) as (connection, _):
            settings = replace(
                self.store.settings(connection), threshold=threshold, search_thresholds=search_thresholds
            )
            self.store.write_settings(connection, settings)
            self._log(connection, "threshold", None)

    def enroll(self, entries: Entries, checkpoint: Checkpoint | None = None, *, even_deleted: bool = False) -> Skipped:
        sealer = self.store.sealer
        hashes = [sealer.subject_hash(subject) for subject, _ in entries]
        sealed = [sealer.seal(Record.now(*entry), name) for entry, name in zip(entries, hashes, strict=True)]
        with self.store.writing(len(entries)) as (connection, ids):
            deleted = endings.buried(self.store, connection, [subject for subject, _ in entries])
            if even_deleted:
                endings.unbury(connection, list(deleted))
            barred = {} if even_deleted else dict.fromkeys(deleted.values())
            rows = zip(entries, zip(ids, ids, hashes, sealed, strict=True), strict=True)
            _insert_new(connection, [row for (subject, _), row in rows if subject not in barred])
            stored = set(connection.scalars(_CHANGED_SINCE, {"since": ids.start}).all())
            events.append_for_rows(connection, self._token_id, "enroll", ids.start)
            if checkpoint is not None:
                checkpoints.save(connection, sealer, checkpoint)
            # The same template means the same enrolment, sent again after its reply was lost.
            existing = [
                subject
                for number, (subject, template) in zip(ids, entries, strict=True)
                if number not in stored and subject not in barred and not self._holds(connection, subject, template)
            ]
            if not stored and checkpoint is None:
                connection.rollback()  # a refusal changes nothing, not even the revision
            return Skipped(existing, list(barred))

    def enrolled(self, subjects: Sequence[str]) -> list[str]:
        by_hash = {self.store.sealer.subject_hash(subject): subject for subject in subjects}
        with self.store.database.connect() as connection:
            found = [
                name for part in in_parts(list(by_hash)) for name in connection.scalars(_PRESENT, {"hashes": part})
            ]
            self.store.header(connection)  # a retired key also finds nobody
        return [by_hash[name] for name in found]

    def position(self, source: str) -> int:
        with self.store.database.connect() as connection:
            position = checkpoints.position(connection, self.store.sealer, source)
            self.store.header(connection)  # a retired key also finds no checkpoint
        return position

    def ticket(self, subject: str) -> Ticket:
        with self.store.database.connect() as connection:
            template = live_template(subject, self._open(subject, self._row(connection, subject)))
        return Ticket(template.key_id, template.wrapped_key)

    def verify(self, subject: str, key_id: bytes, probe: Array, threshold: float) -> Decision:
        with self.store.database.connect() as connection:
            row = self._row(connection, subject)
        template = live_template(subject, self._open(subject, row))
        return decide(
            subject, template, key_id, probe, max(threshold, self.store.opened_settings(row.settings).threshold)
        )

    def renew(self, subject: str, template: Template, *, store_key: bool = False) -> None:
        with self.store.writing() as (connection, (revision,)):
            row = self._row(connection, subject)
            old = self._open(subject, row)
            if old is not None and old.holds_key and template.wrapped_key and not store_key:
                raise InputError(
                    f"{quoted(subject)} holds their own record key. Give them a new one with --hand-key (record_key=), "
                    "or let the vault hold it from now on with --store-key (store_key=True)."
                )
            self._replace(connection, row, old, Record.now(subject, template), revision)
            owe_purge(connection, self.store.sealer, revision, _traces(row))
        self._purge()

    def renew_many(self, entries: Entries, *, last: bool) -> list[str]:
        renewed, traces = [], []
        with self.store.writing(len(entries)) as (connection, revisions):
            for (subject, template), revision in zip(entries, revisions, strict=True):
                row = self._find(connection, subject)
                old = row and self._open(subject, row)
                if old and old.template is not None and not old.holds_key:
                    self._replace(connection, row, old, Record.now(subject, template), revision)
                    renewed.append(subject)
                    traces += _traces(row)
            if renewed:
                owe_purge(connection, self.store.sealer, revisions[-1], traces)
        if last:
            self._purge()
        return renewed

    def revoke(self, subject: str) -> None:
        with self.store.writing() as (connection, (revision,)):
            row = self._row(connection, subject)
            old, blank = self._open(subject, row), Record.now(subject, None)
            self._replace(connection, row, old, old.revoked(blank.changed) if old else blank, revision)
            owe_purge(connection, self.store.sealer, revision, _traces(row))
        self._purge()

    def delete(self, subject: str) -> None:
        """If an earlier call on this subject was cut off, this one finishes it."""
        with self.store.writing() as (connection, (revision,)):
            keys, row = self.store.name_keys(connection), self._find(connection, subject)
            names = keys.names(subject)
            own_tombstone = tombstones.c.name.in_(names)
            confirmed = connection.scalar(select(tombstones.c.confirmed).where(own_tombstone))
            was_lost = select(lost).where(lost.c.subject_hash.in_(keys.lost_hashes(subject)))
            if row is not None or (confirmed is None and connection.scalar(was_lost)):
                self._delete(connection, subject, row, names[0], revision)
            elif confirmed is None:
                raise unknown_subject(subject)
            elif confirmed:
                raise UnknownSubjectError(f"{quoted(subject)} was deleted earlier, so there is nothing left to delete.")
        self._purge()
        with self.store.database.transaction() as connection:
            connection.execute(tombstones.update().where(own_tombstone).values(confirmed=True))

    def listing(self, cursor: tuple[int, int] | None) -> Listing:
        """Whoever is changed during a listing moves to its end, so it goes on until it has caught up."""
        with self.store.database.snapshot() as connection:
            latest = self.store.header(connection).revision
            after, last_id = cursor or (0, latest)
            rows = scan.changed_rows(connection, after, latest)
            page = scan.opened(self.store, connection, [row for row in rows if row.id <= last_id])
        following = (rows[-1].revision, last_id) if len(rows) == scan.PAGE_ROWS else None
        return Listing(list(map(_listed, page.ids, page.records)), page.damaged, following)

    def unlock(self, subject: str) -> None:
        with self.store.writing(0) as (connection, _):
            row = self._row(connection, subject)
            endings.forget_failures(connection, row.id)
            self._log(connection, "unlock", row.id)

    def record_id(self, subject: str) -> int:
        with self.store.database.connect() as connection:
            return int(self._row(connection, subject).id)

    def _log(self, connection: Connection, action: str, record_id: int | None) -> None:
        events.append(connection, [events.Entry(self._token_id, action, record_id, "ok")])

    def _replace(self, connection: Connection, row: Any, old: Record | None, new: Record, revision: int) -> None:
        """`old` is None for a damaged row, which this mends."""
        sealer, name = self.store.sealer, self.store.name_keys(connection).names(new.subject)[0]
        new = new._replace(changed=_moment_after(old))
        endings.overwrite(connection, row.id, revision, sealer.seal(new, sealer.subject_hash(new.subject)))
        endings.note(connection, [endings.Ending(row.id, revision, new.changed, False, name)])
        self._log(connection, "revoke" if new.template is None else "renew", row.id)

    def _delete(self, connection: Connection, subject: str, row: Any, name: bytes, revision: int) -> None:
        """`row` is None for someone whose damaged row a repair removed."""
        if row is not None:
            endings.remove(connection, row.id, revision)
            owe_purge(connection, self.store.sealer, revision, [self.store.sealer.subject_hash(subject), *_traces(row)])
        moment = _moment_after(row and self._open(subject, row))
        endings.note(connection, [endings.Ending(row.id if row else 0, revision, moment, True, name)])
        endings.bury(connection, [name], confirmed=False)
        self._log(connection, "delete", row and row.id)

    def _purge(self) -> None:
        purge(self.store.database, self.store.sealer)

    def _find(self, connection: Connection, subject: str) -> Any:
        return connection.execute(_BY_HASH, {"hash": self.store.sealer.subject_hash(subject)}).first()

    def _row(self, connection: Connection, subject: str) -> Any:
        if (row := self._find(connection, subject)) is None:
            self.store.header(connection)  # a retired key also finds nobody
            raise unknown_subject(subject)
        return row

    def _open(self, subject: str, row: Any) -> Record | None:
        return self.store.sealer.open(row.sealed, self.store.sealer.subject_hash(subject))

    def _holds(self, connection: Connection, subject: str, template: Template) -> bool:
        record = self._open(subject, self._row(connection, subject))
        return record is not None and record.template is not None and record.template.pack() == template.pack()


def unknown_subject(subject: str) -> UnknownSubjectError:
    return UnknownSubjectError(f"Nobody is enrolled as {quoted(subject)}. Check the id, or enrol them.")


def live_template(subject: str, record: Record | None) -> Template:
    if record is None:
        raise TamperedError(
            f"The row of {quoted(subject)} was altered or swapped with another. Restore a backup, or renew them."
        )
    if record.template is None:
        raise RevokedError(f"{quoted(subject)} is revoked. Renew them with a new capture.")
    return record.template


def decide(subject: str, template: Template, key_id: bytes, probe: Array, threshold: float) -> Decision:
    if template.key_id != key_id:
        raise ConflictError(f"{quoted(subject)} was renewed during this verification. Try again.")
    score = template.score(probe)
    return Decision(score >= threshold, score, threshold)


def _listed(row_id: int, record: Record) -> Listed:
    changed = datetime.fromtimestamp(record.changed, UTC)
    enrolment = Enrolment(record.subject, record.template is None, record.holds_key, changed)
    return Listed(enrolment, row_id, b"" if record.template is None else record.template.wrapped_key)


def _moment_after(old: Record | None) -> int:
    return max(int(time.time()), old.changed if old else 0)


def _insert_new(connection: Connection, rows: list[tuple[int, int, bytes, bytes]]) -> None:
    """Many rows to a statement, straight to the driver: building each row's parameters would double the time."""
    marks = "(?, ?, ?, ?)" if connection.dialect.paramstyle == "qmark" else "(%s, %s, %s, %s)"
    start = f"INSERT INTO {records.name} (id, revision, subject_hash, sealed) VALUES"
    for part in in_parts(tuple(chain.from_iterable(rows))):
        connection.exec_driver_sql(f"{start} {', '.join([marks] * (len(part) // 4))} ON CONFLICT DO NOTHING", part)


def _traces(row: Any) -> list[bytes]:
    return [row.sealed[:TRACE_BYTES]] if isinstance(row.sealed, bytes) and len(row.sealed) >= TRACE_BYTES else []
