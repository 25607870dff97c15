"""Which test files go with which training file: those that one extractor made."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from faceveil.auditing.leakage.attack import pick_judges
from faceveil.embeddings import Embeddings, unit
from faceveil.erase.faces import LabelledFaces, gather
from faceveil.erase.labels import attribute_names
from faceveil.errors import InputError
from faceveil.reproduce.multi_ive.settings import Effort

_TEST_ROWS_A_PERSON = 20  # room to find equal classes among unequal ones


@dataclass(frozen=True, eq=False)
class Setup:
    """One training database, and the test databases of the same extractor."""

    name: str
    training: LabelledFaces
    tests: dict[str, LabelledFaces]


def setups(
    training: Mapping[str, Embeddings], tests: Mapping[str, Embeddings], attributes: Sequence[str], settings: Effort
) -> list[Setup]:
    """Without `tests`, half of each training file's people are held out."""
    if not training:
        raise InputError("There is no training data. Give a table of labelled faces.")
    partners = _partners(training, tests) if tests else {}
    found = []
    for name, people in training.items():
        if tests:
            mine = {test: tests[test] for test in partners[name]}
        else:
            people, held_out = people.split()
            mine = {f"{name} (held-out half)": held_out}
        try:
            found.append(_setup(name, people, mine, attributes, settings))
        except InputError as error:
            raise type(error)(f"{name}: {error}") from None
    return found


def _setup(
    name: str, people: Embeddings, tests: dict[str, Embeddings], attributes: Sequence[str], settings: Effort
) -> Setup:
    names = attribute_names(people, attributes or list(people.attributes))
    faces = gather(people, names)
    seen = {row.tobytes() for row in faces.vectors}
    judges = {}
    for test, table in tests.items():
        rows = _TEST_ROWS_A_PERSON * settings.test_people
        judges[test], _ = pick_judges(unit(table.vectors), table, names, 0, always=names, rows=rows)
        if np.mean([row.tobytes() in seen for row in judges[test].vectors]) > 0.01:
            raise InputError(f"{test} holds some of the same faces. Test on other people, or leave out --test.")
    for attribute in names:
        if not any(attribute in each.labels for each in judges.values()):
            raise InputError(f"No test file has enough labels for {attribute!r}. Add one, or name other --attributes.")
    if not any(each.repeated_people and each.people > 1 for each in judges.values()):
        raise InputError("No test file has two samples of one person, so there is no EER. Add one with --test.")
    rows = max(settings.training_rows, 2 * people.dimension)
    return Setup(name, faces.at_most(rows, rows_each=max(rows // faces.people, 1) + 2, seed=0), judges)


def _partners(training: Mapping[str, Embeddings], tests: Mapping[str, Embeddings]) -> dict[str, list[str]]:
    models_known = all(people.model for people in (*training.values(), *tests.values()))
    sharing = Counter(people.dimension for people in training.values())

    def extractor(name: str, people: Embeddings) -> object:
        if models_known:
            return people.model
        last_word = re.split(r"[-_. ]", PurePath(name).stem)[-1].casefold()
        return people.dimension, last_word if sharing[people.dimension] > 1 else None

    partners = {
        name: [test for test, table in tests.items() if extractor(test, table) == extractor(name, people)]
        for name, people in training.items()
    }
    alone = [name for name in training if not partners[name]]
    alone += [test for test in tests if not any(test in mine for mine in partners.values())]
    if alone:
        raise InputError(
            f"{alone[0]} has no training or test partner from the same extractor. Files are paired by model or "
            "dimension, and then by the last word of their names, as in feret_arcface.npz and utk_arcface.npz."
        )
    return partners
