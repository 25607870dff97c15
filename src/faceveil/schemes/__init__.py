"""Keyed maps from a prepared vector to a template. The keyed rotation follows each of them."""

from typing import ClassVar, Protocol

from faceveil.embeddings import Array
from faceveil.schemes.diffusion import Diffusion
from faceveil.schemes.polyprotect import PolyProtect
from faceveil.schemes.rotation import Rotation


class Scheme(Protocol):
    """A frozen dataclass, whose fields the profile saves."""

    name: ClassVar[str]

    def output_dimension(self, dimension: int) -> int: ...

    def apply(self, prepared: Array, seeds: Array) -> Array:
        """The bare map: (n, d) unit rows and (n or 1, 8) seed bytes to (n, k)."""

    def estimate(self, templates: Array, seeds: Array) -> Array:
        """(n, d) rows that point nearly as the prepared vectors behind bare templates do, given their seeds."""


SCHEMES: dict[str, type[Scheme]] = {scheme.name: scheme for scheme in (Rotation, PolyProtect, Diffusion)}
