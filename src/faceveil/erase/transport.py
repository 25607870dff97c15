"""The default eraser: read the attributes off a vector, discard them, and reshape the rest to match everyone else's.

The coordinates that decide how the rest is reshaped are among those discarded. So whatever the output, there is an
input of every class that gives it, and knowing the eraser does not undo it. The fit has three steps:

1. Discard the directions in which the classes' means differ, as LEACE does, but first read class probabilities there.
2. Discard the few directions in which the classes' spreads differ most.
3. Move each class's remaining mean and covariance onto everyone's.

Steps 2 and 3 use the probabilities, not the labels, so unlabelled rows count too.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from faceveil._runtime.progress import progress
from faceveil.embeddings import Array, as_matrix, group_sums
from faceveil.erase.base import Eraser
from faceveil.erase.budget import FOLDS, eer_rise, furthest_within
from faceveil.erase.components import MIN_KEPT, class_means, principal_axes, second_moment, single, whiten
from faceveil.erase.faces import MIN_REPEATED_PEOPLE, LabelledFaces

# Strength is the percentage of directions that step 2 discards. Past the last, EER rises and little more is hidden.
STRENGTHS = range(0, 31, 2)

_STRENGTH_WITHOUT_PAIRS = 8
_AUDITED_STRENGTHS = (0, 8, 16, 30)
_MAX_SEARCH_ROWS = 8000
_TEMPERATURE = 2.0  # soft probabilities vary less between one person's photos
_SHIFT_PRIOR_PEOPLE = 20
_STRETCH_PRIOR_PEOPLE_PER_COORDINATE = 4
_PASSES = 6
_STEP = 0.4
_LARGEST_STRETCH_STEP = 0.15
_PRIOR_PAIRS_PER_COORDINATE = 20
_PRIOR_WITHIN_SHARE = 0.2
_BLOCK_ROWS = 1024


@dataclass(frozen=True, eq=False, repr=False)
class Transport(Eraser):
    """With k classes in all the attributes, and m coordinates kept:

    classifier (d, k), bias (k,): class logits of a centred vector.
    siblings (k, k): 1 where two classes belong to one attribute. prior (k,): the classes' mean probabilities.
    encoder (d, m): the whitened coordinates that are kept.
    shifts (k, m), stretches (k, m, m): how each class's mean and spread are moved onto everyone's.
    decoder (m, d): weights the coordinates by how well they tell people apart.
    """

    name: ClassVar[str] = "transport"

    attributes: tuple[str, ...]
    mean: Array
    classifier: Array
    bias: Array
    siblings: Array
    prior: Array
    encoder: Array
    shifts: Array
    stretches: Array
    decoder: Array

    def __post_init__(self) -> None:
        self._check_shapes(mean="d", classifier="dk", bias="k", siblings="kk", prior="k")
        self._check_shapes(classifier="dk", encoder="dm", shifts="km", stretches="kmm", decoder="md")

    @classmethod
    def fit(cls, faces: LabelledFaces, eer_budget: float, seed: int) -> "Transport":
        """The strongest setting within the budget, by cross-validation, fitted on everyone."""
        if faces.repeated_people < MIN_REPEATED_PEOPLE:
            return transports(faces)(_STRENGTH_WITHOUT_PAIRS)
        sample = faces.at_most(_MAX_SEARCH_ROWS, rows_each=10, seed=seed)
        folds = sample.folds(FOLDS, seed)
        with progress("Fitting the eraser") as advance:
            fitters = [transports(sample.take(folds != fold)) for fold in range(FOLDS)]
            rises = [eer_rise(sample.take(folds == fold), seed) for fold in range(FOLDS)]

            def cost(strength: int) -> float:
                advance(1)
                return float(np.mean([rise(fit(strength)) for fit, rise in zip(fitters, rises, strict=True)]))

            return transports(faces)(furthest_within(eer_budget, cost, STRENGTHS))

    @classmethod
    def at_strengths(cls, faces: LabelledFaces, seed: int) -> Iterator[tuple[str, "Transport"]]:
        fit = transports(faces)
        return ((f"{strength}% of directions discarded", fit(strength)) for strength in _AUDITED_STRENGTHS)

    def apply(self, vectors: Array) -> Array:
        """(n, d) unit rows -> (n, d) unit rows."""
        matrix = as_matrix(vectors, len(self.mean))
        erased = np.empty(matrix.shape, np.float32)
        for start in range(0, len(matrix), _BLOCK_ROWS):
            centred = matrix[start : start + _BLOCK_ROWS] - self.mean
            membership = probabilities(centred @ self.classifier + self.bias, self.siblings) - self.prior
            moved = stretch(centred @ self.encoder - membership @ self.shifts, membership, self.stretches)
            erased[start : start + _BLOCK_ROWS] = moved @ self.decoder
        # The length goes too: it tells how unusual a face is, and so hints at a small class.
        erased /= np.sqrt(np.vecdot(erased, erased))[:, None] + 1e-30
        return erased


def probabilities(logits: Array, siblings: Array) -> Array:
    """(n, k) logits -> a softmax within each attribute."""
    # The clip keeps every sum finite and above zero in single precision.
    odds = np.exp(np.clip(logits, -40, 40))
    return odds / (odds @ siblings)


def stretch(rest: Array, membership: Array, stretches: Array) -> Array:
    """Each row of `rest` (n, m) times its own matrix: the identity plus `stretches` weighted by `membership`."""
    return rest + np.einsum("nk,knm->nm", membership, rest @ stretches)


def transports(faces: LabelledFaces) -> Callable[[int], Transport]:
    """A function from a strength to an eraser. The work that all strengths share is done once."""
    space, weights = whiten(faces), faces.weights
    classifier, bias, siblings = _classifier(space.rows @ space.telling, faces)
    chances = probabilities(space.rows @ space.telling @ classifier + bias, siblings)
    prior = weights @ chances
    # Uncorrelated mixtures of the class probabilities, so that each can be corrected on its own.
    variances, mixtures = principal_axes(chances - prior, weights)
    membership = single((chances - prior) @ mixtures)

    rest = space.rows @ space.silent
    shifts = (membership.T * weights) @ rest / (variances + _SHIFT_PRIOR_PEOPLE / faces.people)[:, None]
    rest = single(rest - membership @ shifts)
    size = rest.shape[1]
    ridge = _STRETCH_PRIOR_PEOPLE_PER_COORDINATE * size / faces.people
    gaps = _spread_gaps(rest, membership, weights) / np.sqrt(variances + ridge)[:, None, None]
    quietest_first = np.linalg.eigh((gaps @ gaps).sum(axis=0))[1]

    def at_strength(strength: int) -> Transport:
        kept = single(quietest_first[:, : max(size - round(size * strength / 100), MIN_KEPT)])
        stretches = _fit_stretches(rest @ kept, membership, weights, variances, ridge)
        return Transport(
            tuple(faces.labels),
            single(space.mean),
            classifier=single(space.whiten @ space.telling @ classifier),
            bias=single(bias),
            siblings=single(siblings),
            prior=single(prior),
            encoder=single(space.whiten @ space.silent @ kept),
            shifts=single(mixtures @ shifts @ kept),
            stretches=single(np.tensordot(mixtures, stretches, 1)),
            decoder=single(_identity_decoder(stretch(rest @ kept, membership, stretches), faces)),
        )

    return at_strength


def _classifier(scores: Array, faces: LabelledFaces) -> tuple[Array, Array, Array]:
    """Linear discriminants of every attribute on `scores` (n, s): weights (s, k), bias (k,), siblings (k, k)."""
    slopes, biases = [], []
    for labels in faces.labels.values():
        means, shares = class_means(scores, labels, faces.weights)
        weights = faces.weights * labels.known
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


def _identity_decoder(rows: Array, faces: LabelledFaces) -> Array:
    """(m, d), from the erased coordinates `rows` (n, m) to vectors that are matched by their cosine.

    It weights them by how well they tell people apart, which wins back part of the EER. The map is linear and
    invertible, so it neither hides nor reveals anything.
    """
    variances, axes = principal_axes(rows, faces.weights)
    whitening = axes / np.sqrt(variances)
    white = rows @ whitening
    # The nearest thing to the original vectors that these coordinates can give.
    nearest = (white.T * faces.weights) @ faces.vectors
    turn, spread, original_axes = np.linalg.svd(nearest, full_matrices=False)

    # With few repeats, assume what the model's own cosine assumes: equal noise along each of its axes.
    assumed = (turn / spread**2) @ turn.T
    assumed *= _PRIOR_WITHIN_SHARE * len(assumed) / np.trace(assumed)
    sizes = np.bincount(faces.persons)
    deviations = white - (group_sums(white, faces.persons) / sizes[:, None])[faces.persons]
    prior_pairs = _PRIOR_PAIRS_PER_COORDINATE * len(assumed)
    scatter = second_moment(deviations, np.ones(len(white))) + prior_pairs * assumed
    within, directions = np.linalg.eigh(scatter / (len(white) - faces.people + prior_pairs))

    # The weight of a product in the likelihood ratio of two Gaussian values with this correlation.
    correlation = np.clip(1 - within, 0.02, 0.995)
    weighting = (directions * np.sqrt(correlation / (1 - correlation**2))) @ directions.T
    return whitening @ weighting @ turn @ original_axes
