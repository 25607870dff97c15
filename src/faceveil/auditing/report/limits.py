"""Limits on an audit's figures, for continuous integration."""

from collections.abc import Callable, Mapping

from faceveil._runtime.text import decimal, percent
from faceveil.auditing.measures.records import value_of
from faceveil.auditing.report.results import Results
from faceveil.errors import InputError

_FIGURES: dict[str, tuple[str, Callable[[Results], float | None]]] = {
    "max_eer": ("The EER with a stolen key", lambda found: value_of(found.main.accuracy["stolen_key"].eer)),
    "min_tmr": ("The TMR at FMR 0.1% with a stolen key", lambda found: value_of(found.main.accuracy["stolen_key"].tmr)),
    "max_fmr": ("The FMR at the threshold", lambda found: found.main.worst_errors.fmr.value),
    "max_inversion": ("Inversion without a key", lambda found: found.main.inversion.no_key.best.success.value),
    "max_dsys": ("Linkability", lambda found: found.main.linkability.best.dsys.value),
    "max_leakage": ("Leakage with a stolen key", lambda found: found.keyed_leakage),
}


def checked_limits(limits: Mapping[str, float | None]) -> dict[str, float]:
    """Those that are set."""
    given = {name: limit for name, limit in limits.items() if limit is not None}
    for name, limit in given.items():
        if name not in _FIGURES:
            raise InputError(f"Unknown limit {name!r}. Choose among {', '.join(_FIGURES)}.")
        if not 0 <= limit <= 1:
            raise InputError(f"{_flag(name)} is a fraction from 0 to 1, not {limit:g}. For 3% give 0.03.")
    return given


def broken_limits(results: Results, limits: Mapping[str, float | None]) -> list[str]:
    broken = []
    for name, limit in checked_limits(limits).items():
        title, read = _FIGURES[name]
        value, shown = read(results), decimal if name == "max_dsys" else percent
        if value is None:
            broken.append(f"{title} cannot be measured on this data, so {_flag(name)} cannot be met.")
        elif value < limit if name.startswith("min") else value > limit:
            broken.append(f"{title} is {shown(value)}, past the limit of {shown(limit)} ({_flag(name)}).")
    return broken


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
