"""Bounded samples of people, and people dealt into blocks. Equal `codes` mean one person."""

from collections.abc import Iterator

import numpy as np

from faceveil.embeddings import Array
from faceveil.errors import InputError

BLOCK_ROWS = 600

_SECOND_SAMPLES = 50  # a spread sample gives one row in so many to second samples, for the true match rate


def sample_people(
    codes: Array,
    max_rows: int,
    *,
    seed: int = 0,
    rows_each: int = 200,
    shuffle: bool = False,
    labelled: Array | None = None,
    spread: bool = False,
) -> Array:
    """At most `max_rows` row indices. People queue in random order, and each brings up to `rows_each` rows.

    shuffle: a person's rows are drawn at random, and not from the top.
    labelled: (n,) which rows have a label. Whole people are then taken in turn from those with labels and from
        those with several rows.
    spread: as many people as possible, since people, not samples, pin a false match rate. Otherwise each person's
        rows stay together.
    """
    if not len(codes):
        raise InputError("There are no vectors to compare. Give a table with at least two rows.")
    rng = np.random.default_rng(seed)
    _, codes, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    rows = rng.permutation(len(codes)) if shuffle else np.arange(len(codes))
    if labelled is None:
        places = rng.permutation(len(sizes))[codes]
    else:
        places = _queue_by_kind(np.bincount(codes, labelled) > 0, np.minimum(sizes, rows_each) > 1, rng)[codes]

    rows = rows[np.argsort(places[rows], kind="stable")]
    number = np.arange(len(rows)) - np.searchsorted(places[rows], places[rows])  # 0 for a person's first row
    rows, number = rows[number < rows_each], number[number < rows_each]
    if spread:
        number[(number == 1) & (np.cumsum(number == 1) <= max_rows // _SECOND_SAMPLES)] = 0
        rows = rows[np.argsort(number, kind="stable")]
    elif labelled is not None and len(rows) > max_rows:
        max_rows -= number[max_rows]  # the person who does not fit stays out
    return rows[:max_rows]


def blocks(codes: Array, rng: np.random.Generator, trials: int = 1) -> Iterator[Array]:
    """For each trial, all rows dealt into blocks of whole people, whose `codes` count from 0.

    Comparing only within blocks meets every genuine pair and a fair sample of impostor pairs, in linear time.
    """
    count = -(-len(codes) // BLOCK_ROWS)
    for _ in range(trials):
        places = rng.permutation(int(codes.max()) + 1)[codes]
        order = np.argsort(places, kind="stable")
        cuts = np.searchsorted(places[order], places[order[np.arange(1, count) * len(codes) // count]])
        yield from np.split(order, cuts)


def _queue_by_kind(labelled: Array, repeated: Array, rng: np.random.Generator) -> Array:
    """Each person's place. A small kind is taken whole; people with neither labels nor repeats only fill up."""
    kind = 2 * labelled + repeated
    turn = rng.random(len(kind)) * np.bincount(kind)[kind] + (kind == 0) * len(kind)
    return np.argsort(np.argsort(turn))
