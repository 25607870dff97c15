"""Limits on an audit's figures, for continuous integration."""

from collections.abc import Mapping

from faceveil._runtime.text import decimal, percent
from faceveil.auditing.leakage.section import Leakage
from faceveil.auditing.measures.records import value_of
from faceveil.auditing.report.results import Results
from faceveil.errors import InputError

_TITLES = {
    "max_eer": "The EER with a stolen key",
    "min_tmr": "The TMR at FMR 0.1% with a stolen key",
    "max_fmr": "The FMR at the threshold",
    "max_inversion": "Inversion without a key",
    "max_dsys": "Linkability",
    "max_leakage": "Leakage with a stolen key",
}


def checked_limits(limits: Mapping[str, float | None]) -> dict[str, float]:
    """Those that are set."""
    given = {name: limit for name, limit in limits.items() if limit is not None}
    for name, limit in given.items():
        if name not in _TITLES:
            raise InputError(f"Unknown limit {name!r}. Choose among {', '.join(_TITLES)}.")
        if not 0 <= limit <= 1:
            raise InputError(f"{_flag(name)} is a fraction from 0 to 1, not {limit:g}. For 3% give 0.03.")
    return given


def broken_limits(results: Results, limits: Mapping[str, float | None]) -> list[str]:
    main, broken = results.main, []
    figures = {
        "max_eer": value_of(main.accuracy["stolen_key"].eer),
        "min_tmr": value_of(main.accuracy["stolen_key"].tmr),
        "max_fmr": main.worst_errors.fmr.value,
        "max_inversion": main.inversion.no_key.best.success.value,
        "max_dsys": main.linkability.best.dsys.value,
        "max_leakage": results.leakage.mean.stolen_key if isinstance(results.leakage, Leakage) else None,
    }
    for name, limit in checked_limits(limits).items():
        title, value, shown = _TITLES[name], figures[name], decimal if name == "max_dsys" else percent
        if value is None:
            broken.append(f"{title} cannot be measured on this data, so {_flag(name)} cannot be met.")
        elif value < limit if name.startswith("min") else value > limit:
            broken.append(f"{title} is {shown(value)}, past the limit of {shown(limit)} ({_flag(name)}).")
    return broken


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
