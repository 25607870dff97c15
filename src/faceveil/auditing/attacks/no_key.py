"""Attacks by someone who holds templates and knows the scheme, but has none of the keys.

One is a learned inverter. The other, slot guessing, is for PolyProtect.
On unit vectors the term with exponent 1 swamps the others, so a template is nearly a scaled subsample of the face.
The attacker tries each slot that this term could be in, and both signs, keeps the likeliest under a Gaussian of
other people, and fills in the unseen values by conditioning.
"""

from dataclasses import dataclass

import numpy as np

from faceveil.auditing.attacks.prior import Prior, fit_inverter
from faceveil.auditing.attacks.search import Map, directions
from faceveil.embeddings import Array
from faceveil.schemes.polyprotect import output_dimension

Rebuilders = dict[str, Map]  # attack -> its map from (n, k) templates to (n, d) faces

_MAX_TERMS = 8
# How much the other terms add depends on the key, so it is guessed too: as a share of the subsample's variance.
_NOISE_SHARES = (0.003, 0.02, 0.1, 0.5, 2.0)


def fit_rebuilders(protect_afresh: Map, prepare: Map, prior: Prior) -> Rebuilders:
    """`protect_afresh` draws a new key for each row. `prepare` is the part of the pipeline that needs no key."""
    templates = protect_afresh(prior.examples)
    inverter = fit_inverter(_with_sizes(templates), prior.examples)
    rebuilders: Rebuilders = {"keyless_inverter": lambda seen: inverter(_with_sizes(seen))}
    if guesser := fit_slot_guesser(prepare(prior.examples), prior.examples, templates.shape[1]):
        rebuilders["slot_guessing"] = guesser
    return rebuilders


def attribute_view(templates: Array, rebuilders: Rebuilders, prior: Prior) -> Array:
    """What a classifier gets: each template's direction and length, and the main traits of the rebuilt faces."""
    lengths = np.log(np.linalg.norm(templates, axis=1, keepdims=True) + 1e-30)
    traits = [(rebuild(templates) - prior.mean) @ directions(prior.basis[:32]).T for rebuild in rebuilders.values()]
    return np.concatenate([directions(templates), 0.05 * lengths, *traits], axis=1)


def _with_sizes(templates: Array) -> Array:
    """Adds the values' sizes, which survive a key that only flips signs."""
    seen = directions(templates)
    return np.concatenate([seen, np.abs(seen)], axis=1)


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
