"""The baseline for the vault: raw vectors in SQLite, as people keep them today. As a script, it verifies a probe."""

import sqlite3
import sys

import numpy as np


def connect(path):
    connection = sqlite3.connect(path)
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("CREATE TABLE IF NOT EXISTS faces (subject TEXT PRIMARY KEY, vector BLOB)")
    return connection


def insert(connection, subjects, vectors):
    with connection:
        connection.executemany("REPLACE INTO faces VALUES (?, ?)", zip(subjects, map(bytes, vectors), strict=True))


def score(connection, subject, probe):
    (stored,) = connection.execute("SELECT vector FROM faces WHERE subject = ?", [subject]).fetchone()
    vector = np.frombuffer(stored, np.float32)
    return vector @ probe / np.linalg.norm(vector) / np.linalg.norm(probe)


def erase(connection, subject):
    """A deletion that leaves no byte behind."""
    with connection:
        connection.execute("DELETE FROM faces WHERE subject = ?", [subject])
    connection.execute("VACUUM")
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def batches(connection):
    cursor = connection.execute("SELECT vector FROM faces")
    while rows := cursor.fetchmany(4096):
        yield np.frombuffer(b"".join(row[0] for row in rows), np.float32).reshape(len(rows), -1)


if __name__ == "__main__":
    print(score(connect(sys.argv[1]), sys.argv[2], np.load(sys.argv[3])))
