"""The paper's section 4 for one overlap at a time. Overlap None is the unprotected baseline."""

from functools import partial

import numpy as np

from faceveil.auditing.attacks.linkers import pair_products
from faceveil.auditing.attacks.no_key import fit_rebuilders
from faceveil.auditing.attacks.search import Map, directions
from faceveil.auditing.attacks.with_key import study_key
from faceveil.auditing.measures.accuracy import measure_accuracy
from faceveil.auditing.measures.cohort import TRIALS, Cohort, Sample, split_cohort
from faceveil.auditing.measures.inversion import Judge, run_paper_solver, strongest
from faceveil.auditing.measures.linking import EVEN_BINS, enrol_repeatedly, shuffled_linkability, strict_templates
from faceveil.auditing.measures.pipelines import Pipeline, published_polyprotect, unprotected
from faceveil.auditing.measures.records import as_json
from faceveil.embeddings import Embeddings
from faceveil.metrics.linkability import dsys, score_linkability
from faceveil.reproduce.output import Json

_TARGETS = 380  # as many as the paper inverts
_COPIES = 10
_TEMPLATES_A_TRIAL = 600  # the paper's sets hold about 60 people


def experiment(people: Embeddings, seed: int, task: tuple[str, int | None]) -> Json:
    name, overlap = task
    pipeline = unprotected() if overlap is None else published_polyprotect(overlap)
    return as_json(EXPERIMENTS[name](pipeline, split_cohort(people, seed), seed))


def _accuracy(pipeline: Pipeline, cohort: Cohort, seed: int) -> Json:
    scenarios = {"own_key": True, "stolen_key": False} if pipeline.polynomial else {"own_key": False}
    return {
        scenario: measure_accuracy(pipeline, cohort.evaluation, seed, own_keys=own_keys)
        for scenario, own_keys in scenarios.items()
    }


def _inversion(pipeline: Pipeline, cohort: Cohort, seed: int) -> Json:
    rng = np.random.default_rng([seed, 10])
    judge = Judge.of(cohort, _TARGETS, rng)
    if pipeline.polynomial is None:
        return {"mean_face": judge.mean_face(), "fmr": cohort.fmr}

    learned = []
    for faces in np.array_split(judge.targets, TRIALS):
        key = study_key(pipeline.under_new_key(rng), cohort.prior)
        learned.append(key.learned(key.protect(faces)))
    keyless = fit_rebuilders(partial(pipeline.protect_afresh, rng=rng), pipeline.prepare, cohort.prior)
    templates = pipeline.protect_afresh(judge.targets, rng)
    return {
        "paper_solver": run_paper_solver(pipeline, pipeline.polynomial, judge, rng),
        "learned_inverter": judge.mark(np.concatenate(learned)),
        "no_key": strongest({name: judge.mark(rebuild(templates)) for name, rebuild in keyless.items()}),
    }


def _linkability(pipeline: Pipeline, cohort: Cohort, seed: int) -> Json:
    """Naive parameters on the development people; then strict ones, for the range found there, on the others."""
    rng = np.random.default_rng([seed, 11])
    keyless = fit_rebuilders(partial(pipeline.protect_afresh, rng=rng), pipeline.prepare, cohort.prior)

    def measure(sample: Sample, protect: Map) -> Json:
        matcher, rebuilt = [], []
        for _ in range(TRIALS):
            enrolled = enrol_repeatedly(sample, _COPIES, rng, _TEMPLATES_A_TRIAL)
            templates = protect(enrolled.vectors)
            faces = keyless["slot_guessing"](templates)
            matcher.append(pair_products(directions(templates), enrolled.pairs))
            rebuilt.append(pair_products(directions(faces - cohort.prior.mean), enrolled.pairs))
        scores, by_faces = np.hstack(matcher), np.hstack(rebuilt)
        measured = score_linkability(mated=scores[0], non_mated=scores[1:], bins=EVEN_BINS)
        return {
            "dsys": dsys(mated=scores[0], non_mated=scores[1:]),
            "floor": float(np.mean([shuffled.dsys for shuffled in shuffled_linkability(scores)])),
            "slot_guessing_dsys": dsys(mated=by_faces[0], non_mated=by_faces[1:]),
            "range": measured.unlinkable_range(),
            "curve": measured,
        }

    naive = measure(cohort.development, lambda vectors: pipeline.protect_afresh(np.concatenate(vectors), rng))
    if pipeline.polynomial is None:
        return {"naive": naive}
    choose = partial(strict_templates, score_range=naive["range"], overlap=pipeline.polynomial.overlap, rng=rng)
    return {"naive": naive, "strict": measure(cohort.evaluation, choose)}


EXPERIMENTS = {"inversion": _inversion, "linkability": _linkability, "accuracy": _accuracy}
