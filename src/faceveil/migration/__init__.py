"""Enrolling many people: from memory, or from a table of any size with a checkpoint after every step."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from faceveil.embeddings import Array, Embeddings, as_matrix, check_embeddings, subject_id, vector_faults
from faceveil.errors import InputError
from faceveil.files import PathLike
from faceveil.migration.plan import Rows, TablePlan
from faceveil.progress import progress
from faceveil.protector import Protector
from faceveil.template import Template
from faceveil.vault import Checkpoint, Vault

_VALUES_A_STEP = 2**23
_MAX_ROWS_A_STEP = 2**14


@dataclass
class Outcome:
    enrolled: int = 0
    already_enrolled: list[str] = field(default_factory=list)  # left as they were
    bad_rows: dict[int, str] = field(default_factory=dict)  # row number -> why it was skipped
    done_before: int = 0  # people whom an earlier run on this table handled

    def __repr__(self) -> str:
        skipped = f"already enrolled {len(self.already_enrolled)}, bad rows {len(self.bad_rows)}"
        return f"Outcome(enrolled {self.enrolled}, {skipped}, done before {self.done_before})"


def enroll_people(protector: Protector, vault: Vault, people: Embeddings) -> Outcome:
    check_embeddings(people)
    outcome = Outcome()
    rows = _usable(protector, people, np.arange(1, len(people) + 1), outcome)
    numbers: dict[str, int] = {}
    codes = np.array([numbers.setdefault(subject, len(numbers)) for subject in rows.subjects.tolist()], int)
    _enroll(protector, vault, [(rows, codes)], len(numbers), None, outcome)
    return outcome


def enroll_table(
    protector: Protector, vault: Vault, path: PathLike, read: Callable[[PathLike], Iterator[Any]] | None, restart: bool
) -> Outcome:
    from faceveil.inputs import read_batches

    outcome = Outcome()

    def batches() -> Iterator[Rows]:
        for batch in (read or read_batches)(path):
            outcome.bad_rows.update((fault.row, fault.reason) for fault in batch.faults)
            if len(batch.people):
                yield _usable(protector, batch.people, batch.rows, outcome)

    plan = TablePlan(batches, Path(path).name)
    outcome.done_before = 0 if restart else vault.position(plan.source)
    _enroll(protector, vault, plan.whole_people(outcome.done_before), plan.people, plan.source, outcome)
    outcome.bad_rows = dict(sorted(outcome.bad_rows.items()))
    return outcome


def _usable(protector: Protector, people: Embeddings, numbers: Array, outcome: Outcome) -> Rows:
    """The rows that can be enrolled. The others go into `outcome`."""
    protector.profile.check_model(people.model)
    vectors = as_matrix(people.vectors, protector.profile.dimension)
    if people.subjects is None:
        raise InputError("These vectors have no subject ids, so nobody can be enrolled. Name the id column.")
    faults = {row: f"the vector {why}" for row, why in vector_faults(vectors).items()}
    for row, subject in enumerate(people.subjects.tolist()):
        try:
            subject_id(subject)
        except InputError as error:
            faults[row] = "t" + str(error)[1:].partition(". ")[0]
    outcome.bad_rows.update((int(numbers[row]), faults[row]) for row in sorted(faults))
    if not faults:
        return Rows(people.subjects, vectors)
    return Rows(np.delete(people.subjects, list(faults)), np.delete(vectors, list(faults), axis=0))


def _enroll(
    protector: Protector,
    vault: Vault,
    parts: Iterable[tuple[Rows, Array]],
    people: int,
    source: str | None,
    outcome: Outcome,
) -> None:
    """Each part holds whole people, and their numbers, which carry on from the part before."""
    step_rows = min(_VALUES_A_STEP // protector.profile.dimension, _MAX_ROWS_A_STEP)

    def protected() -> Iterator[tuple[list[tuple[str, Template]], Checkpoint | None]]:
        for rows, codes in parts:
            for step in _steps(codes, step_rows):
                _, first, local_codes = np.unique(codes[step], return_index=True, return_inverse=True)
                subjects = rows.subjects[step[first]].tolist()
                templates = protector.templates(subjects, rows.vectors[step], local_codes)
                checkpoint = None if source is None else Checkpoint(source, int(codes[step[-1]]) + 1)
                yield list(zip(subjects, templates, strict=True)), checkpoint

    steps = protected()
    with progress("Enrolling", people - outcome.done_before) as advance, ThreadPoolExecutor(1) as ahead:
        # The next step is read and protected while the database writes this one.
        coming = ahead.submit(next, steps, None)
        while (step := coming.result()) is not None:
            coming = ahead.submit(next, steps, None)
            entries, checkpoint = step
            existing = vault.enroll(entries, checkpoint)
            outcome.already_enrolled += existing
            outcome.enrolled += len(entries) - len(existing)
            advance(len(entries))


def _steps(codes: Array, size: int) -> list[Array]:
    """Row indices in order of person, cut between people into steps of about `size`."""
    order = np.argsort(codes, kind="stable")
    ordered = codes[order]
    return np.split(order, np.unique(ordered.searchsorted(ordered[::size])))[1:]
