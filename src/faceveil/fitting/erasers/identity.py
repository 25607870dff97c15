"""The last step of the default eraser: weight what is left by how well it tells people apart.

The map is linear and invertible, so it neither hides nor reveals anything. It wins back part of the EER.
"""

import numpy as np

from faceveil.embeddings import Array, group_sums
from faceveil.fitting.erasers.cohort import Cohort
from faceveil.fitting.erasers.components import principal_axes, second_moment

_PRIOR_PAIRS_PER_COORDINATE = 20
_PRIOR_WITHIN_SHARE = 0.2


def identity_decoder(rows: Array, cohort: Cohort) -> Array:
    """(m, d), from the erased coordinates `rows` (n, m) to vectors that are matched by their cosine."""
    variances, axes = principal_axes(rows, cohort.weights)
    whitening = axes / np.sqrt(variances)
    white = rows @ whitening
    # The nearest thing to the original vectors that these coordinates can give.
    nearest = (white.T * cohort.weights) @ cohort.vectors
    turn, spread, original_axes = np.linalg.svd(nearest, full_matrices=False)

    # With few repeats, assume what the model's own cosine assumes: equal noise along each of its axes.
    assumed = (turn / spread**2) @ turn.T
    assumed *= _PRIOR_WITHIN_SHARE * len(assumed) / np.trace(assumed)
    sizes = np.bincount(cohort.persons)
    deviations = white - (group_sums(white, cohort.persons) / sizes[:, None])[cohort.persons]
    prior_pairs = _PRIOR_PAIRS_PER_COORDINATE * len(assumed)
    scatter = second_moment(deviations, np.ones(len(white))) + prior_pairs * assumed
    within, directions = np.linalg.eigh(scatter / (len(white) - cohort.people + prior_pairs))

    # The weight of a product in the likelihood ratio of two Gaussian values with this correlation.
    correlation = np.clip(1 - within, 0.02, 0.995)
    weighting = (directions * np.sqrt(correlation / (1 - correlation**2))) @ directions.T
    return whitening @ weighting @ turn @ original_axes
