"""Fitting the default eraser.

1. Discard the directions in which the classes' means differ, as LEACE does, but first read class probabilities there.
2. Discard the few directions in which the classes' spreads differ most.
3. Move each class's remaining mean and covariance onto everyone's.

Steps 2 and 3 use the probabilities, not the labels, so unlabelled rows count too.
"""

from collections.abc import Callable

import numpy as np

from faceveil._runtime.progress import progress
from faceveil.embeddings import Array
from faceveil.erase.transport import Transport, probabilities, stretch
from faceveil.fitting.erasers.budget import FOLDS, eer_rise, furthest_within
from faceveil.fitting.erasers.cohort import MIN_REPEATED_PEOPLE, Cohort
from faceveil.fitting.erasers.components import MIN_KEPT, class_means, principal_axes, second_moment, single, whiten
from faceveil.fitting.erasers.identity import identity_decoder

# Strength is the percentage of directions that step 2 discards. Past the last, EER rises and little more is hidden.
STRENGTHS = range(0, 31, 2)

_STRENGTH_WITHOUT_PAIRS = 8
_MAX_SEARCH_ROWS = 8000
_TEMPERATURE = 2.0  # soft probabilities vary less between one person's photos
_SHIFT_PRIOR_PEOPLE = 20
_STRETCH_PRIOR_PEOPLE_PER_COORDINATE = 4
_PASSES = 6
_STEP = 0.4
_LARGEST_STRETCH_STEP = 0.15


def fit_transport(cohort: Cohort, eer_budget: float, seed: int) -> Transport:
    """The strongest setting within the budget, by cross-validation, fitted on everyone."""
    if cohort.repeated_people < MIN_REPEATED_PEOPLE:
        return transports(cohort)(_STRENGTH_WITHOUT_PAIRS)
    sample = cohort.at_most(_MAX_SEARCH_ROWS, rows_each=10, seed=seed)
    folds = sample.folds(FOLDS, seed)
    with progress("Fitting the eraser") as advance:
        trials = [(transports(sample.take(folds != k)), eer_rise(sample.take(folds == k), seed)) for k in range(FOLDS)]

        def cost(strength: int) -> float:
            advance(1)
            return float(np.mean([rise(fit(strength)) for fit, rise in trials]))

        return transports(cohort)(furthest_within(eer_budget, cost, STRENGTHS))


def transports(cohort: Cohort) -> Callable[[int], Transport]:
    """A function from a strength to an eraser. The work that all strengths share is done once."""
    space, weights = whiten(cohort), cohort.weights
    classifier, bias, siblings = _classifier(space.rows @ space.telling, cohort)
    chances = probabilities(space.rows @ space.telling @ classifier + bias, siblings)
    prior = weights @ chances
    # Uncorrelated mixtures of the class probabilities, so that each can be corrected on its own.
    variances, mixtures = principal_axes(chances - prior, weights)
    membership = single((chances - prior) @ mixtures)

    rest = space.rows @ space.silent
    shifts = (membership.T * weights) @ rest / (variances + _SHIFT_PRIOR_PEOPLE / cohort.people)[:, None]
    rest = single(rest - membership @ shifts)
    size = rest.shape[1]
    ridge = _STRETCH_PRIOR_PEOPLE_PER_COORDINATE * size / cohort.people
    gaps = _spread_gaps(rest, membership, weights) / np.sqrt(variances + ridge)[:, None, None]
    quietest_first = np.linalg.eigh((gaps @ gaps).sum(axis=0))[1]

    def at_strength(strength: int) -> Transport:
        kept = single(quietest_first[:, : max(size - round(size * strength / 100), MIN_KEPT)])
        stretches = _fit_stretches(rest @ kept, membership, weights, variances, ridge)
        return Transport(
            tuple(cohort.labels),
            single(space.mean),
            classifier=single(space.whiten @ space.telling @ classifier),
            bias=single(bias),
            siblings=single(siblings),
            prior=single(prior),
            encoder=single(space.whiten @ space.silent @ kept),
            shifts=single(mixtures @ shifts @ kept),
            stretches=single(np.tensordot(mixtures, stretches, 1)),
            decoder=single(identity_decoder(stretch(rest @ kept, membership, stretches), cohort)),
        )

    return at_strength


def _classifier(scores: Array, cohort: Cohort) -> tuple[Array, Array, Array]:
    """Linear discriminants of every attribute on `scores` (n, s): weights (s, k), bias (k,), siblings (k, k)."""
    slopes, biases = [], []
    for labels in cohort.labels.values():
        means, shares = class_means(scores, labels, cohort.weights)
        weights = cohort.weights * labels.known
        within = second_moment(scores, weights / weights.sum()) - second_moment(means, shares)
        slope = np.linalg.solve(within + 0.01 * np.eye(len(within)), means.T)
        bias = np.log(shares) - np.vecdot(means, slope.T) / 2
        slopes.append(slope - slope.mean(axis=1, keepdims=True))
        biases.append(bias - bias.mean())
    attribute = np.repeat(np.arange(len(biases)), list(map(len, biases)))
    return np.hstack(slopes) / _TEMPERATURE, np.hstack(biases) / _TEMPERATURE, attribute[:, None] == attribute


def _spread_gaps(rest: Array, membership: Array, weights: Array) -> Array:
    """(k, m, m): how the covariance of `rest` changes with each column of `membership`. Zero if it does not."""
    gaps = [second_moment(rest, weights * column) for column in membership.T]
    return np.reshape(gaps, (-1, rest.shape[1], rest.shape[1]))


def _fit_stretches(rest: Array, membership: Array, weights: Array, variances: Array, ridge: float) -> Array:
    """Damped Newton steps towards zero gaps. The ridge leaves a small class alone rather than fit its noise."""
    stretches = np.zeros((membership.shape[1], rest.shape[1], rest.shape[1]), np.float32)
    for _ in range(_PASSES):
        gaps = _spread_gaps(stretch(rest, membership, stretches), membership, weights)
        steps = _STEP * (gaps / 2 + ridge * stretches) / (variances + ridge)[:, None, None]
        # A large gap is closed over several passes: one long step would flip its direction instead.
        sizes, axes = np.linalg.eigh(steps)
        stretches -= axes * np.clip(sizes, -_LARGEST_STRETCH_STEP, _LARGEST_STRETCH_STEP)[:, None] @ axes.mT
    return stretches
