"""Attribute classifiers on a pipeline's templates."""

import numpy as np

from faceveil.auditing.attacks.no_key import Rebuilders, attribute_view
from faceveil.auditing.attacks.search import directions
from faceveil.auditing.cohort import Cohort, Sample
from faceveil.auditing.estimates import Section
from faceveil.auditing.leakage import attribute_accuracy
from faceveil.auditing.pipelines import Pipeline

_MAX_ROWS = 3000
_ATTACKERS = ("linear", "kernel", "mlp, whitened")


def without_key(pipeline: Pipeline, cohort: Cohort, keyless: Rebuilders, seed: int) -> Section:
    """Attribute -> the best classifier's balanced accuracy on templates that each have a key of their own."""
    rng = np.random.default_rng([seed, 7])
    sample = cohort.evaluation
    if not sample.people.attributes:
        return {}
    rows = np.unique(sample.pick(rng.permutation(sample.count)[:_MAX_ROWS], 2 if sample.count < _MAX_ROWS else 1, rng))
    view = attribute_view(pipeline.protect_afresh(sample.vectors[rows], rng), keyless, cohort.prior)
    return attribute_accuracy(view, sample.people.take(rows), attackers=_ATTACKERS, seed=seed)


def leakage_of_own_scheme(pipeline: Pipeline, sample: Sample, seed: int) -> Section:
    """The leakage section for a scheme that is no profile: templates under one known key, beside raw vectors."""
    templates = directions(pipeline.under_new_key(np.random.default_rng([seed, 8]))(sample.vectors))
    raw, left = (attribute_accuracy(rows, sample.people, seed=seed) for rows in (sample.vectors, templates))
    if not raw:
        return {"measured": False, "summary": "Leakage was not measured. The data has no usable attribute column."}
    rows = {
        name: left[name] | {"unprotected": raw[name]["accuracy"], "stolen_key": left[name]["accuracy"]} for name in raw
    }
    columns = ("chance", "unprotected", "stolen_key")
    mean = {column: float(np.mean([row[column] for row in rows.values()])) for column in columns}
    summary = (
        "With a template and its key, attributes are guessed right {stolen_key:.0%} of the time (chance: {chance:.0%})."
    )
    return {"measured": True, "attributes": rows, "mean": mean, "summary": summary.format(**mean)}
