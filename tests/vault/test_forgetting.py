"""What is left in an SQLite vault's files."""

import sqlite3
import subprocess
from contextlib import closing
from functools import partial

import numpy as np
import pytest

import faceveil as fv
from tests.points import killed
from tests.vault.rig import vault_of


@pytest.fixture
def client(profile, people, tmp_path):
    with fv.Client(profile, fv.Key.generate(), tmp_path / "vault.db") as client:
        client.enroll_many(people)
        yield client


def on_disk(folder):
    """Read by another process: closing a file here would drop this process's SQLite locks on it."""
    return subprocess.run(["cat", *folder.glob("vault.db*")], capture_output=True, check=True).stdout


def stored_rows(folder):
    with closing(sqlite3.connect(folder / "vault.db")) as connection:
        return set(connection.execute("SELECT subject_hash, sealed FROM faceveil_records"))


def pieces(row):
    return [row[0], *(row[1][start : start + 16] for start in range(0, len(row[1]) - 16, 48))]


def test_no_id_or_vector_is_on_disk(client, people, tmp_path):
    content = on_disk(tmp_path)
    assert b"faceveil_records" in content and b"synthetic" not in content
    for vectors in (people.vectors, client.profile.prepare(people)):
        assert not any(row[:3].tobytes() in content for row in vectors[::40])


@pytest.mark.parametrize("action", ["delete", "revoke"])
def test_no_byte_of_a_destroyed_row_is_left(client, people, tmp_path, action):
    # Removing most of a run of neighbours makes SQLite reshuffle pages, which is what leaves copies behind.
    for subject in np.random.default_rng(0).permutation(np.unique(people.subjects)[:60]):
        before, content_before = stored_rows(tmp_path), on_disk(tmp_path)
        getattr(client, action)(subject)
        ((gone),) = before - stored_rows(tmp_path)
        traces, content = pieces(gone)[action == "revoke" :], on_disk(tmp_path)
        assert all(trace in content_before for trace in traces)
        assert not any(trace in content for trace in traces)


def test_a_copy_that_secure_delete_missed_is_rebuilt_away(client, tmp_path):
    with closing(sqlite3.connect(tmp_path / "vault.db", isolation_level=None)) as connection:
        connection.execute("PRAGMA secure_delete = OFF")
        ((trace,),) = connection.execute("SELECT substr(sealed, 1, 16) FROM faceveil_records WHERE id = 9")
        connection.execute("DELETE FROM faceveil_records WHERE id = 9")
    store = vault_of(client)._store
    for traces, left in (([], True), ([trace], False)):
        with store.writing() as (connection, (revision,)):
            store.owe_purge(connection, revision, traces)
        store.purge()
        assert (trace in on_disk(tmp_path)) is left


def test_the_next_command_finishes_a_killed_deletion_and_its_retry_succeeds(client, people, profile, tmp_path):
    key, unfinished = fv.Key.generate(), 0
    client.rotate_key(key)
    for point, subject in enumerate(np.unique(people.subjects)):
        before = stored_rows(tmp_path)
        if not killed(partial(client.delete, subject), point):
            break
        with closing(sqlite3.connect(tmp_path / "vault.db")) as holder:  # or closing would empty the journal
            holder.execute("SELECT * FROM faceveil_vault").fetchall()
            gone = [trace for row in before - stored_rows(tmp_path) for trace in pieces(row)]
            unfinished += any(trace in on_disk(tmp_path) for trace in gone)
            with fv.Client(profile, key, tmp_path / "vault.db") as following:
                assert not any(trace in on_disk(tmp_path) for trace in gone)
                following.delete(subject)
    assert unfinished  # the control: a kill alone leaves the bytes
    with pytest.raises(fv.UnknownSubjectError, match="deleted earlier"):
        client.delete(subject)


def test_a_deletion_that_gave_up_on_a_reader_is_finished_later(client, people, tmp_path, monkeypatch):
    monkeypatch.setattr("faceveil.vault.purge.LOCK_SECONDS", 0.01)
    before = stored_rows(tmp_path)
    with closing(sqlite3.connect(tmp_path / "vault.db")) as reader:
        reader.executescript("BEGIN; SELECT * FROM faceveil_records")
        with pytest.raises(fv.StorageError, match="The change is made"):
            client.delete(people.subjects[0])
    client.delete(people.subjects[0])
    ((gone),) = before - stored_rows(tmp_path)
    assert not any(trace in on_disk(tmp_path) for trace in pieces(gone))


def test_rotating_the_key_leaves_nothing_under_the_old_one(client, tmp_path):
    before = stored_rows(tmp_path)
    client.rotate_key(fv.Key.generate())
    content = on_disk(tmp_path)
    assert not any(trace in content for row in before for trace in pieces(row)[:2])
