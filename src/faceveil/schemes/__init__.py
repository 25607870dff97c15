"""Keyed maps from a prepared vector to a template. The keyed rotation follows each of them."""

from faceveil.schemes.base import Scheme
from faceveil.schemes.diffusion import Diffusion
from faceveil.schemes.polyprotect import PolyProtect
from faceveil.schemes.rotation import Rotation

SCHEMES: dict[str, type[Scheme]] = {scheme.name: scheme for scheme in (Rotation, PolyProtect, Diffusion)}
