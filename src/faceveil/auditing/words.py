"""Figures and names as a reader sees them."""

from faceveil._runtime.text import decimal, percent
from faceveil.auditing.estimates import Section

SCENARIOS = {"unprotected": "Unprotected", "own_key": "Own keys", "stolen_key": "Stolen key"}
ATTACKS = {
    "mean_face": "Guess the mean face",
    "keyless_inverter": "Learned inverter",
    "keyless_inverter_control": "Learned inverter on someone else's template",
    "slot_guessing": "Slot guessing",
    "slot_guessing_control": "Slot guessing on someone else's template",
    "learned_inverter": "Learned inverter",
    "cosine_solver": "Cosine solver with a prior",
    "csa": "Constrained similarity attack",
    "paper_solver": "The paper's solver (Levenberg-Marquardt)",
    "matcher": "The matcher's own score",
    "learned_linker": "Learned linker",
}

_LEVELS = {"holds": "Holds", "limited": "Limited", "exposed": "Exposed", "unknown": "Unknown"}
_COSTS = {"holds": "Little", "limited": "Some", "unknown": "Unknown"}


def level(verdict: Section) -> str:
    return (_COSTS if verdict["threat"] == "cost" else _LEVELS)[verdict["level"]]


def interval(section: Section, name: str) -> str:
    """The interval of a figure, such as "1.2-1.9%"."""
    if (bounds := section.get(f"{name}_interval")) is None:
        return ""
    low, high = map(decimal if name in ("dsys", "floor") else percent, bounds)
    return f"{low.removesuffix('%')}\N{EN DASH}{high}"
