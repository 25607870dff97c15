"""What is left in an SQLite vault's files."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

import faceveil as fv
from faceveil.vault.purge import purge


@pytest.fixture
def client(profile, people, tmp_path):
    with fv.Client(profile, fv.Key.generate(), tmp_path / "vault.db") as client:
        client.enroll_many(people)
        yield client


def on_disk(folder):
    return b"".join(file.read_bytes() for file in folder.glob("vault.db*"))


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
        ((trace,),) = connection.execute("DELETE FROM faceveil_records WHERE id = 9 RETURNING substr(sealed, 1, 16)")
    database = client._vault.store.database
    purge(database, [])
    assert trace in on_disk(tmp_path)
    purge(database, [trace])
    assert trace not in on_disk(tmp_path)


def test_rotating_the_key_leaves_nothing_under_the_old_one(client, tmp_path):
    before = stored_rows(tmp_path)
    client.rotate_key(fv.Key.generate())
    content = on_disk(tmp_path)
    assert not any(trace in content for row in before for trace in pieces(row)[:2])
