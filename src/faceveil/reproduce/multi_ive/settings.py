"""How much of the paper's protocol to run."""

from dataclasses import dataclass

import numpy as np

from faceveil.erase.multi_ive import PUBLISHED_FOREST, Forest

PAPER_ITERATIONS = 170


@dataclass(frozen=True)
class Effort:
    """stops: how many times a run is evaluated. search_every: a grid search at every so many of those."""

    seeds: int
    stops: int
    search_every: int
    forest: Forest
    training_rows: int
    test_people: int
    search_folds: int
    epochs: int
    hidden_sizes: tuple[int, ...]
    regularisation: tuple[float, ...]
    tree_counts: tuple[int, ...]

    def stopping_points(self, iterations: int) -> list[int]:
        """Evenly spaced, from no elimination to the last: every fifth of the paper's 170 in the full setting."""
        return np.unique(np.linspace(0, iterations, self.stops).round().astype(int)).tolist()


FULL = Effort(
    seeds=10,
    stops=35,
    search_every=5,
    forest=PUBLISHED_FOREST,
    training_rows=40_000,
    test_people=6000,
    search_folds=3,
    epochs=200,
    hidden_sizes=(32, 64, 128, 256),
    regularisation=(0.001, 0.01, 0.1, 1.0, 10.0),
    tree_counts=(30, 100, 300),
)

QUICK = Effort(
    seeds=2,
    stops=6,
    search_every=6,
    forest=Forest(trees=15, regrown=1),
    training_rows=1500,
    test_people=600,
    search_folds=2,
    epochs=20,
    hidden_sizes=(16, 48),
    regularisation=(0.01, 0.1),
    tree_counts=(10, 25),
)
