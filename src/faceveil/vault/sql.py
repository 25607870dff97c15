"""A vault in an SQL database: the life of each subject's record."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, bindparam, select

from faceveil.embeddings import Array
from faceveil.errors import ConflictError, RevokedError, TamperedError, UnknownSubjectError
from faceveil.template import Decision, Template, Ticket
from faceveil.vault import Checkpoint, Enrolment, Settings
from faceveil.vault.purge import TRACE_BYTES, purge
from faceveil.vault.scan import changed_records
from faceveil.vault.schema import checkpoints, records, removals
from faceveil.vault.storage_key import Record
from faceveil.vault.store import Store

_BY_HASH = select(records.c.id, records.c.sealed).where(records.c.subject_hash == bindparam("hash"))


class SqlVault:
    def __init__(self, store: Store) -> None:
        self.store = store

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

    def enroll(self, entries: Sequence[tuple[str, Template]], checkpoint: Checkpoint | None = None) -> list[str]:
        sealer, database = self.store.sealer, self.store.database
        hashes = [sealer.subject_hash(subject) for subject, _ in entries]
        sealed = [sealer.seal(Record.now(*entry), name) for entry, name in zip(entries, hashes, strict=True)]
        with self.store.writing(len(entries)) as (connection, ids):
            rows = [
                {"id": number, "revision": number, "subject_hash": name, "sealed": content}
                for number, name, content in zip(ids, hashes, sealed, strict=True)
            ]
            if rows:
                connection.execute(database.insert(records).on_conflict_do_nothing(), rows)
            stored = set(connection.scalars(select(records.c.revision).where(records.c.revision >= ids.start)).all())
            if checkpoint is not None:
                upsert = database.insert(checkpoints).values(checkpoint._asdict())
                connection.execute(upsert.on_conflict_do_update(index_elements=["source"], set_=checkpoint._asdict()))
            # The same record key means the same enrolment, sent again after its reply was lost.
            return [
                subject
                for number, (subject, template) in zip(ids, entries, strict=True)
                if number not in stored and not self._holds(connection, subject, template)
            ]

    def position(self, source: str) -> int:
        with self.store.database.connect() as connection:
            return connection.scalar(select(checkpoints.c.position).where(checkpoints.c.source == source)) or 0

    def ticket(self, subject: str) -> Ticket:
        template = self._template(subject)
        return Ticket(template.key_id, template.wrapped_key)

    def verify(self, subject: str, key_id: bytes, probe: Array, threshold: float) -> Decision:
        template = self._template(subject)
        if template.key_id != key_id:
            raise ConflictError(f"{subject!r} was renewed during this verification. Try again.")
        score = template.score(probe)
        return Decision(score >= threshold, score)

    def renew(self, subject: str, template: Template) -> None:
        self._replace(Record.now(subject, template))

    def revoke(self, subject: str) -> None:
        self._replace(Record.now(subject, None))

    def delete(self, subject: str) -> None:
        with self.store.writing() as (connection, (revision,)):
            row = self._row(connection, subject)
            remove(connection, row.id, revision)
        purge(self.store.database, [self.store.sealer.subject_hash(subject), *_traces(row)])

    def enrolments(self) -> Iterator[Enrolment]:
        for _, page in changed_records(self.store, 0, self.store.revision()):
            for subject, template, changed in page:
                holds_key = template is not None and not template.wrapped_key
                yield Enrolment(subject, template is None, holds_key, datetime.fromtimestamp(changed, UTC))

    def _replace(self, record: Record) -> None:
        """The old row is never opened, so this also mends a damaged one."""
        sealed = self.store.sealer.seal(record, self.store.sealer.subject_hash(record.subject))
        with self.store.writing() as (connection, (revision,)):
            row = self._row(connection, record.subject)
            connection.execute(records.update().where(records.c.id == row.id).values(revision=revision, sealed=sealed))
        purge(self.store.database, _traces(row))

    def _row(self, connection: Connection, subject: str) -> Any:
        row = connection.execute(_BY_HASH, {"hash": self.store.sealer.subject_hash(subject)}).first()
        if row is None:
            self.store.revision()  # a rotated key also finds nobody
            raise UnknownSubjectError(f"Nobody is enrolled as {subject!r}. Check the id, or enrol them.")
        return row

    def _open(self, connection: Connection, subject: str) -> Record | None:
        sealer = self.store.sealer
        return sealer.open(self._row(connection, subject).sealed, sealer.subject_hash(subject))

    def _holds(self, connection: Connection, subject: str, template: Template) -> bool:
        record = self._open(connection, subject)
        return record is not None and record.template is not None and record.template.key_id == template.key_id

    def _template(self, subject: str) -> Template:
        with self.store.database.connect() as connection:
            record = self._open(connection, subject)
        if record is None:
            raise TamperedError(
                f"The row of {subject!r} was altered or swapped with another. Restore a backup, or renew them."
            )
        if record.template is None:
            raise RevokedError(f"{subject!r} is revoked. Renew them with a new capture.")
        return record.template


def remove(connection: Connection, record_id: int, revision: int) -> None:
    connection.execute(records.delete().where(records.c.id == record_id))
    connection.execute(removals.insert(), {"revision": revision, "record_id": record_id})


def _traces(row: Any) -> list[bytes]:
    return [row.sealed[:TRACE_BYTES]] if isinstance(row.sealed, bytes) and len(row.sealed) >= TRACE_BYTES else []
