"""Every attacker against one set of vectors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from faceveil.auditing.leakage.classifiers import CLASSIFIERS
from faceveil.auditing.leakage.inverting import Inverter
from faceveil.auditing.leakage.trial import trial
from faceveil.auditing.leakage.views import views
from faceveil.embeddings import Array
from faceveil.erase.faces import LabelledFaces

INVERTING = "inverting"
# The two that are quick enough for a whole curve.
QUICK_ATTACKERS = ("linear, whitened", "kernel, whitened")


def attack(
    vectors: Array,
    cohort: LabelledFaces,
    attributes: Sequence[str],
    attackers: Sequence[str],
    seed: int,
    erase: Callable[[Array], Array] | None = None,
) -> dict[str, dict[str, Any]]:
    """Attribute -> `Trial.summary`, for `vectors` with a row for each of the cohort's.

    attackers: classifiers, each either with every view ("mlp") or with one ("mlp, raw").
    erase: the public map from the cohort's own vectors to `vectors`, which adds the inverting attacker.
    """
    inputs = views(vectors)
    pairs = {
        f"{name}, {view}": (classifier, rows)
        for name, classifier in CLASSIFIERS.items()
        for view, rows in inputs.items()
        if {name, f"{name}, {view}"} & set(attackers) and (view != "fully whitened" or name == "linear")
    }
    if "trees, raw" in pairs:
        pairs["trees, raw"] = CLASSIFIERS["trees"], vectors  # trees split along the vectors' own axes
    inverter = None if erase is None else Inverter(cohort.vectors, erase)
    results = {}
    for attribute in attributes:
        run = trial(cohort, attribute, seed)
        guesses = {name: run.guesses(classifier, rows) for name, (classifier, rows) in pairs.items()}
        if inverter is not None:
            faces, erased = inverter.faces(cohort.vectors), inverter.erased(cohort.vectors)
            guesses[INVERTING] = run.guesses(inverter.evidence, faces, erased)
        results[attribute] = run.summary(guesses)
    return results


def quick_leakage(results: dict[str, dict[str, Any]]) -> float:
    """The mean, over the attributes, of the better of the two quick attackers."""
    return float(np.mean([max(each["attackers"][name] for name in QUICK_ATTACKERS) for each in results.values()]))
