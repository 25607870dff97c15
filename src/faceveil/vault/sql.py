"""A vault in an SQL database: the life of each subject's record."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain, islice
from typing import Any

from sqlalchemy import Connection, bindparam, select

from faceveil.embeddings import Array
from faceveil.errors import ConflictError, RevokedError, TamperedError, UnknownSubjectError
from faceveil.template import Decision, Template, Ticket
from faceveil.vault import Checkpoint, Enrolment, Settings, checkpoints, events
from faceveil.vault.purge import TRACE_BYTES, purge
from faceveil.vault.scan import changed_records
from faceveil.vault.schema import failures, records, removals
from faceveil.vault.storage_key import Record
from faceveil.vault.store import Store

_ROWS_A_STATEMENT = 1024
_BY_HASH = select(records.c.id, records.c.sealed).where(records.c.subject_hash == bindparam("hash"))


class SqlVault:
    def __init__(self, store: Store, token_id: str | None = None) -> None:
        """With a `token_id`, each change goes into the event log, in the same transaction."""
        self.store, self._token_id = store, token_id

    @property
    def key_id(self) -> str:
        return self.store.sealer.key_id

    def close(self) -> None:
        self.store.close()

    def settings(self) -> Settings:
        return self.store.settings()

    def set_threshold(self, threshold: float) -> None:
        settings = replace(self.settings(), threshold=threshold)
        with self.store.writing(0) as (connection, _):
            self.store.write_settings(connection, settings, self.store.sealer)
            self._log(connection, "threshold", [None])

    def enroll(self, entries: Sequence[tuple[str, Template]], checkpoint: Checkpoint | None = None) -> list[str]:
        sealer = self.store.sealer
        hashes = [sealer.subject_hash(subject) for subject, _ in entries]
        sealed = [sealer.seal(Record.now(*entry), name) for entry, name in zip(entries, hashes, strict=True)]
        with self.store.writing(len(entries)) as (connection, ids):
            _insert_new(connection, ids, hashes, sealed)
            stored = set(connection.scalars(select(records.c.revision).where(records.c.revision >= ids.start)).all())
            self._log(connection, "enroll", stored)
            if checkpoint is not None:
                checkpoints.save(connection, sealer, checkpoint)
            # The same template means the same enrolment, sent again after its reply was lost.
            existing = [
                subject
                for number, (subject, template) in zip(ids, entries, strict=True)
                if number not in stored and not self._holds(connection, subject, template)
            ]
            if not stored and checkpoint is None:
                connection.rollback()  # a refusal changes nothing, not even the revision
            return existing

    def position(self, source: str) -> int:
        with self.store.database.connect() as connection:
            return checkpoints.position(connection, self.store.sealer, source)

    def ticket(self, subject: str) -> Ticket:
        template = self._template(subject)
        return Ticket(template.key_id, template.wrapped_key)

    def verify(self, subject: str, key_id: bytes, probe: Array, threshold: float) -> Decision:
        return decide(subject, self._template(subject), key_id, probe, threshold)

    def renew(self, subject: str, template: Template) -> None:
        self._replace(Record.now(subject, template), "renew")

    def revoke(self, subject: str) -> None:
        self._replace(Record.now(subject, None), "revoke")

    def delete(self, subject: str) -> None:
        with self.store.writing() as (connection, (revision,)):
            row = self._row(connection, subject)
            remove(connection, row.id, revision)
            self._log(connection, "delete", [row.id])
        purge(self.store.database, [self.store.sealer.subject_hash(subject), *_traces(row)])

    def enrolments(self) -> Iterator[Enrolment]:
        for _, page in changed_records(self.store, 0, self.store.revision()):
            yield from map(enrolment, page)

    def unlock(self, subject: str) -> None:
        with self.store.writing(0) as (connection, _):
            row = self._row(connection, subject)
            _forget_failures(connection, row.id)
            self._log(connection, "unlock", [row.id])

    def record_id(self, subject: str) -> int:
        with self.store.database.connect() as connection:
            return int(self._row(connection, subject).id)

    def _log(self, connection: Connection, action: str, record_ids: Iterable[int | None]) -> None:
        if self._token_id is not None:
            events.append(connection, [events.Entry(self._token_id, action, number, "ok") for number in record_ids])

    def _replace(self, record: Record, action: str) -> None:
        """The old row is never opened, so this also mends a damaged one."""
        sealed = self.store.sealer.seal(record, self.store.sealer.subject_hash(record.subject))
        with self.store.writing() as (connection, (revision,)):
            row = self._row(connection, record.subject)
            overwrite(connection, row.id, revision, sealed)
            self._log(connection, action, [row.id])
        purge(self.store.database, _traces(row))

    def _row(self, connection: Connection, subject: str) -> Any:
        row = connection.execute(_BY_HASH, {"hash": self.store.sealer.subject_hash(subject)}).first()
        if row is None:
            self.store.header(connection)  # a rotated key also finds nobody
            raise unknown_subject(subject)
        return row

    def _open(self, connection: Connection, subject: str) -> Record | None:
        sealer = self.store.sealer
        return sealer.open(self._row(connection, subject).sealed, sealer.subject_hash(subject))

    def _holds(self, connection: Connection, subject: str, template: Template) -> bool:
        record = self._open(connection, subject)
        return record is not None and record.template is not None and record.template.pack() == template.pack()

    def _template(self, subject: str) -> Template:
        with self.store.database.connect() as connection:
            return live_template(subject, self._open(connection, subject))


def unknown_subject(subject: str) -> UnknownSubjectError:
    return UnknownSubjectError(f"Nobody is enrolled as {subject!r}. Check the id, or enrol them.")


def live_template(subject: str, record: Record | None) -> Template:
    if record is None:
        raise TamperedError(
            f"The row of {subject!r} was altered or swapped with another. Restore a backup, or renew them."
        )
    if record.template is None:
        raise RevokedError(f"{subject!r} is revoked. Renew them with a new capture.")
    return record.template


def decide(subject: str, template: Template, key_id: bytes, probe: Array, threshold: float) -> Decision:
    if template.key_id != key_id:
        raise ConflictError(f"{subject!r} was renewed during this verification. Try again.")
    score = template.score(probe)
    return Decision(score >= threshold, score)


def enrolment(record: Record) -> Enrolment:
    subject, template, changed = record
    holds_key = template is not None and not template.wrapped_key
    return Enrolment(subject, template is None, holds_key, datetime.fromtimestamp(changed, UTC))


def overwrite(connection: Connection, record_id: int, revision: int, sealed: bytes) -> None:
    connection.execute(records.update().where(records.c.id == record_id).values(revision=revision, sealed=sealed))
    _forget_failures(connection, record_id)


def remove(connection: Connection, record_id: int, revision: int) -> None:
    connection.execute(records.delete().where(records.c.id == record_id))
    connection.execute(removals.insert(), {"revision": revision, "record_id": record_id, "time": int(time.time())})
    _forget_failures(connection, record_id)


def _forget_failures(connection: Connection, record_id: int) -> None:
    connection.execute(failures.delete().where(failures.c.record_id == record_id))


def _insert_new(connection: Connection, ids: range, hashes: list[bytes], sealed: list[bytes]) -> None:
    """Many rows to a statement, straight to the driver: building each row's parameters would double the time."""
    row = "(?, ?, ?, ?)" if connection.dialect.paramstyle == "qmark" else "(%s, %s, %s, %s)"
    values = chain.from_iterable(zip(ids, ids, hashes, sealed, strict=True))
    while part := tuple(islice(values, 4 * _ROWS_A_STATEMENT)):
        rows = ", ".join([row] * (len(part) // 4))
        columns = "id, revision, subject_hash, sealed"
        connection.exec_driver_sql(f"INSERT INTO {records.name} ({columns}) VALUES {rows} ON CONFLICT DO NOTHING", part)


def _traces(row: Any) -> list[bytes]:
    return [row.sealed[:TRACE_BYTES]] if isinstance(row.sealed, bytes) and len(row.sealed) >= TRACE_BYTES else []
