"""How far to erase: as far as a rise in EER allows, measured on people whom the fit has not seen."""

import numbers
from bisect import bisect_right
from collections.abc import Callable

from faceveil.embeddings import Array, unit
from faceveil.erase import Eraser
from faceveil.errors import InputError
from faceveil.fitting.erasers.cohort import Cohort
from faceveil.metrics.pairs import pair_scores

EER_BUDGET = 0.015
FOLDS = 4

_MAX_HELD_OUT_ROWS = 3000


def checked_budget(budget: float | None) -> float:
    if budget is None:
        return EER_BUDGET
    if not isinstance(budget, numbers.Real) or not 0 <= budget < 0.5:
        raise InputError(f"The EER budget is a fraction from 0 to under 0.5, such as {EER_BUDGET}; found {budget!r}.")
    return float(budget)


def erased_eer(erased: Array, persons: Array) -> float:
    """The EER of erased vectors, with their mean or without it, whichever is lower: a profile chooses likewise."""
    rows = unit(erased)
    return min(pair_scores(rows, persons).eer(), pair_scores(unit(rows - rows.mean(axis=0)), persons).eer())


def eer_rise(held_out: Cohort, seed: int) -> Callable[[Eraser], float]:
    """A function that gives what an eraser adds to these people's EER."""
    judges = held_out.at_most(_MAX_HELD_OUT_ROWS, rows_each=10, seed=seed)
    unprotected = pair_scores(judges.vectors, judges.persons).eer()
    return lambda eraser: erased_eer(eraser.apply(judges.vectors), judges.persons) - unprotected


def furthest_within(budget: float, cost: Callable[[int], float], steps: range) -> int:
    """The last of `steps` that costs no more than `budget`, by bisection; the first if none does."""
    return steps[max(bisect_right(steps, budget, key=cost) - 1, 0)]
