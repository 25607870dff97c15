"""Fitting an eraser by its name."""

from collections.abc import Callable, Sequence

from faceveil._runtime.paths import quoted
from faceveil.embeddings import Embeddings
from faceveil.erase import Eraser, Leace, MultiIVE, Transport
from faceveil.errors import InputError
from faceveil.fitting.erasers.budget import checked_budget
from faceveil.fitting.erasers.cohort import Cohort, gather
from faceveil.fitting.erasers.ive import Recipe, eliminate_within
from faceveil.fitting.erasers.labels import AGE_BANDS
from faceveil.fitting.erasers.leace import fit_leace
from faceveil.fitting.erasers.transport import fit_transport

METHODS: dict[str, Callable[[Cohort, float, int], Eraser]] = {
    Transport.name: fit_transport,
    Leace.name: lambda cohort, eer_budget, seed: fit_leace(cohort),
    MultiIVE.name: lambda cohort, eer_budget, seed: eliminate_within(cohort, Recipe(), eer_budget, seed),
}
DEFAULT_METHOD = Transport.name


def fit_eraser(
    people: Embeddings,
    attributes: str | Sequence[str],
    method: str | None = None,
    *,
    calibration: Embeddings | None = None,
    eer_budget: float | None = None,
    age_bands: Sequence[float] = AGE_BANDS,
    seed: int = 0,
) -> Eraser:
    """An eraser of the named columns of `people`, to give to `fv.fit` as `eraser=`.

    calibration: people with several samples each, used if `people` has too few of those.
    eer_budget: how much the EER of held-out people may rise, as a fraction. LEACE has no strength to choose.
    age_bands: the ages at which a new class starts, for a column of ages in years.
    """
    if (method := method or DEFAULT_METHOD) not in METHODS:
        raise InputError(f"There is no eraser {quoted(method)}. Choose from {', '.join(METHODS)}.")
    budget = checked_budget(eer_budget)
    return METHODS[method](gather(people, attributes, calibration, age_bands, seed), budget, seed)
