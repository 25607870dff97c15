"""Attacks by someone who holds a template's key, and so can call `protect` under it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from faceveil.auditing.attacks.learned import Inverter, fit_inverter
from faceveil.auditing.attacks.prior import Prior
from faceveil.auditing.attacks.search import Linearisation, Map, climb, damped_inverse, directions, linearise
from faceveil.embeddings import Array

_SOLVER_STEPS = 10
# The linear fit's error overstates the noise, since the solver calls the true map.
_PENALTY_SHARE = 0.3


@dataclass(frozen=True, eq=False)
class StolenKey:
    """What the attacker learns by protecting their own examples under one key."""

    protect: Map
    prior: Prior
    backward: Inverter
    forward: Linearisation

    def learned(self, templates: Array) -> Array:
        """(n, k) templates -> (n, d) faces, by regression."""
        return self.backward(directions(templates))

    def solved(self, templates: Array, rng: np.random.Generator) -> Array:
        """The likeliest faces whose templates have a high cosine with these, starting from the regression's."""
        coordinates = climb(
            lambda points: directions(self.protect(self.prior.faces(points))),
            directions(templates),
            self.prior.coordinates(self.learned(templates)),
            self.forward.slope,
            penalty=_PENALTY_SHARE * self.forward.noise,
            steps=_SOLVER_STEPS,
            rng=rng,
        )
        return self.prior.faces(coordinates)


def study_key(protect: Map, prior: Prior) -> StolenKey:
    templates = directions(protect(prior.examples))
    forward = linearise(prior.coordinates(prior.examples), templates)
    return StolenKey(protect, prior, fit_inverter(templates, prior.examples), forward)


def combine(keys: Sequence[StolenKey], templates: Sequence[Array]) -> Iterator[Array]:
    """Record multiplicity: the expected faces given the first 1, 2, ... of their templates, (n, k) under each key."""
    prior = keys[0].prior
    precision, evidence = np.eye(len(prior.basis)), np.zeros((len(templates[0]), len(prior.basis)))
    for key, batch in zip(keys, templates, strict=True):
        weighted = key.forward.slope.T / key.forward.noise
        precision += key.forward.slope @ weighted
        evidence += (directions(batch) - key.forward.offset) @ weighted
        yield prior.faces(evidence @ damped_inverse(precision))
