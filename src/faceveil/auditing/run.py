"""The audit from start to end."""

import operator
from collections.abc import Sequence
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from faceveil import __version__
from faceveil.auditing import measures
from faceveil.auditing.attributes import leakage_of_own_scheme
from faceveil.auditing.cohort import Cohort, Sample, checked_people, split_cohort
from faceveil.auditing.contenders import built_in, held_out_profile
from faceveil.auditing.estimates import Section
from faceveil.auditing.leakage import measure_leakage
from faceveil.auditing.measures import Findings, Job
from faceveil.auditing.notes import data_notes
from faceveil.auditing.pipelines import OwnScheme, Pipeline, own, stored, unprotected
from faceveil.auditing.report import Report
from faceveil.auditing.verdicts import verdicts
from faceveil.embeddings import Embeddings
from faceveil.parallel import Scheduler, map_threads
from faceveil.profile import Profile
from faceveil.progress import track


def audit(
    profile: Profile | OwnScheme | None,
    people: Embeddings,
    *,
    compare: bool | Sequence[Profile | OwnScheme] = False,
    seed: int = 0,
    scheduler: Scheduler = None,
) -> Report:
    """What protection costs on these people, and what an attacker gets.

    profile: a fitted profile, any object with `protect(vectors, key)`, or None to fit a default profile.
    compare: True to put the built-in schemes beside it, or a list of further profiles and schemes to do so with.
    scheduler: a Dask cluster for the attribute classifiers.
    """
    whole = checked_people(people, seed)
    others = [] if isinstance(compare, bool) else list(compare) if isinstance(compare, Sequence) else [compare]
    for candidate in (profile, *others):
        if isinstance(candidate, Profile):
            candidate.checked(people)

    # One BLAS thread: the jobs fill the cores, and sums come out the same on any number of them.
    with threadpool_limits(1):
        cohort = split_cohort(whole, seed)
        main, measured, origin, notes = _contender(profile, people, cohort, seed)
        pipelines = [main]
        if compare:
            known, skipped = built_in(measured, cohort, seed)
            extra = [_contender(other, people, cohort, seed) for other in others]
            pipelines += [*known, *(pipeline for pipeline, *_ in extra)]
            notes += [*skipped, *(f"{pipeline.name}: {note}" for pipeline, _, _, found in extra for note in found)]
        # Where nothing was fitted on either half, both can be judged.
        everyone = origin in ("given", "in-sample") and not compare
        judged = Sample.of(whole) if everyone else cohort.evaluation

        shared: list[Job] = [partial(measures.same_key, "unprotected", unprotected(), judged, seed)]
        if origin == "refitted" and isinstance(profile, Profile):
            shared.append(partial(measures.as_deployed, stored(profile), profile.threshold, judged, seed))
        findings = _measure(main, cohort, judged, seed, shared)
        comparison = [_section(other, _measure(other, cohort, judged, seed, [])) for other in pipelines[1:]]

        if measured is None:
            leakage = leakage_of_own_scheme(main, judged, seed)
        else:
            fitting = None if everyone else cohort.development.people
            leakage = measure_leakage(measured, judged.people, fitting=fitting, seed=seed, scheduler=scheduler)

    results = {
        "version": __version__,
        "seed": seed,
        "data": _data(people, cohort, judged),
        "profile": {
            "id": profile.id if isinstance(profile, Profile) else None,
            "origin": origin,
            "held_out": origin != "in-sample",
            "fmr": measured.fmr if measured else cohort.fmr,
        },
        **_section(main, findings),
        "leakage": leakage,
        "comparison": comparison,
    }
    results["notes"] = notes + data_notes(people, results)
    return Report(results | {"verdicts": verdicts(results)}, findings.scores)


def _contender(
    candidate: Profile | OwnScheme | None, people: Embeddings, cohort: Cohort, seed: int
) -> tuple[Pipeline, Profile | None, str, list[str]]:
    """The pipeline to measure, its profile if it has one, where that came from, and notes for the reader."""
    if candidate is None or isinstance(candidate, Profile):
        audited = held_out_profile(candidate, people, cohort, seed)
        return stored(audited.profile), audited.profile, audited.origin, [audited.note] if audited.note else []
    return own(candidate, cohort.development.vectors[:8]), None, "own", []


def _measure(pipeline: Pipeline, cohort: Cohort, judged: Sample, seed: int, shared: list[Job]) -> Findings:
    jobs = [*measures.jobs(pipeline, cohort, judged, seed), *shared]
    # A researcher's object need not be safe to call from two threads.
    finished = map(operator.call, jobs) if pipeline.kind == "own" else map_threads(operator.call, jobs)
    findings = Findings()
    for part in track(finished, f"Auditing {pipeline.name}", len(jobs)):
        findings.update(part)
    return findings


def _section(pipeline: Pipeline, findings: Findings) -> Section:
    figures = {"accuracy": findings.accuracy, "identification": findings.identification, **findings.sections}
    return {"name": pipeline.name, "kind": pipeline.kind, **figures}


def _data(people: Embeddings, cohort: Cohort, judged: Sample) -> Section:
    sizes = np.bincount(people.person_codes())
    return {
        "rows": len(people),
        "people": len(sizes),
        "repeated_people": int(np.count_nonzero(sizes > 1)),
        "dimension": people.dimension,
        "judged_people": judged.count,
        "background_people": cohort.development.count,
    }
