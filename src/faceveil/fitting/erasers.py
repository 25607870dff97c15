"""Fitting an eraser to a table of people: `fv.fit_eraser` and `fv.multi_ive`. The methods are in `faceveil.erase`."""

import numbers
from collections.abc import Sequence

from faceveil._runtime.paths import quoted
from faceveil.embeddings import Embeddings
from faceveil.erase import ERASERS, Eraser, Transport
from faceveil.erase.base import EER_BUDGET
from faceveil.erase.faces import gather
from faceveil.erase.labels import AGE_BANDS
from faceveil.erase.multi_ive import FORESTS, Forest, MultiIVE, Strategy, check_count, eliminate, eliminate_within
from faceveil.errors import InputError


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
    if (method := method or Transport.name) not in ERASERS:
        raise InputError(f"There is no eraser {quoted(method)}. Choose from {', '.join(ERASERS)}.")
    budget = _checked_budget(eer_budget)
    return ERASERS[method].fit(gather(people, attributes, calibration, age_bands, seed), budget, seed)


def multi_ive(
    people: Embeddings,
    attributes: str | Sequence[str],
    *,
    variant: str = "A",
    domain: str = "pca",
    iterations: int | None = None,
    locked: int = 0,
    step: int | None = None,
    forest: Forest | str = "fast",
    eer_budget: float | None = None,
    calibration: Embeddings | None = None,
    age_bands: Sequence[float] = AGE_BANDS,
    seed: int = 0,
) -> MultiIVE:
    """Fit Multi-IVE; with one attribute, the original IVE. `.order` lists the eliminated components.

    variant: "A" ranks for each attribute in turn, "B" for their combined classes, "C" by their summed importances.
        The baselines are "random" order and the "first" components.
    iterations: capped so that two components remain. Without it the whole order is found, and the eraser stops
        where the EER of held-out people has risen by `eer_budget`. `.stop_at` picks another point.
    locked: how many leading principal components are never eliminated.
    step: components eliminated in an iteration; by default one for each attribute.
    forest: "fast", "published" or a Forest.
    calibration: people with several samples each, for the budget, if `people` has none.
    """
    strategy = Strategy(variant, domain, locked, step, FORESTS.get(forest, forest))  # type: ignore[arg-type]
    check_count("iterations", iterations, least=0)
    if iterations is None:
        faces = gather(people, attributes, calibration, age_bands, seed)
        return eliminate_within(faces, strategy, _checked_budget(eer_budget), seed)
    if eer_budget is not None:
        raise InputError("Give iterations or eer_budget, not both: each says where to stop.")
    return eliminate(gather(people, attributes, None, age_bands, seed), strategy, iterations, seed)


def _checked_budget(budget: float | None) -> float:
    if budget is None:
        return EER_BUDGET
    if not isinstance(budget, numbers.Real) or not 0 <= budget < 0.5:
        raise InputError(
            f"The EER budget is a fraction from 0 to under 0.5, such as {EER_BUDGET}; found {quoted(budget)}."
        )
    return float(budget)
