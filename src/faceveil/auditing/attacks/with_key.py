"""Attacks by someone who holds a template's key, and so can call `protect` under it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from faceveil.auditing.attacks.prior import Inverter, Prior, fit_inverter
from faceveil.auditing.attacks.search import Linearisation, Map, climb, damped_inverse, directions, linearise
from faceveil.embeddings import Array

_SOLVER_STEPS = 10
# The linear fit's error overstates the noise, since the solver calls the true map.
_PENALTY_SHARE = 0.3
_CLOUD_RADIUS = 0.5
_CLOUD_POINTS_PER_DIMENSION = 2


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


def csa(protect: Map, templates: Array, start: Array, *, steps: int = 20, seed: int = 0) -> Array:
    """The constrained similarity attack that the GFT-GCN paper runs, after Wang et al. (2021).

    It gives (n, d) unit vectors whose templates are as similar as possible to `templates` (n, k).
    `protect` maps (n, d) vectors to (n, k) under the one true key of all these templates. The search begins at
    `start`, (d,) or (n, d), such as the mean face, and knows nothing else about faces: its only constraint is the
    vector's length. It calls `protect` on about 2 d + 5 n steps rows.
    """
    rng = np.random.default_rng(seed)
    dimension = start.shape[-1]
    starts = directions(np.broadcast_to(start, (len(templates), dimension)))

    def function(vectors: Array) -> Array:
        return directions(protect(vectors))

    noise = directions(rng.standard_normal((_CLOUD_POINTS_PER_DIMENSION * dimension + 64, dimension)))
    cloud = directions(starts[rng.integers(len(starts), size=len(noise))] + _CLOUD_RADIUS * noise)
    slope = linearise(cloud, function(cloud)).slope
    return climb(function, directions(templates), starts, slope, constrain=directions, steps=steps, rng=rng)
