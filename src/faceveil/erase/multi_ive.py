"""Multi-IVE (Melzi et al., 2023) once fitted: zero some components, and return to the original domain."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from faceveil.embeddings import Array, as_matrix
from faceveil.erase.shapes import check_shapes
from faceveil.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class MultiIVE:
    """An elimination order, and the point at which it stops.

    analysis: (d, c), from a centred unit vector to its components. synthesis: (c, d), the way back.
    order: every component that the fit eliminated, first to last, `step` of them an iteration.
    iterations: how many iterations of `order` this eraser applies.
    """

    name: ClassVar[str] = "multi-ive"

    attributes: tuple[str, ...]
    mean: Array
    analysis: Array
    synthesis: Array
    order: Array
    step: int
    iterations: int

    def __post_init__(self) -> None:
        sizes = check_shapes(
            {
                "mean": (self.mean, "d"),
                "analysis": (self.analysis, "dc"),
                "synthesis": (self.synthesis, "cd"),
                "order": (self.order, "o"),
            }
        )
        if self.step < 1 or not 0 <= self.iterations * self.step <= sizes["o"]:
            raise ValueError("the eraser stops outside its elimination order")
        if not np.isin(self.order, np.arange(sizes["c"])).all():
            raise ValueError("the eraser's order names components that it does not have")

    @property
    def max_iterations(self) -> int:
        return len(self.order) // self.step

    @property
    def eliminated(self) -> Array:
        """The part of `order` that `apply` removes."""
        return self.order[: self.iterations * self.step]

    def stop_at(self, iterations: int) -> "MultiIVE":
        """The same fit, stopped after another number of iterations."""
        if not isinstance(iterations, int | np.integer) or not 0 <= iterations <= self.max_iterations:
            raise InputError(f"This fit has {self.max_iterations} iterations. Stop at 0 to that, not {iterations}.")
        return replace(self, iterations=int(iterations))

    def components(self, vectors: Array) -> Array:
        """(n, d) unit rows -> the components that remain."""
        return (as_matrix(vectors, len(self.mean)) - self.mean) @ self._remaining[0]

    def apply(self, vectors: Array) -> Array:
        """(n, d) unit rows -> (n, d), in the original domain."""
        return self.components(vectors) @ self._remaining[1] + self.mean

    @cached_property
    def _remaining(self) -> tuple[Array, Array]:
        kept = np.setdiff1d(np.arange(len(self.synthesis)), self.eliminated)
        return self.analysis[:, kept], self.synthesis[kept]
