"""The best blind guess at a protected system: a face that resembles as many people as possible."""

import numpy as np

from faceveil.auditing.attacks.prior import Prior
from faceveil.auditing.attacks.search import Map, directions
from faceveil.embeddings import Array

_CANDIDATES = 300
_NEIGHBOURS = 50


def master_face(protect: Map, threshold: float, prior: Prior) -> Array:
    """(1, d): of the mean face and the means of crowds of look-alikes, the one that matches most other people."""
    templates = directions(protect(prior.examples))
    crowds = np.argpartition(-templates[-_CANDIDATES:] @ templates.T, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
    candidates = directions(np.stack([prior.mean, *(prior.examples[crowd].mean(axis=0) for crowd in crowds)]))
    matches = np.count_nonzero(directions(protect(candidates)) @ templates.T >= threshold, axis=1)
    return candidates[[matches.argmax()]]
