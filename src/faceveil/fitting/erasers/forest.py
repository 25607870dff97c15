"""The random forests by which Multi-IVE ranks components."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from faceveil._runtime.parallel import map_threads
from faceveil.embeddings import Array
from faceveil.errors import InputError


@dataclass(frozen=True)
class Forest:
    """A forest of `trees` trees, each on a bootstrap of the rows and at most `depth` deep (None for no limit).

    At each iteration the `regrown` oldest trees are replaced. Removing a few components barely changes the importance
    of the others, so the older trees still count. Deep splits mostly fit noise, and take most of the time.
    """

    trees: int = 30
    regrown: int = 3
    depth: int | None = 7

    def __post_init__(self) -> None:
        if not 1 <= self.regrown <= self.trees or (self.depth is not None and self.depth < 1):
            raise InputError("A forest needs 1 <= regrown <= trees, and a depth of at least 1 or None.")


PUBLISHED_FOREST = Forest(trees=30, regrown=30, depth=None)


class Ranking:
    """The importance of each component for one set of labels, as components are eliminated."""

    def __init__(self, components: Array, codes: Array, forest: Forest, random: np.random.Generator) -> None:
        """components: (n, c). codes: (n,) classes, with -1 for unknown."""
        self._by_component = np.ascontiguousarray(components[codes >= 0].T, np.float32)
        self._codes = codes[codes >= 0]
        self._forest = forest
        self._random = random
        self._trees: deque[Array] = deque(maxlen=forest.trees)

    def importance(self, remaining: Array) -> Array:
        """The mean decrease in impurity of each of the `remaining` components, summing to one."""
        from sklearn.tree import DecisionTreeClassifier

        table, rows = self._by_component[remaining].T, len(self._codes)

        def grow(seed: int) -> Array:
            drawn = np.random.default_rng(seed).integers(rows, size=rows)
            tree = DecisionTreeClassifier(max_depth=self._forest.depth, max_features="sqrt", random_state=seed)
            tree.fit(table, self._codes, sample_weight=np.bincount(drawn, minlength=rows), check_input=False)
            importance = np.zeros(len(self._by_component))
            importance[remaining] = tree.feature_importances_
            return importance

        count = self._forest.regrown if self._trees else self._forest.trees
        self._trees.extend(map_threads(grow, self._random.integers(2**31, size=count).tolist()))
        total = np.sum(self._trees, axis=0)[remaining]
        return total / (total.sum() or 1)
