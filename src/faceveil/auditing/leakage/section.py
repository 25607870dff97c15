"""The audit's leakage section, as plain data."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from faceveil._runtime.parallel import Scheduler, map_tasks
from faceveil._runtime.progress import track
from faceveil.auditing.leakage.attack import attack, quick_leakage
from faceveil.auditing.leakage.classifiers import CLASSIFIERS
from faceveil.auditing.leakage.judges import pick_judges
from faceveil.auditing.leakage.summary import summarise
from faceveil.auditing.leakage.tradeoff import curve
from faceveil.embeddings import Array, Embeddings, unit
from faceveil.erase import ERASERS
from faceveil.erase.budget import for_matching
from faceveil.erase.faces import MIN_REPEATED_PEOPLE, LabelledFaces, gather
from faceveil.errors import CalibrationError, InputError
from faceveil.metrics.pairs import pair_scores
from faceveil.profile import Profile

_MAX_FITTING_ROWS = 4000


def measure_leakage(
    profile: Profile,
    people: Embeddings,
    *,
    fitting: Embeddings | None = None,
    attributes: Sequence[str] | None = None,
    seed: int = 0,
    scheduler: Scheduler = None,
) -> dict[str, Any]:
    """How well each attribute can be read from what a stolen key reveals, and what other erasers would leave.

    people: people on whom the profile was not fitted. fitting: yet others, to fit the erasers of the curves on.
    """
    erased = () if profile.eraser is None else profile.eraser.attributes
    names = list(dict.fromkeys([*erased, *people.attributes] if attributes is None else attributes))
    judges, skipped = pick_judges(unit(profile.checked(people)), people, names, seed, always=erased)
    if not judges.labels:
        why = " ".join(skipped.values()) or "The data has no attribute columns, such as sex or age."
        return {"measured": False, "summary": f"Leakage was not measured. {why}", "skipped": skipped}
    headline = [name for name in judges.labels if name in erased] or list(judges.labels)

    prepared = profile.prepare(judges.vectors)
    jobs: dict[tuple[str, str], Callable[[], Any]] = {}
    no_curves = None
    try:
        jobs |= _curve_jobs(people, fitting, headline, seed)
    except InputError as error:
        no_curves = f"The erasers could not be compared. {error}"
    for name in judges.labels:
        common = judges, [name], list(CLASSIFIERS), seed
        if erased:
            jobs["erased", name] = partial(attack, prepared, *common, profile.prepare)
        jobs["raw", name] = partial(attack, judges.vectors, *common)
    finished = track(map_tasks(operator.call, jobs.values(), scheduler), "Attacking attributes", len(jobs))
    done = dict(zip(jobs, finished, strict=True))

    raw = {name: done["raw", name][name] for name in judges.labels}
    left = {name: done["erased", name][name] for name in judges.labels} if erased else raw
    rows = {name: _row(judges, name, raw[name], left[name], erased=name in erased) for name in judges.labels}
    pairs = _pairs(people, seed)
    columns = ("chance", "unprotected", "stolen_key")
    section = {
        "measured": True,
        "attributes": rows,
        "mean": {column: float(np.mean([rows[name][column] for name in headline])) for column in columns},
        "mean_of": headline,
        "skipped": skipped,
        "point": _point(profile.prepare(pairs.vectors), pairs, {name: left[name] for name in headline}),
        "unprotected_point": _point(pairs.vectors, pairs, {name: raw[name] for name in headline}),
        "curves": {method: points for (kind, method), points in done.items() if kind == "curve" and points},
        "no_curves": no_curves,
    }
    return section | {"summary": summarise(section)}


def attribute_accuracy(
    vectors: Array, people: Embeddings, *, attackers: Sequence[str] = tuple(CLASSIFIERS), seed: int = 0
) -> dict[str, dict[str, Any]]:
    """Attribute -> the best balanced accuracy on `vectors`, such as stored templates, a row for each of `people`'s."""
    judges, _ = pick_judges(np.asarray(vectors, np.float32), people, list(people.attributes), seed)
    return attack(judges.vectors, judges, list(judges.labels), attackers, seed) if judges.labels else {}


def _curve_jobs(
    people: Embeddings, fitting: Embeddings | None, names: list[str], seed: int
) -> dict[tuple[str, str], Callable[[], Any]]:
    if fitting is None:
        fitting, people = people.split(seed=seed)
    (judges, _), pairs = pick_judges(unit(people.vectors), people, names, seed, always=names), _pairs(people, seed)
    if pairs.repeated_people < MIN_REPEATED_PEOPLE or len(judges.labels) < len(names):
        raise CalibrationError("Too few people have labels and two or more samples.")
    rows = max(_MAX_FITTING_ROWS, 8 * people.dimension)
    teachers = gather(fitting, names, seed=seed).at_most(rows, rows_each=4, seed=seed)
    return {("curve", method): partial(curve, method, teachers, judges, pairs, seed) for method in ERASERS}


def _pairs(people: Embeddings, seed: int) -> LabelledFaces:
    return for_matching(LabelledFaces(unit(people.vectors), people.person_codes(), {}), seed)


def _row(
    judges: LabelledFaces, name: str, raw: dict[str, Any], left: dict[str, Any], *, erased: bool
) -> dict[str, Any]:
    labels = judges.labels[name]
    return {
        "erased": erased,
        "classes": list(labels.classes),
        "people": len(np.unique(judges.persons[labels.known])),
        "chance": left["chance"],
        "unprotected": raw["accuracy"],
        "unprotected_interval": raw["interval"],
        "stolen_key": left["accuracy"],
        "interval": left["interval"],
        "attacker": left["attacker"],
        "attackers": left["attackers"],
    }


def _point(vectors: Array, pairs: LabelledFaces, results: dict[str, dict[str, Any]]) -> dict[str, float] | None:
    if not pairs.repeated_people:
        return None
    return {"eer": pair_scores(vectors, pairs.persons, quick=True).eer(), "leakage": quick_leakage(results)}
