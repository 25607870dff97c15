"""The attacker who uses the public profile to undo the eraser first.

For each class they look for a likely face of that class which the eraser turns into the target. If the eraser only
scrambles, the search ends at the real face, or fails for the wrong classes. If it removes, every class has such a face.
"""

from collections.abc import Callable

import numpy as np

from faceveil.auditing.leakage.classifiers import Lesson, kernel
from faceveil.embeddings import Array, unit
from faceveil.erase.components import leading, single

_VARIANCE_KEPT = 0.995
_MAX_COMPONENTS = 160
_SIMULATED_PER_COMPONENT = 16
_POOLED_ROWS_PER_COMPONENT = 4
_STEPS = 4


class PreimageSearch:
    """Works in the leading components of some faces, and of what the eraser makes of them."""

    def __init__(self, faces: Array, erase: Callable[[Array], Array]) -> None:
        self._erase = erase
        even = np.full(len(faces), 1 / len(faces))
        self._mean, self._whiten, self._restore = map(single, leading(faces, even, _VARIANCE_KEPT, _MAX_COMPONENTS))
        self._erased_mean, self._erased_whiten, _ = map(
            single, leading(erase(faces), even, _VARIANCE_KEPT, _MAX_COMPONENTS)
        )

    def faces(self, vectors: Array) -> Array:
        return (vectors - self._mean) @ self._whiten

    def erased(self, vectors: Array) -> Array:
        return (self._erase(vectors) - self._erased_mean) @ self._erased_whiten

    def evidence(self, lesson: Lesson, targets: Array) -> Array:
        """For each target and class: how well a pre-image fits, how likely it is, and whether it looks the part.

        `lesson.rows` come from `faces`, and `targets` from `erased`.
        """
        random = np.random.default_rng(lesson.seed)
        size = lesson.rows.shape[1]
        means = lesson.class_means
        deviations = lesson.rows - means[lesson.codes]
        pooled = deviations.T @ deviations / len(deviations) + 1e-3 * np.eye(size)
        # One draw serves every class, so that its noise cancels when they are compared.
        noise = random.standard_normal((_SIMULATED_PER_COMPONENT * size, size), np.float32)

        found, columns = [], []
        for code, mean in enumerate(means):
            own, prior = deviations[lesson.codes == code], _POOLED_ROWS_PER_COMPONENT * size
            root = np.linalg.cholesky((own.T @ own + prior * pooled) / (len(own) + prior))
            guess, miss = self._search(targets, mean + noise @ single(root.T))
            oddness = (guess - mean) @ single(np.linalg.inv(root).T)
            columns += [np.log(miss + 1e-3), np.log1p(np.vecdot(oddness, oddness))]
            found.append(guess)
        looks = kernel(lesson, np.concatenate(found))
        return np.column_stack([*columns, *(part[:, code] for code, part in enumerate(np.split(looks, len(found))))])

    def _search(self, targets: Array, simulated: Array) -> tuple[Array, Array]:
        """Pre-images near the `simulated` faces, by Newton steps with one slope regressed from those; and the miss."""
        outputs = self._through(simulated)
        centred = outputs - outputs.mean(axis=0)
        gram = centred.T @ centred + 1e-3 * len(centred) * np.eye(centred.shape[1])
        slope = single(np.linalg.solve(gram, centred.T @ simulated))
        guess = simulated.mean(axis=0) + (targets - outputs.mean(axis=0)) @ slope
        best, least = guess, np.full(len(targets), np.inf)
        for _ in range(_STEPS):
            gap = targets - self._through(guess)
            miss = np.vecdot(gap, gap)
            best, least = np.where((miss < least)[:, None], guess, best), np.minimum(miss, least)
            guess = guess + gap @ slope
        return best, least

    def _through(self, faces: Array) -> Array:
        return self.erased(unit(faces @ self._restore + self._mean))
