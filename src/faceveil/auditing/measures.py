"""Everything that is measured of one pipeline, as jobs that can run side by side."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from faceveil.auditing import attributes
from faceveil.auditing.accuracy import accuracy_figures, tally_scores
from faceveil.auditing.attacks.no_key import fit_rebuilders
from faceveil.auditing.cohort import Cohort, Sample, same_key_tally
from faceveil.auditing.errors_at_threshold import ErrorCounts, group_labels
from faceveil.auditing.estimates import Section
from faceveil.auditing.identification import identification_figures
from faceveil.auditing.inversion import inversion_figures
from faceveil.auditing.linking import linkability_figures
from faceveil.auditing.pipelines import Pipeline
from faceveil.embeddings import Array

Scores = dict[str, tuple[Array, Array]]  # scenario -> a sample of genuine and of impostor scores


@dataclass
class Findings:
    """A part of one pipeline's results."""

    sections: Section = field(default_factory=dict)
    accuracy: Section = field(default_factory=dict)
    identification: Section = field(default_factory=dict)
    scores: Scores = field(default_factory=dict)

    def update(self, other: "Findings") -> None:
        for name, part in vars(other).items():
            getattr(self, name).update(part)


Job = Callable[[], Findings]


def jobs(pipeline: Pipeline, cohort: Cohort, judged: Sample, seed: int) -> list[Job]:
    """`judged` are the people for accuracy; the attacks' targets are always the cohort's evaluation half."""
    rng = np.random.default_rng([seed, 9])
    threshold = pipeline.threshold
    if threshold is None:
        threshold = same_key_tally(pipeline, cohort.development, rng).curve().threshold_at(cohort.fmr)
    keyless = fit_rebuilders(partial(pipeline.protect_afresh, rng=rng), pipeline.prepare, cohort.prior)
    return [
        lambda: Findings({"inversion": inversion_figures(pipeline, threshold, cohort, keyless, seed)}),
        lambda: Findings({"attributes_without_key": attributes.without_key(pipeline, cohort, keyless, seed)}),
        lambda: Findings({"linkability": linkability_figures(pipeline, cohort, keyless, seed)}),
        partial(_own_key, pipeline, judged, seed),
        partial(same_key, "stolen_key", pipeline, judged, seed, threshold),
    ]


def same_key(scenario: str, pipeline: Pipeline, judged: Sample, seed: int, threshold: float | None = None) -> Findings:
    """Accuracy and identification with both sides under one key; given a threshold, also who bears its errors."""
    errors = None if threshold is None else ErrorCounts(judged, threshold, group_labels(judged))
    tally = tally_scores(pipeline, judged, seed, watch=errors.add if errors else None)
    return Findings(
        {"at_threshold": errors.overall(), "groups": errors.groups()} if errors else {},
        {scenario: accuracy_figures(tally)},
        {scenario: identification_figures(pipeline, judged, seed)},
        {scenario: tally.sample()},
    )


def as_deployed(pipeline: Pipeline, threshold: float, judged: Sample, seed: int) -> Findings:
    """The errors of the user's own profile at its own threshold, which refitting would hide if it is badly set."""
    errors = ErrorCounts(judged, threshold, {})
    tally_scores(pipeline, judged, seed, watch=errors.add)
    return Findings({"as_deployed": errors.overall()})


def _own_key(pipeline: Pipeline, judged: Sample, seed: int) -> Findings:
    tally = tally_scores(pipeline, judged, seed, own_keys=True)
    return Findings(accuracy={"own_key": accuracy_figures(tally)}, scores={"own_key": tally.sample()})
