"""The domains in which Multi-IVE eliminates: the original features, principal or independent components."""

import warnings
from dataclasses import dataclass

import numpy as np

from faceveil.embeddings import Array
from faceveil.fitting.erasers.cohort import Cohort
from faceveil.fitting.erasers.components import principal_axes

DOMAINS = ("original", "pca", "ica")


@dataclass(frozen=True, eq=False)
class Domain:
    """components = (vectors - mean) @ analysis (d, c); vectors = components @ synthesis (c, d) + mean."""

    mean: Array
    analysis: Array
    synthesis: Array


def standardisation(cohort: Cohort) -> tuple[Array, Array]:
    """Each feature's mean and standard deviation; 1 for a constant feature."""
    mean = cohort.weights @ cohort.vectors
    scale = np.sqrt(cohort.weights @ (cohort.vectors - mean) ** 2)
    return mean, np.where(scale > 1e-7, scale, 1.0)


def fit_domain(cohort: Cohort, domain: str, seed: int) -> Domain:
    """There are as many components as the data has rank."""
    mean, scale = standardisation(cohort)
    if domain == "original":
        return Domain(mean, np.diag(1 / scale), np.diag(scale))
    standard = (cohort.vectors - mean) / scale
    variances, axes = principal_axes(standard, cohort.weights)
    forward, back = axes, axes.T
    if domain == "ica" and len(variances) > 1:
        spread = np.sqrt(variances)
        turn = _unmixing(standard @ axes / spread, seed)
        forward, back = axes / spread @ turn.T, turn @ (axes * spread).T
    return Domain(mean, forward / scale[:, None], back * scale)


def _unmixing(white: Array, seed: int) -> Array:
    from sklearn.decomposition import FastICA
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings():
        # Most directions of an embedding are Gaussian, and there no rotation is the one to converge to.
        warnings.simplefilter("ignore", ConvergenceWarning)
        turn = FastICA(whiten=False, random_state=seed).fit(white.astype(np.float32)).components_
    # Exactly orthogonal in double precision, so that the way back is the transpose.
    left, _, right = np.linalg.svd(turn.astype(np.float64))
    return left @ right
