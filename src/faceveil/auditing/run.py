"""The audit from start to end."""

import operator
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from faceveil import __version__
from faceveil._runtime.parallel import Scheduler, map_threads
from faceveil._runtime.progress import track
from faceveil.auditing import measures
from faceveil.auditing.attributes import leakage_of_own_scheme
from faceveil.auditing.cohort import Cohort, Sample, checked_people, split_cohort
from faceveil.auditing.contenders import built_in, contender
from faceveil.auditing.estimates import Section
from faceveil.auditing.leakage import measure_leakage
from faceveil.auditing.measures import Findings, Job
from faceveil.auditing.notes import data_notes
from faceveil.auditing.pipelines import OwnScheme, Pipeline, stored, unprotected
from faceveil.auditing.report import Report
from faceveil.auditing.verdicts import verdicts
from faceveil.embeddings import Embeddings
from faceveil.profile import Profile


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

    cohort = split_cohort(whole, seed)
    main = contender(profile, people, cohort, seed)
    rivals, skipped = built_in(main.profile, cohort, seed) if compare else ([], [])
    notes = [*main.notes, *skipped]
    for number, other in enumerate(others, 1):
        rival = contender(other, people, cohort, seed)
        taken = rival.pipeline.name in [pipeline.name for pipeline in (main.pipeline, *rivals)]
        rivals.append(
            replace(rival.pipeline, name=f"{rival.pipeline.name} (yours, {number})") if taken else rival.pipeline
        )
        notes += [f"{rivals[-1].name}: {note}" for note in rival.notes]
    # Where nothing was fitted on either half, both can be judged.
    everyone = main.origin in ("given", "in-sample") and not compare
    judged = Sample.of(whole) if everyone else cohort.evaluation

    shared: list[Job] = [partial(measures.same_key, "unprotected", unprotected(), judged, seed)]
    if main.origin == "refitted" and isinstance(profile, Profile):
        shared.append(partial(measures.as_deployed, stored(profile), profile.threshold, judged, seed))
    findings = _measure(main.pipeline, cohort, judged, seed, shared)
    comparison = [_section(rival, _measure(rival, cohort, judged, seed, [])) for rival in rivals]
    if main.profile is None:
        leakage = leakage_of_own_scheme(main.pipeline, judged, seed)
    else:
        fitting = None if everyone else cohort.development.people
        leakage = measure_leakage(main.profile, judged.people, fitting=fitting, seed=seed, scheduler=scheduler)

    results = {
        "version": __version__,
        "seed": seed,
        "data": _data(people, cohort, judged),
        "profile": {
            "id": profile.id if isinstance(profile, Profile) else None,
            "origin": main.origin,
            "mean_removed": main.profile is not None and main.profile.mean is not None,
            "held_out": main.origin != "in-sample",
            "fmr": main.profile.fmr if main.profile else cohort.fmr,
        },
        **_section(main.pipeline, findings),
        "leakage": leakage,
        "comparison": comparison,
    }
    results["notes"] = notes + data_notes(people, results)
    return Report(results | {"verdicts": verdicts(results)}, findings.scores)


def _measure(pipeline: Pipeline, cohort: Cohort, judged: Sample, seed: int, shared: list[Job]) -> Findings:
    jobs = [*measures.jobs(pipeline, cohort, judged, seed), *shared]
    # A researcher's object need not be safe to call from two threads. Otherwise the jobs fill the cores, not BLAS.
    alone, findings = pipeline.kind == "own", Findings()
    with threadpool_limits(None if alone else 1), warnings.catch_warnings():
        # The classifiers stop early on purpose. A filter that one thread sets, another may undo.
        warnings.simplefilter("ignore", ConvergenceWarning)
        finished = map(operator.call, jobs) if alone else map_threads(operator.call, jobs)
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
