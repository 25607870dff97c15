"""Multi-IVE (Melzi et al., 2023): zero the components that random forests find most telling."""

import warnings
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import ClassVar

import numpy as np

from faceveil._runtime.parallel import map_threads
from faceveil._runtime.progress import track
from faceveil.embeddings import Array, as_matrix
from faceveil.erase.base import Eraser
from faceveil.erase.budget import FOLDS, eer_rise, furthest_within
from faceveil.erase.components import MIN_KEPT, principal_axes, single
from faceveil.erase.faces import MIN_REPEATED_PEOPLE, LabelledFaces
from faceveil.erase.labels import MIN_CLASS_PEOPLE
from faceveil.errors import CalibrationError, InputError

VARIANTS = ("A", "B", "C", "random", "first")
DOMAINS = ("original", "pca", "ica")

_AUDITED_ELIMINATIONS = (6, 12, 24, 42, 60)


@dataclass(frozen=True, eq=False, repr=False)
class MultiIVE(Eraser):
    """An elimination order, and the point at which it stops.

    analysis: (d, c), from a centred unit vector to its components. synthesis: (c, d), the way back.
    order: every component that the fit eliminated, first to last, `step` of them an iteration.
    iterations: how many iterations of `order` this eraser applies.
    """

    name: ClassVar[str] = "multi-ive"

    attributes: tuple[str, ...]
    mean: Array
    analysis: Array
    synthesis: Array
    order: Array
    step: int
    iterations: int

    def __post_init__(self) -> None:
        self._check_shapes(mean="d", analysis="dc", synthesis="cd", order="o")
        if self.step < 1 or not 0 <= self.iterations * self.step <= len(self.order):
            raise ValueError("the eraser stops outside its elimination order")
        if not np.isin(self.order, np.arange(len(self.synthesis))).all():
            raise ValueError("the eraser's order names components that it does not have")

    @classmethod
    def fit(cls, faces: LabelledFaces, eer_budget: float, seed: int) -> "MultiIVE":
        return eliminate_within(faces, Strategy(), eer_budget, seed)

    @classmethod
    def at_strengths(cls, faces: LabelledFaces, seed: int) -> Iterator[tuple[str, "MultiIVE"]]:
        stops = [-(-count // len(faces.labels)) for count in _AUDITED_ELIMINATIONS]
        whole = eliminate(faces, Strategy(), stops[-1], seed, quiet=True)
        for stop in sorted({min(stop, whole.max_iterations) for stop in stops}):
            yield f"{stop * whole.step} components eliminated", whole.stop_at(stop)

    @property
    def max_iterations(self) -> int:
        return len(self.order) // self.step

    @property
    def eliminated(self) -> Array:
        """The part of `order` that `apply` removes."""
        return self.order[: self.iterations * self.step]

    def stop_at(self, iterations: int) -> "MultiIVE":
        """The same fit, stopped after another number of iterations."""
        if not isinstance(iterations, int | np.integer) or not 0 <= iterations <= self.max_iterations:
            raise InputError(f"This fit has {self.max_iterations} iterations. Stop at 0 to that, not {iterations}.")
        return replace(self, iterations=int(iterations))

    def components(self, vectors: Array) -> Array:
        """(n, d) unit rows -> the components that remain."""
        return (as_matrix(vectors, len(self.mean)) - self.mean) @ self._remaining[0]

    def apply(self, vectors: Array) -> Array:
        return self.components(vectors) @ self._remaining[1] + self.mean

    @cached_property
    def _remaining(self) -> tuple[Array, Array]:
        kept = np.setdiff1d(np.arange(len(self.synthesis)), self.eliminated)
        return self.analysis[:, kept], self.synthesis[kept]


@dataclass(frozen=True)
class Forest:
    """A forest of `trees` trees, each on a bootstrap of the rows and at most `depth` deep (None for no limit).

    At each iteration the `regrown` oldest trees are replaced. Removing a few components barely changes the importance
    of the others, so the older trees still count. Deep splits mostly fit noise, and take most of the time.
    """

    trees: int = 30
    regrown: int = 3
    depth: int | None = 7

    def __post_init__(self) -> None:
        if not 1 <= self.regrown <= self.trees or (self.depth is not None and self.depth < 1):
            raise InputError("A forest needs 1 <= regrown <= trees, and a depth of at least 1 or None.")


PUBLISHED_FOREST = Forest(trees=30, regrown=30, depth=None)
FORESTS = {"fast": Forest(), "published": PUBLISHED_FOREST}


@dataclass(frozen=True)
class Strategy:
    """How components are chosen for elimination. See `fv.multi_ive`."""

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
            raise InputError(f"There is no forest {self.forest!r}. Choose {' or '.join(FORESTS)}, or give a Forest.")
        check_count("locked", self.locked, least=0)
        check_count("step", self.step, least=1)
        if self.locked and self.domain != "pca":
            raise InputError("Only principal components come in an order that can be locked. Use domain='pca'.")


def eliminate_within(faces: LabelledFaces, strategy: Strategy, eer_budget: float, seed: int) -> MultiIVE:
    """The whole order, stopped at the budget, but after one iteration at least."""
    if faces.repeated_people < MIN_REPEATED_PEOPLE:
        raise CalibrationError(
            f"To stop at an EER budget, Multi-IVE needs {MIN_REPEATED_PEOPLE} people with two or more samples, and "
            f"there are {faces.repeated_people}. Add calibration data, or give fv.multi_ive its iterations."
        )
    faces.require_people(share=1 - 1 / FOLDS)
    held_out = faces.folds(FOLDS, seed) == 0
    # No second fit on everyone: it would find another order, whose cost nobody has measured.
    whole = eliminate(faces.take(~held_out), strategy, None, seed)
    rise = eer_rise(faces.take(held_out), seed)
    stops = range(1, whole.max_iterations + 1)
    return whole.stop_at(furthest_within(eer_budget, lambda stop: rise(whole.stop_at(stop)), stops))


def eliminate(
    faces: LabelledFaces, strategy: Strategy, iterations: int | None, seed: int, *, quiet: bool = False
) -> MultiIVE:
    """Run `iterations`, or as many as the components allow. `quiet` is for a task whose caller shows the progress."""
    mean, analysis, synthesis = _domain(faces, strategy.domain, seed)
    components = (faces.vectors - mean) @ analysis
    step = int(strategy.step or len(faces.labels))
    most = (components.shape[1] - max(strategy.locked, MIN_KEPT)) // step
    if most < 1:
        raise CalibrationError(
            f"These vectors have {components.shape[1]} components, too few to eliminate {step} with "
            f"{strategy.locked} locked. Lock fewer, or check that the vectors differ."
        )
    count = int(most if iterations is None else min(iterations, most))
    picks = _picks(components, faces, strategy, step, np.random.default_rng(seed))
    first = islice(picks, count * step)
    order = np.fromiter(first if quiet else track(first, "Eliminating components", count * step), np.int64)
    return MultiIVE(tuple(faces.labels), single(mean), single(analysis), single(synthesis), order, step, count)


def _picks(
    components: Array, faces: LabelledFaces, strategy: Strategy, step: int, random: np.random.Generator
) -> Iterator[int]:
    remaining = np.arange(components.shape[1])
    if strategy.variant in ("first", "random"):
        free = remaining[strategy.locked :]
        yield from (free if strategy.variant == "first" else random.permutation(free)).tolist()
        return

    targets = [_combined(faces)] if strategy.variant == "B" else [labels.codes for labels in faces.labels.values()]
    rankings = [Ranking(components, codes, strategy.forest, random) for codes in targets]
    turns = [[ranking] for ranking in rankings] if strategy.variant == "A" else [rankings]
    if step % len(turns):
        raise InputError(f"Variant A shares its step among {len(turns)} attributes. Use a multiple of that.")
    while True:
        for turn in turns:
            importance = sum(ranking.importance(remaining) for ranking in turn)
            # Locked components stay in the forests, and are only passed over here.
            ranked = remaining[np.argsort(-importance, kind="stable")]
            chosen = ranked[ranked >= strategy.locked][: step // len(turns)]
            yield from chosen.tolist()
            remaining = np.setdiff1d(remaining, chosen)


def _combined(faces: LabelledFaces) -> Array:
    """A class for each combination of labels that occurs; -1 where any label is unknown."""
    table = np.stack([labels.codes for labels in faces.labels.values()], axis=1)
    complete = (table >= 0).all(axis=1)
    if len(np.unique(faces.persons[complete])) < 2 * MIN_CLASS_PEOPLE:
        raise CalibrationError(
            f"Variant B needs {2 * MIN_CLASS_PEOPLE} people who have every label. Use variant A or C, which don't."
        )
    return np.where(complete, np.unique(table, axis=0, return_inverse=True)[1], -1)


def check_count(name: str, value: int | None, *, least: int) -> None:
    if value is not None and (not isinstance(value, int | np.integer) or value < least):
        raise InputError(f"{name} must be a whole number, at least {least}; found {value!r}.")


class Ranking:
    """The importance of each component for one set of labels, as components are eliminated."""

    def __init__(self, components: Array, codes: Array, forest: Forest, random: np.random.Generator) -> None:
        """components: (n, c). codes: (n,) classes, with -1 for unknown."""
        self._by_component = np.ascontiguousarray(components[codes >= 0].T, np.float32)
        self._codes = codes[codes >= 0]
        self._forest = forest
        self._random = random
        self._trees: deque[Array] = deque(maxlen=forest.trees)

    def importance(self, remaining: Array) -> Array:
        """The mean decrease in impurity of each of the `remaining` components, summing to one."""
        from sklearn.tree import DecisionTreeClassifier

        table, rows = self._by_component[remaining].T, len(self._codes)

        def grow(seed: int) -> Array:
            drawn = np.random.default_rng(seed).integers(rows, size=rows)
            tree = DecisionTreeClassifier(max_depth=self._forest.depth, max_features="sqrt", random_state=seed)
            tree.fit(table, self._codes, sample_weight=np.bincount(drawn, minlength=rows), check_input=False)
            importance = np.zeros(len(self._by_component))
            importance[remaining] = tree.feature_importances_
            return importance

        count = self._forest.regrown if self._trees else self._forest.trees
        self._trees.extend(map_threads(grow, self._random.integers(2**31, size=count).tolist()))
        total = np.sum(self._trees, axis=0)[remaining]
        return total / (total.sum() or 1)


def standardisation(faces: LabelledFaces) -> tuple[Array, Array]:
    """Each feature's mean and standard deviation; 1 for a constant feature."""
    mean = faces.weights @ faces.vectors
    scale = np.sqrt(faces.weights @ (faces.vectors - mean) ** 2)
    return mean, np.where(scale > 1e-7, scale, 1.0)


def _domain(faces: LabelledFaces, domain: str, seed: int) -> tuple[Array, Array, Array]:
    """The mean, analysis and synthesis of a `MultiIVE`. There are as many components as the data has rank."""
    mean, scale = standardisation(faces)
    if domain == "original":
        return mean, np.diag(1 / scale), np.diag(scale)
    standard = (faces.vectors - mean) / scale
    variances, axes = principal_axes(standard, faces.weights)
    forward, back = axes, axes.T
    if domain == "ica" and len(variances) > 1:
        spread = np.sqrt(variances)
        turn = _unmixing(standard @ axes / spread, seed)
        forward, back = axes / spread @ turn.T, turn @ (axes * spread).T
    return mean, forward / scale[:, None], back * scale


def _unmixing(white: Array, seed: int) -> Array:
    from sklearn.decomposition import FastICA
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings():
        # Most directions of an embedding are Gaussian, and there no rotation is the one to converge to.
        warnings.simplefilter("ignore", ConvergenceWarning)
        turn = FastICA(whiten=False, random_state=seed).fit(white.astype(np.float32)).components_
    # Exactly orthogonal in double precision, so that the way back is the transpose.
    left, _, right = np.linalg.svd(turn.astype(np.float64))
    return left @ right
