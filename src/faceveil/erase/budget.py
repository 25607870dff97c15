"""How far to erase: as far as a rise in EER allows, measured on people whom the fit has not seen."""

from bisect import bisect_right
from collections.abc import Callable

from faceveil.embeddings import Array, unit
from faceveil.erase.base import Eraser
from faceveil.erase.faces import LabelledFaces

FOLDS = 4

_MAX_HELD_OUT_ROWS = 5000
_MAX_ROWS_EACH = 10


def erased_eer(erased: Array, persons: Array) -> float:
    """The EER of erased vectors, with their mean or without it, whichever is lower: a profile chooses likewise."""
    rows = unit(erased)
    return min(_eer(rows, persons), _eer(unit(rows - rows.mean(axis=0)), persons))


def for_matching(faces: LabelledFaces, seed: int) -> LabelledFaces:
    """The sample on which an EER is measured."""
    return faces.at_most(_MAX_HELD_OUT_ROWS, rows_each=_MAX_ROWS_EACH, seed=seed)


def eer_rise(held_out: LabelledFaces, seed: int) -> Callable[[Eraser], float]:
    """A function that gives what an eraser adds to these people's EER."""
    judges = for_matching(held_out, seed)
    unprotected = _eer(judges.vectors, judges.persons)
    return lambda eraser: erased_eer(eraser.apply(judges.vectors), judges.persons) - unprotected


def furthest_within(budget: float, cost: Callable[[int], float], steps: range) -> int:
    """The last of `steps` that costs no more than `budget`, by bisection; the first if none does."""
    return steps[max(bisect_right(steps, budget, key=cost) - 1, 0)]


def _eer(rows: Array, persons: Array) -> float:
    from faceveil.metrics.pairs import pair_scores  # here, so that applying an eraser does not load it

    return pair_scores(rows, persons, quick=True).eer()
