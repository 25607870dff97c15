"""Telling, without any key, whether two templates under different keys are of one person."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from faceveil.auditing.attacks.no_key import Rebuilders
from faceveil.auditing.attacks.search import directions
from faceveil.embeddings import Array


@dataclass(frozen=True, eq=False)
class Linker:
    """Boosted trees over similarities that various kinds of key leave intact."""

    rebuilders: Rebuilders
    trees: Any

    def scores(self, templates: Array, pairs: Array) -> dict[str, Array]:
        """Each linker's (lists, m) scores for `pairs` (lists, m, 2) of rows of `templates`."""
        similarities = _similarities(templates, pairs, self.rebuilders)
        learned = self.trees.decision_function(_as_table(similarities)).reshape(pairs.shape[:2])
        return {name: similarities[name] for name in ("matcher", *self.rebuilders)} | {"learned_linker": learned}


def fit_linker(templates: Array, pairs: Array, rebuilders: Rebuilders, seed: int) -> Linker:
    """`pairs` (lists, m, 2) are rows of the attacker's own `templates`; the first list is mated, the others not."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from threadpoolctl import threadpool_limits

    mated = np.repeat(np.arange(len(pairs)) == 0, pairs.shape[1])
    trees = HistGradientBoostingClassifier(
        max_iter=30, learning_rate=0.2, max_leaf_nodes=12, max_bins=63, early_stopping=False, random_state=seed
    )
    # On a table this small, threads only wait for each other.
    with threadpool_limits(1, "openmp"):
        return Linker(rebuilders, trees.fit(_as_table(_similarities(templates, pairs, rebuilders)), mated))


def pair_products(rows: Array, pairs: Array) -> Array:
    """(lists, m) dot products, one list at a time to bound the memory."""
    return np.stack([np.vecdot(rows[first], rows[second]) for first, second in pairs.mT])


def _similarities(templates: Array, pairs: Array, rebuilders: Rebuilders) -> dict[str, Array]:
    seen = directions(templates)
    upright = seen * np.where(seen @ np.linalg.svd(seen[:300], full_matrices=False).Vh[0] < 0, -1, 1)[:, None]
    half = (seen.shape[1] + 1) // 2
    views = {
        "centred": seen,
        "upright": upright,  # survives a key that flips the whole template
        "sizes": np.abs(seen),  # ... or single values
        "pair_sizes": np.hypot(seen[:, :half], seen[:, -half:]),  # ... or turns pairs
        "sorted": np.sort(seen, axis=1),  # ... or reorders them
        "sorted_sizes": np.sort(np.abs(seen), axis=1),
        **{name: rebuild(templates) for name, rebuild in rebuilders.items()},
    }
    similarities = {"matcher": pair_products(seen, pairs)}
    similarities |= {name: pair_products(directions(view - view.mean(axis=0)), pairs) for name, view in views.items()}
    similarities["length"] = np.ptp(np.log(np.linalg.norm(templates, axis=1) + 1e-30).round(5)[pairs], axis=2)
    return similarities


def _as_table(similarities: dict[str, Array]) -> Array:
    return np.stack([values.ravel() for values in similarities.values()], axis=1)
