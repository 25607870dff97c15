"""Attacks by someone who has no template and no key: a blind guess, and rebuilding a face from scores."""

import numpy as np

from faceveil.auditing.attacks.prior import Prior, fit_inverter
from faceveil.auditing.attacks.search import Map, directions
from faceveil.embeddings import Array

SCORE_COUNTS = (2, 5, 10, 20, 30, 50, 100, 200)

_CANDIDATES = 300
_NEIGHBOURS = 50
_PRACTICE_KEYS = 5


def master_face(protect: Map, threshold: float, prior: Prior) -> Array:
    """(1, d): of the mean face and the means of crowds of look-alikes, the one that matches most other people."""
    templates = directions(protect(prior.examples))
    crowds = np.argpartition(-templates[-_CANDIDATES:] @ templates.T, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
    candidates = directions(np.stack([prior.mean, *(prior.examples[crowd].mean(axis=0) for crowd in crowds)]))
    matches = np.count_nonzero(directions(protect(candidates)) @ templates.T >= threshold, axis=1)
    return candidates[[matches.argmax()]]


def rebuild_from_scores(protect_together: Map, prior: Prior, targets: Array, rng: np.random.Generator) -> Array:
    """(counts, n, d) guesses at `targets` (n, d), from the first so many scores that known faces got against them.

    `protect_together` protects its rows under one new key. The attacker practises under keys of their own.
    """
    probes = prior.examples[-1 - rng.choice(len(prior.examples) // 2, max(SCORE_COUNTS), replace=False)]

    def scores(faces: Array) -> Array:
        templates = directions(protect_together(np.concatenate([probes, faces])))
        return templates[len(probes) :] @ templates[: len(probes)].T

    practice = np.concatenate([scores(part) for part in np.array_split(prior.examples, _PRACTICE_KEYS)])
    seen = scores(targets)
    return np.stack([fit_inverter(practice[:, :count], prior.examples)(seen[:, :count]) for count in SCORE_COUNTS])
