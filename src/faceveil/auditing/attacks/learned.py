"""The learned inverter: ridge regression from whatever the attacker sees to the face."""

from dataclasses import dataclass

import numpy as np

from faceveil.auditing.attacks.search import damped_inverse, directions
from faceveil.embeddings import Array

_DAMPINGS = (1e-4, 1e-2, 0.3, 10.0, 1e3)
_VALIDATION_SHARE = 0.15


@dataclass(frozen=True, eq=False)
class Inverter:
    weights: Array
    offset: Array

    def __call__(self, seen: Array) -> Array:
        """(n, k) -> (n, d) unit rows."""
        return directions(seen @ self.weights + self.offset)


def fit_inverter(seen: Array, faces: Array) -> Inverter:
    """Learns `faces` (n, d) from `seen` (n, k). The last rows choose the damping, so keep a person's rows together."""
    cut = len(seen) - int(_VALIDATION_SHARE * len(seen))
    centre, mean = seen[:cut].mean(axis=0), faces[:cut].mean(axis=0)
    centred = seen[:cut] - centre
    gram, cross = centred.T @ centred, centred.T @ (faces[:cut] - mean)
    best, best_fit = Inverter(0 * cross, mean), -np.inf
    for damping in _DAMPINGS:
        weights = damped_inverse(gram, damping * np.trace(gram) / len(gram)) @ cross
        inverter = Inverter(weights, mean - centre @ weights)
        fit = np.vecdot(inverter(seen[cut:]), faces[cut:]).mean()
        if fit > best_fit:
            best, best_fit = inverter, fit
        if fit < best_fit - 1e-3 or fit > 0.9999:
            break
    return best
