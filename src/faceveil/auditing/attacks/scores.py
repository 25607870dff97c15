"""Rebuilding a face from the scores that known faces got against its template. It needs no key and no template."""

from collections.abc import Callable

import numpy as np

from faceveil.auditing.attacks.learned import fit_inverter
from faceveil.auditing.attacks.prior import Prior
from faceveil.auditing.attacks.search import directions
from faceveil.embeddings import Array

SCORE_COUNTS = (2, 5, 10, 20, 30, 50, 100, 200)

_PRACTICE_KEYS = 5


def rebuild_from_scores(
    protect_together: Callable[[Array], Array], prior: Prior, targets: Array, rng: np.random.Generator
) -> Array:
    """(counts, n, d) guesses at `targets` (n, d), from the first so many scores of one set of probes.

    `protect_together` protects its rows under one new key. The attacker practises under keys of their own.
    """
    probes = prior.examples[-1 - rng.choice(len(prior.examples) // 2, max(SCORE_COUNTS), replace=False)]

    def scores(faces: Array) -> Array:
        templates = directions(protect_together(np.concatenate([probes, faces])))
        return templates[len(probes) :] @ templates[: len(probes)].T

    practice = np.concatenate([scores(part) for part in np.array_split(prior.examples, _PRACTICE_KEYS)])
    seen = scores(targets)
    return np.stack([fit_inverter(practice[:, :count], prior.examples)(seen[:, :count]) for count in SCORE_COUNTS])
