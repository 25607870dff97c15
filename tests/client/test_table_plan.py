from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import faceveil as fv
from faceveil.client import table_plan as plan
from faceveil.client.table_plan import Rows, TablePlan
from tests.vault.rig import vault_of


def batches_of(people, size):
    def read(_path):
        for start in range(0, len(people), size):
            part = people.take(slice(start, start + size))
            yield SimpleNamespace(people=part, rows=start + 1 + np.arange(len(part)), faults=[])

    return read


@given(st.lists(st.integers(0, 15), min_size=1, max_size=60), st.integers(1, 9))
def test_each_person_comes_whole_and_once_wherever_their_rows_stand(ids, size):
    subjects, vectors = np.array(ids).astype(str), np.arange(len(ids), dtype=float)[:, None]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "HELD_BYTES", 40)
        table = TablePlan(
            lambda: (Rows(subjects[i : i + size], vectors[i : i + size]) for i in range(0, len(ids), size)), ""
        )
        parts = list(table.whole_people())
    expected = list(dict.fromkeys(subjects[::-1]))[::-1]
    found = [(rows, codes == code) for rows, codes in parts for code in np.unique(codes)]
    assert [rows.subjects[mask][0] for rows, mask in found] == expected
    for subject, (rows, mask) in zip(expected, found, strict=True):
        assert rows.vectors[mask, 0].tolist() == np.flatnonzero(subjects == subject).tolist()


def test_scattered_rows_are_never_all_held_at_once(monkeypatch):
    monkeypatch.setattr(plan, "HELD_BYTES", 800)
    subjects, readings = np.tile(np.arange(1000).astype(str), 2), []

    def read():
        readings.append(1)
        return (Rows(subjects[start : start + 50], np.ones((50, 1))) for start in range(0, 2000, 50))

    assert sum(len(codes) for _, codes in TablePlan(read, "").whole_people()) == 2000
    assert 10 < len(readings) < 16


def test_an_interrupted_migration_resumes_and_brings_back_nobody(profile, people, tmp_path, monkeypatch):
    monkeypatch.setattr("faceveil.client.bulk._MAX_ROWS_A_STEP", 400)
    with fv.Client(profile, fv.Key.generate(), tmp_path / "vault.db") as client:
        enroll, calls = vault_of(client).enroll, []

        def interrupted(*arguments, **options):
            calls.append(1)
            if len(calls) == 3:
                raise KeyboardInterrupt
            return enroll(*arguments, **options)

        monkeypatch.setattr(vault_of(client), "enroll", interrupted)
        with pytest.raises(KeyboardInterrupt):
            client.enroll_table("table", read=batches_of(people, 1000))
        client.delete(people.subjects[0])
        outcome = client.enroll_table("table", read=batches_of(people, 70))
        assert (outcome.done_before, outcome.enrolled, outcome.already_enrolled) == (200, 200, [])
        assert {one.subject for one in client.enrolments()} == set(people.subjects[4:])
        assert client.enroll_table("table", read=batches_of(people, 70), restart=True).enrolled == 1


def test_a_table_that_changes_between_readings_is_refused(monkeypatch):
    monkeypatch.setattr(plan, "HELD_BYTES", 0)
    versions = iter([["a", "b"], ["b", "a"]])
    table = TablePlan(lambda: iter([Rows(np.array(next(versions)), np.ones((2, 1)))]), "people.csv")
    with pytest.raises(fv.InputError, match="changed"):
        list(table.whole_people())
