"""Leakage against EER, for each eraser at several strengths."""

from collections.abc import Callable, Iterator

from faceveil.auditing.leakage.attack import QUICK_ATTACKERS, attack, quick_leakage
from faceveil.embeddings import unit
from faceveil.erase import Eraser, Leace, MultiIVE, Transport
from faceveil.errors import CalibrationError
from faceveil.fitting.erasers.budget import erased_eer
from faceveil.fitting.erasers.cohort import Cohort
from faceveil.fitting.erasers.ive import Recipe, eliminate
from faceveil.fitting.erasers.leace import fit_leace
from faceveil.fitting.erasers.transport import transports

_STRENGTHS = (0, 8, 16, 30)
_ELIMINATED = (6, 12, 24, 42, 60)


def _transports(cohort: Cohort, seed: int) -> Iterator[tuple[str, Eraser]]:
    fit = transports(cohort)
    return ((f"{strength}% of directions discarded", fit(strength)) for strength in _STRENGTHS)


def _leace(cohort: Cohort, seed: int) -> Iterator[tuple[str, Eraser]]:
    yield "", fit_leace(cohort)


def _multi_ive(cohort: Cohort, seed: int) -> Iterator[tuple[str, Eraser]]:
    stops = [-(-count // len(cohort.labels)) for count in _ELIMINATED]
    whole = eliminate(cohort, Recipe(), stops[-1], seed, quiet=True)
    for stop in sorted({min(stop, whole.max_iterations) for stop in stops}):
        yield f"{stop * whole.step} components eliminated", whole.stop_at(stop)


FAMILIES: dict[str, Callable[[Cohort, int], Iterator[tuple[str, Eraser]]]] = {
    MultiIVE.name: _multi_ive,
    Transport.name: _transports,
    Leace.name: _leace,
}


def curve(method: str, fitting: Cohort, judges: Cohort, pairs: Cohort, seed: int) -> list[dict[str, float | str]]:
    """Points from the weakest setting to the strongest; none if these people cannot support the eraser.

    Leakage is measured on `judges`, and the EER on `pairs`.
    """
    try:
        erasers = list(FAMILIES[method](fitting, seed))
    except CalibrationError:
        return []
    points: list[dict[str, float | str]] = []
    for setting, eraser in erasers:
        erased = unit(eraser.apply(judges.vectors))
        leakage = quick_leakage(attack(erased, judges, list(fitting.labels), QUICK_ATTACKERS, seed))
        error = erased_eer(eraser.apply(pairs.vectors), pairs.persons)
        points.append({"setting": setting, "eer": error, "leakage": leakage})
    return points
