"""Attacks by someone who holds templates and knows the scheme, but has none of the keys."""

from collections.abc import Callable

import numpy as np

from faceveil.auditing.attacks.learned import fit_inverter
from faceveil.auditing.attacks.prior import Prior
from faceveil.auditing.attacks.search import Map, directions
from faceveil.auditing.attacks.slots import fit_slot_guesser
from faceveil.embeddings import Array

Rebuilders = dict[str, Map]  # attack -> its map from (n, k) templates to (n, d) faces


def fit_rebuilders(protect_afresh: Map, prepare: Map, prior: Prior) -> Rebuilders:
    """`protect_afresh` draws a new key for each row. `prepare` is the part of the pipeline that needs no key."""
    templates = protect_afresh(prior.examples)
    inverter = fit_inverter(_with_sizes(templates), prior.examples)
    rebuilders: dict[str, Callable[[Array], Array]] = {"keyless_inverter": lambda seen: inverter(_with_sizes(seen))}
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
