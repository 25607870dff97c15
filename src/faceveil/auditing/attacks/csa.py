"""The constrained similarity attack (CSA) that the GFT-GCN paper runs, after Wang et al. (2021)."""

import numpy as np

from faceveil.auditing.attacks.search import Map, climb, directions, linearise
from faceveil.embeddings import Array

_CLOUD_RADIUS = 0.5
_CLOUD_POINTS_PER_DIMENSION = 2


def csa(protect: Map, templates: Array, start: Array, *, steps: int = 20, seed: int = 0) -> Array:
    """(n, d) unit vectors whose templates are as similar as possible to `templates` (n, k).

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
