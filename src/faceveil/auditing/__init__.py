"""What protection costs, and what an attacker gets."""

from importlib import import_module
from typing import Any

_HOMES = {"audit": "run", "Report": "report"}


def __getattr__(name: str) -> Any:
    # On first use, so that a worker that needs one attack does not load them all.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
