"""Attribute classifiers. Each is trained on some people's rows, and gives class scores for other people's.

Four are written out, since scikit-learn's did worse on LFW (dlib and FaceNet, raw and erased). Each says how.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from faceveil.auditing.attacks.search import directions
from faceveil.embeddings import Array
from faceveil.erase.components import principal_axes, single

_RIDGE = 1.0
_NEIGHBOURS = 40
_TREES = 32
_RAW_VARIANCE = 0.999
_FAINTEST_SHARE = 2e-3  # of the largest variance; whitening fainter directions buries the signal in noise


@dataclass(frozen=True, eq=False)
class Lesson:
    """rows (n, m) with their `codes` (n,) out of `classes`; `weights` (n,) give each class an equal say."""

    rows: Array
    codes: Array
    weights: Array
    classes: int
    seed: int

    @property
    def one_hot(self) -> Array:
        return np.eye(self.classes, dtype=np.float32)[self.codes]

    @property
    def class_means(self) -> Array:
        members = self.one_hot.T * self.weights
        return members @ self.rows / members.sum(axis=1, keepdims=True)


Attacker = Callable[[Lesson, Array], Array]


def views(vectors: Array) -> dict[str, Array]:
    """The forms in which an attacker feeds vectors to a classifier. None needs a label.

    Raw; whitened in the leading directions; and whitened in all, which finds what was only turned down.
    """
    centred = vectors - vectors.mean(axis=0)
    variances, axes = principal_axes(centred, np.full(len(vectors), 1 / len(vectors)))
    if not len(variances):
        return {"raw": single(centred), "whitened": single(centred)}
    white = single(centred @ single(axes / np.sqrt(variances)))
    leading = int((variances > _FAINTEST_SHARE * variances[0]).sum())
    # Turning the axes changes nothing for a classifier of distances or dot products, and lets empty ones go.
    filled = np.searchsorted(np.cumsum(variances), _RAW_VARIANCE * variances.sum()) + 1
    raw = white[:, :filled] * np.sqrt(variances[:filled] * leading / variances.sum())
    found = {"raw": single(raw), "whitened": single(white[:, :leading])}
    return found | ({"fully whitened": white} if leading < len(variances) else {})


def discriminant(lesson: Lesson, targets: Array) -> Array:
    """Linear discriminants with equal priors, for a few columns of unit variance."""
    # LinearDiscriminantAnalysis takes no row weights, and found up to 0.3 points less in erased vectors.
    means = lesson.class_means
    deviations = lesson.rows - means[lesson.codes]
    within = (deviations.T * lesson.weights) @ deviations / lesson.weights.sum()
    slopes = np.linalg.solve(within + 0.05 * np.eye(len(within)), means.T)
    return targets @ slopes - np.vecdot(means, slopes.T) / 2


def linear(lesson: Lesson, targets: Array) -> Array:
    from sklearn.linear_model import LogisticRegression

    scores = _fitted(LogisticRegression(C=0.05, tol=2e-3), lesson).decision_function(targets)
    return scores.reshape(len(targets), -1)


def kernel(lesson: Lesson, targets: Array) -> Array:
    """A least-squares SVM with an RBF kernel: one solve serves all classes."""
    # KernelRidge gives the same answers in 1.8 times as long.
    from scipy.linalg import cho_factor, cho_solve

    # Distances are taken between directions, since a row's length says little and would swamp them.
    known, unknown = directions(lesson.rows), directions(targets)
    gram = np.exp(2 * (known @ known.T) - 2)
    gram[np.diag_indices_from(gram)] += _RIDGE / lesson.weights
    factor = cho_factor(gram.T, overwrite_a=True, check_finite=False)
    return np.exp(2 * (unknown @ known.T) - 2) @ cho_solve(factor, lesson.one_hot - 1 / lesson.classes)


def mlp(lesson: Lesson, targets: Array) -> Array:
    from sklearn.neural_network import MLPClassifier

    batch = min(256, len(lesson.rows))
    model = MLPClassifier((96,), alpha=0.3, batch_size=batch, learning_rate_init=0.01, max_iter=15)
    return np.log(_fitted(model, lesson).predict_proba(targets) + 1e-4)


def trees(lesson: Lesson, targets: Array) -> Array:
    """Extra trees, grown one by one."""
    # ExtraTreesClassifier takes 1.3 times as long, on checks, and found no more.
    from sklearn import config_context
    from sklearn.tree import ExtraTreeClassifier

    tree = ExtraTreeClassifier(min_samples_leaf=5, random_state=np.random.RandomState(lesson.seed))
    known, unknown = np.asfortranarray(lesson.rows, np.float32), np.ascontiguousarray(targets, np.float32)
    votes = np.zeros((len(targets), lesson.classes))
    with config_context(skip_parameter_validation=True):
        for _ in range(_TREES):
            tree.fit(known, lesson.codes, sample_weight=lesson.weights, check_input=False)
            votes += tree.predict_proba(unknown, check_input=False)
    return votes / _TREES


def neighbours(lesson: Lesson, targets: Array) -> Array:
    """Votes of the nearest rows by cosine, the nearer counting for more."""
    # KNeighborsClassifier takes no row weights and twice as long, and found up to 0.5 points less.
    similarity = directions(targets) @ directions(lesson.rows).T
    count = min(_NEIGHBOURS, len(lesson.rows) - 1)
    edge = np.partition(similarity, -count - 1, axis=1)[:, -count - 1, None]
    votes = np.maximum(similarity - edge, 0) @ (lesson.one_hot * lesson.weights[:, None])
    return np.sqrt(votes / (votes.sum(axis=1, keepdims=True) + 1e-12))


CLASSIFIERS: dict[str, Attacker] = {
    "linear": linear,
    "kernel": kernel,
    "mlp": mlp,
    "trees": trees,
    "neighbours": neighbours,
}


def _fitted(model: Any, lesson: Lesson) -> Any:
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings():
        # Stopping early is part of how these models are regularised.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.set_params(random_state=lesson.seed).fit(lesson.rows, lesson.codes, sample_weight=lesson.weights)
