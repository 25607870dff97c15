"""What every scheme offers. A new one writes `apply` and `estimate`; the defaults for the rest are safe, if slow."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from faceveil.embeddings import Array, unit

# The (n, k) codes of bare templates and their keys' `search_extras`, to (n, q) scores in steps of each row's code.
Scorer = Callable[[Array, Array], Array]


class Polynomial(NamedTuple):
    """What the PolyProtect paper's solver needs to know of a map."""

    overlap: int
    parameters: Callable[[Array], tuple[Array, Array]]  # seeds -> coefficients, exponents


class Scheme(ABC):
    """Subclass it with a frozen dataclass, whose fields the profile saves."""

    name: ClassVar[str]
    # True if a bare template is the prepared vector itself, so that no key changes any score.
    is_identity: ClassVar[bool] = False
    # How many keys calibration tries, to find those under which strangers look most alike.
    keys_to_screen: ClassVar[int] = 64
    # For a scheme that is learnt, its "module:function(prepared, people, seed=)". Only fitting imports it.
    trainer: ClassVar[str | None] = None

    @abstractmethod
    def apply(self, prepared: Array, seeds: Array) -> Array:
        """The bare map: (n, d) unit rows and (n or 1, 8) seed bytes to (n, k)."""

    @abstractmethod
    def estimate(self, templates: Array, seeds: Array) -> Array:
        """(n, d) rows that point nearly as the prepared vectors behind bare templates do, given their seeds."""

    def output_dimension(self, dimension: int) -> int:
        return dimension

    def search_extras(self, seeds: Array) -> Array:
        """(n, any): what `search_scorer` needs to know about each of these keys."""
        return seeds

    def search_scorer(self, probes: Array) -> Scorer:
        """A search's first pass for (q, d) prepared probes. By default it maps each probe under every key."""

        def score(codes: Array, seeds: Array) -> Array:
            repeated = (np.broadcast_to(probe, (len(codes), len(probe))) for probe in probes)
            return np.column_stack([np.vecdot(unit(self.apply(rows, seeds)), codes) for rows in repeated])

        return score

    @property
    def polynomial(self) -> Polynomial | None:
        """Where the bare map is the PolyProtect paper's, so that the audit can run that paper's attack."""
        return None
