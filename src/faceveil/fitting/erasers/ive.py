"""Fitting Multi-IVE (Melzi et al., 2023): eliminate the components that random forests find most telling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from faceveil._runtime.progress import track
from faceveil.embeddings import Array, Embeddings
from faceveil.erase import MultiIVE
from faceveil.errors import CalibrationError, InputError
from faceveil.fitting.erasers.budget import FOLDS, checked_budget, eer_rise, furthest_within
from faceveil.fitting.erasers.cohort import MIN_REPEATED_PEOPLE, Cohort, gather
from faceveil.fitting.erasers.components import MIN_KEPT, single
from faceveil.fitting.erasers.domains import DOMAINS, fit_domain
from faceveil.fitting.erasers.forest import PUBLISHED_FOREST, Forest, Ranking
from faceveil.fitting.erasers.labels import AGE_BANDS, MIN_CLASS_PEOPLE

VARIANTS = ("A", "B", "C", "random", "first")

_FORESTS = {"fast": Forest(), "published": PUBLISHED_FOREST}


@dataclass(frozen=True)
class Recipe:
    """See `multi_ive`."""

    variant: str = "A"
    domain: str = "pca"
    locked: int = 0
    step: int | None = None
    forest: Forest = field(default_factory=Forest)

    def __post_init__(self) -> None:
        if self.variant not in VARIANTS:
            raise InputError(f"There is no variant {self.variant!r}. Choose from {', '.join(VARIANTS)}.")
        if self.domain not in DOMAINS:
            raise InputError(f"There is no domain {self.domain!r}. Choose from {', '.join(DOMAINS)}.")
        if not isinstance(self.forest, Forest):
            raise InputError(f"There is no forest {self.forest!r}. Choose {' or '.join(_FORESTS)}, or give a Forest.")
        _check_count("locked", self.locked, least=0)
        _check_count("step", self.step, least=1)
        if self.locked and self.domain != "pca":
            raise InputError("Only principal components come in an order that can be locked. Use domain='pca'.")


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
    recipe = Recipe(variant, domain, locked, step, _FORESTS.get(forest, forest))  # type: ignore[arg-type]
    _check_count("iterations", iterations, least=0)
    if iterations is None:
        cohort = gather(people, attributes, calibration, age_bands, seed)
        return eliminate_within(cohort, recipe, checked_budget(eer_budget), seed)
    if eer_budget is not None:
        raise InputError("Give iterations or eer_budget, not both: each says where to stop.")
    return eliminate(gather(people, attributes, None, age_bands, seed), recipe, iterations, seed)


def eliminate_within(cohort: Cohort, recipe: Recipe, eer_budget: float, seed: int) -> MultiIVE:
    """The whole order, stopped at the budget, but after one iteration at least."""
    if cohort.repeated_people < MIN_REPEATED_PEOPLE:
        raise CalibrationError(
            f"To stop at an EER budget, Multi-IVE needs {MIN_REPEATED_PEOPLE} people with two or more samples, and "
            f"there are {cohort.repeated_people}. Add calibration data, or give fv.multi_ive its iterations."
        )
    cohort.require_people(share=1 - 1 / FOLDS)
    held_out = cohort.folds(FOLDS, seed) == 0
    # No second fit on everyone: it would find another order, whose cost nobody has measured.
    whole = eliminate(cohort.take(~held_out), recipe, None, seed)
    rise = eer_rise(cohort.take(held_out), seed)
    stops = range(1, whole.max_iterations + 1)
    return whole.stop_at(furthest_within(eer_budget, lambda stop: rise(whole.stop_at(stop)), stops))


def eliminate(cohort: Cohort, recipe: Recipe, iterations: int | None, seed: int, *, quiet: bool = False) -> MultiIVE:
    """Run `iterations`, or as many as the components allow. `quiet` is for a task whose caller shows the progress."""
    domain = fit_domain(cohort, recipe.domain, seed)
    components = (cohort.vectors - domain.mean) @ domain.analysis
    step = int(recipe.step or len(cohort.labels))
    most = (components.shape[1] - max(recipe.locked, MIN_KEPT)) // step
    if most < 1:
        raise CalibrationError(
            f"These vectors have {components.shape[1]} components, too few to eliminate {step} with "
            f"{recipe.locked} locked. Lock fewer, or check that the vectors differ."
        )
    count = int(most if iterations is None else min(iterations, most))
    picks = _picks(components, cohort, recipe, step, np.random.default_rng(seed))
    first = islice(picks, count * step)
    order = np.fromiter(first if quiet else track(first, "Eliminating components", count * step), np.int64)
    mean, analysis, synthesis = map(single, (domain.mean, domain.analysis, domain.synthesis))
    return MultiIVE(tuple(cohort.labels), mean, analysis, synthesis, order, step, count)


def _picks(components: Array, cohort: Cohort, recipe: Recipe, step: int, random: np.random.Generator) -> Iterator[int]:
    remaining = np.arange(components.shape[1])
    if recipe.variant in ("first", "random"):
        free = remaining[recipe.locked :]
        yield from (free if recipe.variant == "first" else random.permutation(free)).tolist()
        return

    targets = [_combined(cohort)] if recipe.variant == "B" else [labels.codes for labels in cohort.labels.values()]
    rankings = [Ranking(components, codes, recipe.forest, random) for codes in targets]
    turns = [[ranking] for ranking in rankings] if recipe.variant == "A" else [rankings]
    if step % len(turns):
        raise InputError(f"Variant A shares its step among {len(turns)} attributes. Use a multiple of that.")
    while True:
        for turn in turns:
            importance = sum(ranking.importance(remaining) for ranking in turn)
            # Locked components stay in the forests, and are only passed over here.
            ranked = remaining[np.argsort(-importance, kind="stable")]
            chosen = ranked[ranked >= recipe.locked][: step // len(turns)]
            yield from chosen.tolist()
            remaining = np.setdiff1d(remaining, chosen)


def _combined(cohort: Cohort) -> Array:
    """A class for each combination of labels that occurs; -1 where any label is unknown."""
    table = np.stack([labels.codes for labels in cohort.labels.values()], axis=1)
    complete = (table >= 0).all(axis=1)
    if len(np.unique(cohort.persons[complete])) < 2 * MIN_CLASS_PEOPLE:
        raise CalibrationError(
            f"Variant B needs {2 * MIN_CLASS_PEOPLE} people who have every label. Use variant A or C, which don't."
        )
    return np.where(complete, np.unique(table, axis=0, return_inverse=True)[1], -1)


def _check_count(name: str, value: int | None, *, least: int) -> None:
    if value is not None and (not isinstance(value, int | np.integer) or value < least):
        raise InputError(f"{name} must be a whole number, at least {least}; found {value!r}.")
