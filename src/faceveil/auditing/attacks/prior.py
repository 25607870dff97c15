"""What an attacker knows of faces in general, learned from other people than the targets."""

from dataclasses import dataclass

import numpy as np

from faceveil.auditing.attacks.search import directions
from faceveil.embeddings import Array

_MAX_REAL_EXAMPLES = 2200
_FEWEST_DRAWN_EXAMPLES = 200
_FEWEST_EXAMPLES = 500
_VARIANCE_KEPT = 0.99
_MAX_COMPONENTS = 512


@dataclass(frozen=True, eq=False)
class Prior:
    """A Gaussian, face = mean + z @ basis with z standard normal, and examples to train on.

    basis: (r, d), with orthogonal rows.
    examples: (n, d) unit rows: draws from the Gaussian, then real faces in the order of their people.
    """

    mean: Array
    basis: Array
    examples: Array

    def faces(self, coordinates: Array) -> Array:
        return directions(self.mean + coordinates @ self.basis)

    def coordinates(self, faces: Array) -> Array:
        return (faces - self.mean) @ self.basis.T / np.vecdot(self.basis, self.basis)


def fit_prior(background: Array, codes: Array, rng: np.random.Generator) -> Prior:
    """`background` (n, d) unit rows, with (n,) person codes."""
    mean = background.mean(axis=0)
    centred = background - mean
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    # The fewer the people, the more of a new face lies in directions that they do not show.
    shrinkage = min(0.5, 20 / (int(codes.max()) + 1))
    variances = (1 - shrinkage) * np.maximum(variances[::-1], 0) + shrinkage * variances.mean() + 1e-12
    kept = min(int(np.searchsorted(np.cumsum(variances), _VARIANCE_KEPT * variances.sum())) + 1, _MAX_COMPONENTS)
    basis = (axes[:, ::-1] * np.sqrt(variances))[:, :kept].T.astype(np.float32, order="C")

    real = rng.permutation(len(background))[:_MAX_REAL_EXAMPLES]
    count = max(max(_FEWEST_EXAMPLES, 4 * kept) - len(real), _FEWEST_DRAWN_EXAMPLES)
    drawn = directions(mean + rng.standard_normal((count, kept), dtype=np.float32) @ basis)
    return Prior(mean, basis, np.concatenate([drawn, background[real[np.argsort(codes[real], kind="stable")]]]))
