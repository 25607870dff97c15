"""Principal components, and the directions among them in which the classes' means differ."""

from dataclasses import dataclass

import numpy as np

from faceveil.embeddings import Array
from faceveil.erase.faces import LabelledFaces
from faceveil.erase.labels import Labels
from faceveil.errors import CalibrationError

MIN_KEPT = 2

_VARIANCE_KEPT = 0.99
_PEOPLE_PER_COMPONENT = 3
_MAX_COMPONENTS = 256


@dataclass(frozen=True, eq=False)
class Whitened:
    """Faces in their r leading components.

    rows: (n, r) = (vectors - mean) @ whiten. rows @ restore (r, d) gives the centred vectors back.
    telling (r, s), silent (r, r - s): orthonormal bases of where the class means differ, and of where they don't.
    """

    mean: Array
    whiten: Array
    restore: Array
    rows: Array
    telling: Array
    silent: Array


def second_moment(rows: Array, weights: Array) -> Array:
    """(m, m): the weighted sum of each row's outer product with itself."""
    return ((rows.T * weights.astype(rows.dtype)) @ rows).astype(np.float64)


def principal_axes(centred: Array, weights: Array) -> tuple[Array, Array]:
    """Variances (r,), largest first, and axes (d, r), for the directions in which the rows vary at all."""
    variances, axes = np.linalg.eigh(second_moment(centred.astype(np.float64), weights))
    real = np.flatnonzero(variances > max(variances[-1] * 1e-10, 1e-14))[::-1]
    return variances[real], axes[:, real]


def leading(vectors: Array, weights: Array, share: float, most: int) -> tuple[Array, Array, Array]:
    """The mean, the whitening map (d, r) and its way back (r, d), for components that hold `share` of the variance."""
    mean = weights @ vectors
    variances, axes = principal_axes(vectors - mean, weights)
    count = min(np.searchsorted(np.cumsum(variances), share * variances.sum()) + 1, most)
    spread, axes = np.sqrt(variances[:count]), axes[:, :count]
    return mean, axes / spread, (axes * spread).T


def class_means(rows: Array, labels: Labels, weights: Array) -> tuple[Array, Array]:
    """Means (c, m) and shares (c,) of the classes that occur."""
    members = (labels.codes == np.unique(labels.codes[labels.known])[:, None]) * weights
    totals = members.sum(axis=1)
    return members @ rows / totals[:, None], totals / totals.sum()


def whiten(faces: LabelledFaces) -> Whitened:
    """The trailing components are dropped: they are too faint to match on or to estimate, yet would still leak."""
    most = min(faces.people // _PEOPLE_PER_COMPONENT, _MAX_COMPONENTS)
    mean, whitening, restore = leading(faces.vectors, faces.weights, _VARIANCE_KEPT, most)
    rows, count = (faces.vectors - mean) @ whitening, len(restore)

    means = [class_means(rows, labels, faces.weights)[0] for labels in faces.labels.values()]
    contrasts = np.concatenate([each[1:] - each[0] for each in means])
    if count - len(contrasts) < MIN_KEPT:
        raise CalibrationError(
            f"These vectors vary in only {count} usable directions, and the classes of {', '.join(faces.labels)} "
            f"take {len(contrasts)}: nothing would be left to match on. Erase fewer classes, or add people."
        )
    _, sizes, basis = np.linalg.svd(contrasts)
    rank = int((sizes > 1e-6).sum())
    return Whitened(mean, whitening, restore, rows, basis[:rank].T, basis[rank:].T)


def single(array: Array) -> Array:
    """An array as a profile stores it."""
    return np.ascontiguousarray(array, np.float32)
