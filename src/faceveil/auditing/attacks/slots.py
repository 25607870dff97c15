"""Slot guessing: rebuilding a face from a PolyProtect template without its key.

On unit vectors the term with exponent 1 swamps the others, so a template is nearly a scaled subsample of the face.
The attacker tries each slot that this term could be in, and both signs, keeps the likeliest under a Gaussian of
other people, and fills in the unseen values by conditioning.
"""

from dataclasses import dataclass

import numpy as np

from faceveil.auditing.attacks.search import directions
from faceveil.embeddings import Array
from faceveil.schemes.polyprotect import output_dimension

_MAX_TERMS = 8
# How much the other terms add depends on the key, so it is guessed too: as a share of the subsample's variance.
_NOISE_SHARES = (0.003, 0.02, 0.1, 0.5, 2.0)


@dataclass(frozen=True, eq=False)
class Slot:
    """The direction of one subsample as a Gaussian in its principal axes, and its covariance with the face."""

    axes: Array
    centre: Array
    variances: Array
    cross: Array


@dataclass(frozen=True, eq=False)
class SlotGuesser:
    slots: tuple[Slot, ...]
    mean: Array

    def __call__(self, templates: Array) -> Array:
        """(n, k) templates, each under any key -> (n, d) unit faces."""
        seen = directions(templates)
        lowest = np.full(len(seen), np.inf)
        faces = np.tile(self.mean, (len(seen), 1))
        for slot in self.slots:
            turned = seen @ slot.axes
            deviations = np.stack([turned - slot.centre, -turned - slot.centre])
            spreads = slot.variances + np.outer(_NOISE_SHARES, slot.variances.mean()).astype(np.float32)
            costs = np.square(deviations) @ (1 / spreads).T + np.log(spreads).sum(axis=1)  # (sign, n, noise)
            costs = costs.transpose(1, 0, 2).reshape(len(seen), -1)
            better = np.flatnonzero(costs.min(axis=1) < lowest)
            sign, noise = np.divmod(costs[better].argmin(axis=1), len(spreads))
            faces[better] = self.mean + (deviations[sign, better] / spreads[noise]) @ slot.cross
            lowest[better] = costs[better].min(axis=1)
        return directions(faces)


def fit_slot_guesser(inputs: Array, faces: Array, size: int) -> SlotGuesser | None:
    """For templates of `size` values, from other people's `faces` and the scheme's `inputs` for them, both (n, d).

    It tries every window and overlap that gives this size, so it needs no word of the scheme. None if none does.
    """
    dimension = inputs.shape[1]
    layouts = {
        (terms - overlap, slot)
        for terms in range(1, min(_MAX_TERMS, dimension) + 1)
        for overlap in range(terms)
        if (output_dimension(dimension, terms, overlap) if terms > 1 else dimension) == size
        for slot in range(terms)
    }
    padded = np.pad(inputs, ((0, 0), (0, _MAX_TERMS)))
    mean = faces.mean(axis=0)
    slots = [_fit_slot(padded[:, slot::stride][:, :size], faces - mean) for stride, slot in sorted(layouts)]
    return SlotGuesser(tuple(slots), mean) if slots else None


def _fit_slot(subsample: Array, centred_faces: Array) -> Slot:
    seen = directions(subsample)
    centre = seen.mean(axis=0)
    centred = seen - centre
    variances, axes = np.linalg.eigh(centred.T @ centred / len(seen))
    cross = axes.T @ (centred.T @ centred_faces) / len(seen)
    return Slot(axes, centre @ axes, np.maximum(variances, 1e-12), cross)
