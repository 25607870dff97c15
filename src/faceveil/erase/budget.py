"""How far to erase: as far as a rise in EER allows, measured on people whom the fit has not seen."""

from bisect import bisect_right
from collections.abc import Callable

import numpy as np

from faceveil.embeddings import Array, unit
from faceveil.erase.base import Eraser
from faceveil.erase.faces import LabelledFaces
from faceveil.metrics import eer

FOLDS = 4

_MAX_HELD_OUT_ROWS = 5000
_MAX_ROWS_EACH = 10
_BLOCK_ROWS = 256


def sampled_eer(rows: Array, persons: Array) -> float:
    """The EER of unit rows, on all genuine pairs and a fixed sample of the others: a search needs dozens of these."""
    order = np.argsort(persons, kind="stable")
    genuine = []
    for gap in range(1, np.bincount(persons).max()):
        first = np.flatnonzero(persons[order[gap:]] == persons[order[:-gap]])
        genuine.append(np.vecdot(rows[order[first]], rows[order[first + gap]]))
    impostor = []
    for block in np.array_split(np.random.default_rng(0).permutation(len(rows)), -(-len(rows) // _BLOCK_ROWS)):
        impostor.append((rows[block] @ rows[block].T)[persons[block, None] < persons[block]])
    return eer(genuine=np.concatenate(genuine), impostor=np.concatenate(impostor))


def erased_eer(erased: Array, persons: Array) -> float:
    """The EER of erased vectors, with their mean or without it, whichever is lower: a profile chooses likewise."""
    rows = unit(erased)
    return min(sampled_eer(rows, persons), sampled_eer(unit(rows - rows.mean(axis=0)), persons))


def for_matching(faces: LabelledFaces, seed: int) -> LabelledFaces:
    """The sample on which an EER is measured."""
    return faces.at_most(_MAX_HELD_OUT_ROWS, rows_each=_MAX_ROWS_EACH, seed=seed)


def eer_rise(held_out: LabelledFaces, seed: int) -> Callable[[Eraser], float]:
    """A function that gives what an eraser adds to these people's EER."""
    judges = for_matching(held_out, seed)
    unprotected = sampled_eer(judges.vectors, judges.persons)
    return lambda eraser: erased_eer(eraser.apply(judges.vectors), judges.persons) - unprotected


def furthest_within(budget: float, cost: Callable[[int], float], steps: range) -> int:
    """The last of `steps` that costs no more than `budget`, by bisection; the first if none does."""
    return steps[max(bisect_right(steps, budget, key=cost) - 1, 0)]
