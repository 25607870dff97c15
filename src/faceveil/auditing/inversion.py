"""Rebuilding faces, filed by what the attacker holds: nothing, scores, templates, or templates and their keys."""

from collections import defaultdict
from itertools import accumulate

import numpy as np

from faceveil.auditing.attacks.csa import csa
from faceveil.auditing.attacks.master_face import master_face
from faceveil.auditing.attacks.no_key import Rebuilders
from faceveil.auditing.attacks.scores import SCORE_COUNTS, rebuild_from_scores
from faceveil.auditing.attacks.search import directions
from faceveil.auditing.attacks.with_key import StolenKey, combine, study_key
from faceveil.auditing.cohort import Cohort
from faceveil.auditing.estimates import Section, rate
from faceveil.auditing.judge import Judge, strongest
from faceveil.auditing.paper_solver import solver_figures
from faceveil.auditing.pipelines import Pipeline
from faceveil.embeddings import Array

MAX_TARGETS = 1000
TEMPLATE_COUNTS = list(range(1, 11))

# The searches call `protect` a hundred times a target, and the multiplicity attacks take ten templates of each.
_COSTLY_TARGETS = 200
_PROBE_SETS = 4


def inversion_figures(pipeline: Pipeline, threshold: float, cohort: Cohort, keyless: Rebuilders, seed: int) -> Section:
    rng = np.random.default_rng([seed, 5])
    judge = Judge.of(cohort, MAX_TARGETS, rng)
    few = Judge(judge.targets[:_COSTLY_TARGETS], cohort)
    keys = [study_key(pipeline.under_new_key(rng), cohort.prior) for _ in TEMPLATE_COUNTS]

    templates = pipeline.protect_afresh(judge.targets, rng)
    no_key = {name: judge.mark(rebuild(templates)) for name, rebuild in keyless.items()}
    stolen_key = _with_key(keys, threshold, few, rng)
    multiplicity = _multiplicity(pipeline, keys, keyless, few, rng)
    if pipeline.polynomial:
        solved = solver_figures(pipeline, pipeline.polynomial, few, TEMPLATE_COUNTS, rng)
        stolen_key["paper_solver"], multiplicity["paper_solver"] = solved[0], [marks["success"] for marks in solved]
    return {
        "fmr": cohort.fmr,
        "threshold": cohort.thresholds[cohort.fmr],
        "targets": len(judge.targets),
        "targets_with_key": len(few.targets),
        "no_template": _no_template(pipeline, threshold, judge, no_key, rng),
        "no_key": strongest(no_key),
        "stolen_key": strongest(stolen_key),
        "scores": _from_scores(pipeline, judge, rng),
        "multiplicity": multiplicity,
    }


def _no_template(
    pipeline: Pipeline, threshold: float, judge: Judge, no_key: dict[str, Section], rng: np.random.Generator
) -> Section:
    """The best that can be done without the target's template: the mean face, or an attack on someone else's."""
    attacks = {"mean_face": judge.mean_face()}
    for name, marks in no_key.items():
        attacks[f"{name}_control"] = {"success": marks["control"], "success_interval": marks["control_interval"]}

    guess, passes = master_face(pipeline.under_new_key(rng), threshold, judge.cohort.prior), []
    for faces in np.array_split(judge.targets, len(TEMPLATE_COUNTS)):
        templates = directions(pipeline.under_new_key(rng)(np.concatenate([guess, faces])))
        passes.append(templates[1:] @ templates[0] >= threshold)
    return strongest(attacks) | rate("passes_protected", np.concatenate(passes), np.arange(len(judge.targets)))


def _with_key(keys: list[StolenKey], threshold: float, judge: Judge, rng: np.random.Generator) -> dict[str, Section]:
    rebuilt, passes = defaultdict(list), defaultdict(list)
    for key, faces in zip(keys, np.array_split(judge.targets, len(keys)), strict=True):
        templates = key.protect(faces)
        for name, guesses in {
            "learned_inverter": key.learned(templates),
            "cosine_solver": key.solved(templates, rng),
            "csa": csa(key.protect, templates, key.prior.mean, seed=int(rng.integers(2**31))),
        }.items():
            rebuilt[name].append(guesses)
            passes[name].append(np.vecdot(directions(key.protect(guesses)), directions(templates)) >= threshold)
    return {
        name: judge.mark(np.concatenate(parts)) | {"passes_protected": float(np.concatenate(passes[name]).mean())}
        for name, parts in rebuilt.items()
    }


def _multiplicity(
    pipeline: Pipeline, keys: list[StolenKey], keyless: Rebuilders, judge: Judge, rng: np.random.Generator
) -> Section:
    """Success given 1 to 10 templates of one vector, each under another key."""

    def best(*attacks: list[Array]) -> list[float]:
        curves = [[judge.success(directions(faces))["success"] for faces in attack] for attack in attacks]
        return np.max(curves, axis=0).tolist()

    known = [key.protect(judge.targets) for key in keys]
    unknown = [pipeline.protect_afresh(judge.targets, rng) for _ in keys]
    averaged = list(accumulate(key.learned(templates) for key, templates in zip(keys, known, strict=True)))
    return {
        "templates": TEMPLATE_COUNTS,
        "stolen_key": best(list(combine(keys, known)), averaged),
        "no_key": best(*(list(accumulate(map(rebuild, unknown))) for rebuild in keyless.values())),
        "no_template": judge.mean_face()["success"],
    }


def _from_scores(pipeline: Pipeline, judge: Judge, rng: np.random.Generator) -> Section:
    def protect_together(vectors: Array) -> Array:
        return pipeline.under_new_key(rng)(vectors)

    parts = np.array_split(judge.targets, _PROBE_SETS)
    rebuilt = np.concatenate(
        [rebuild_from_scores(protect_together, judge.cohort.prior, part, rng) for part in parts], 1
    )
    curve = [{"scores": count, **judge.success(faces)} for count, faces in zip(SCORE_COUNTS, rebuilt, strict=True)]
    needed = next((point["scores"] for point in curve if point["success"] >= 0.5), None)
    return {**max(curve, key=lambda point: point["success"]), "scores_for_half": needed, "curve": curve}
