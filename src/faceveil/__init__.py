"""Face recognition that stores no faces.

Names load on first use, so a program pays only for the parts that it calls.
"""

from importlib import import_module
from typing import Any

from faceveil.errors import *  # noqa: F403

__version__ = "0.1.0"

_HOMES = {
    "Candidate": "search.results",
    "Client": "client",
    "Decision": "template",
    "Embeddings": "embeddings",
    "Key": "keys",
    "PolyProtect": "schemes.polyprotect",
    "Profile": "profile",
    "Site": "site",
    "audit": "auditing",
    "calibrate": "fitting.profiles",
    "embed": "embedders",
    "fit": "fitting.profiles",
    "multi_ive": "fitting.erasers",
    "polyprotect": "schemes.polyprotect",
    "read": "inputs",
    "synthetic_people": "synthetic",
    "write": "inputs",
}


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return import_module("faceveil.metrics")
    if name not in _HOMES:
        raise AttributeError(f"module 'faceveil' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"faceveil.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, "metrics"})
