"""One run of the paper's protocol (sections 4.4 and 4.5): eliminate, then verify and estimate at each stop."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from faceveil.embeddings import Array
from faceveil.erase.faces import LabelledFaces
from faceveil.erase.multi_ive import Strategy, eliminate, standardisation
from faceveil.metrics import eer
from faceveil.reproduce.multi_ive.databases import Setup
from faceveil.reproduce.multi_ive.settings import PAPER_ITERATIONS, Effort

CLASSIFIERS = ("MLP", "SVM", "LogReg", "ET")

_NON_MATED_EACH = 10
_TEST_SHARE = 0.3


@dataclass(frozen=True, eq=False)
class Run:
    setup: Setup
    strategy: Strategy
    classifiers: tuple[str, ...]
    seed: int


def evaluate(settings: Effort, run: Run) -> dict[str, Any]:
    """Lists with a value for each stop: `eliminated`, `eer[test]` and `accuracy[classifier][attribute][test]`."""
    whole = eliminate(run.setup.training, run.strategy, PAPER_ITERATIONS, run.seed, quiet=True)
    stops = settings.stopping_points(whole.max_iterations)
    mean, scale = standardisation(run.setup.training)
    random = np.random.default_rng(run.seed)

    def secured(vectors: Array, stop: int) -> Array:
        eraser = whole.stop_at(stop)
        if run.strategy.domain == "original":
            return eraser.components(vectors)
        return ((eraser.apply(vectors) - mean) / scale).astype(np.float32)

    errors: dict[str, list[float]] = {}
    accuracy: dict[str, dict[str, dict[str, list[float]]]] = {name: {} for name in run.classifiers}
    for test, faces in run.setup.tests.items():
        if faces.repeated_people and faces.people > 1:
            rows, mated, non_mated = _pairs(faces, settings.test_people, random)
            errors[test] = [_eer(secured(faces.vectors[rows], stop), mated, non_mated) for stop in stops]
        for attribute, labels in faces.labels.items():
            rows = _balanced(faces, labels.codes, settings.test_people, random)
            tables = [secured(faces.vectors[rows], stop) for stop in stops]
            for name in run.classifiers:
                estimates = _accuracies(name, tables, labels.codes[rows], settings, run.seed)
                accuracy[name].setdefault(attribute, {})[test] = estimates
    return {"eliminated": [stop * whole.step for stop in stops], "eer": errors, "accuracy": accuracy}


def _pairs(faces: LabelledFaces, people: int, random: np.random.Generator) -> tuple[Array, Array, Array]:
    """Rows of people with several samples; among them all mated pairs, and ten non-mated ones for each person."""
    sizes = np.bincount(faces.persons)
    chosen = random.permutation(np.flatnonzero(sizes > 1) if faces.repeated_people > 1 else len(sizes))[:people]
    rows = np.flatnonzero(np.isin(faces.persons, chosen))
    rows = rows[np.argsort(faces.persons[rows], kind="stable")]
    counts = sizes[np.sort(chosen)]
    starts = np.cumsum(counts) - counts
    mated = np.hstack([start + np.array(np.triu_indices(n, 1)) for start, n in zip(starts, counts, strict=True)])
    own = np.repeat(np.arange(len(counts)), _NON_MATED_EACH)
    other = (own + random.integers(1, len(counts), len(own))) % len(counts)
    return rows, mated, np.array([starts[own], starts[other] + random.integers(counts[other])])


def _eer(vectors: Array, mated: Array, non_mated: Array) -> float:
    genuine, impostor = (-np.linalg.norm(vectors[a] - vectors[b], axis=1) for a, b in (mated, non_mated))
    return eer(genuine=genuine, impostor=impostor)


def _balanced(faces: LabelledFaces, codes: Array, people: int, random: np.random.Generator) -> Array:
    """One row a person, and equally many people of each class."""
    shuffled = random.permutation(np.flatnonzero(codes >= 0))
    rows = random.permutation(shuffled[np.unique(faces.persons[shuffled], return_index=True)[1]])
    classes, counts = np.unique(codes[rows], return_counts=True)
    each = min(counts.min(), max(people // len(classes), 10))
    return np.concatenate([rows[codes[rows] == code][:each] for code in classes])


def _accuracies(name: str, tables: list[Array], codes: Array, settings: Effort, seed: int) -> list[float]:
    """The classifier is trained anew at every stop, with the setting that the last grid search chose."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.model_selection import GridSearchCV, train_test_split

    train, test = train_test_split(np.arange(len(codes)), test_size=_TEST_SHARE, stratify=codes, random_state=seed)
    model, grid = _classifier(name, settings)
    model.set_params(random_state=seed)
    accuracies = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        for number, table in enumerate(tables):
            if number % settings.search_every == 0:
                search = GridSearchCV(model, grid, cv=settings.search_folds, refit=False)
                model.set_params(**search.fit(table[train], codes[train]).best_params_)
            accuracies.append(model.fit(table[train], codes[train]).score(table[test], codes[test]))
    return accuracies


def _classifier(name: str, settings: Effort) -> tuple[Any, object]:
    from sklearn.ensemble import ExtraTreesClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.neural_network import MLPClassifier
    from sklearn.svm import LinearSVC

    # scikit-learn's own rate at its own 200 epochs, and a higher one for fewer.
    mlp = MLPClassifier(max_iter=settings.epochs, learning_rate_init=0.2 / settings.epochs)
    return {
        "MLP": (mlp, {"hidden_layer_sizes": settings.hidden_sizes}),
        "SVM": (LinearSVC(max_iter=5 * settings.epochs), {"C": settings.regularisation}),
        "LogReg": (LogisticRegression(max_iter=5 * settings.epochs), {"C": settings.regularisation}),
        "ET": (ExtraTreesClassifier(), {"n_estimators": settings.tree_counts}),
    }[name]
