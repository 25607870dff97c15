"""The erasers, beside Multi-IVE's published recipe: a new 30-tree scikit-learn forest for every component."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier

import faceveil as fv
from benchmarks.harness import FACEVEIL, Cost, Result, Size, measure, measure_command
from faceveil.embeddings import unit
from faceveil.erase import MultiIVE
from faceveil.fitting.erasers import fit_eraser
from faceveil.inputs import write

ATTRIBUTES = ["sex", "age", "ethnicity"]
PEER = "the published recipe, one thread"

_ROWS = {"small": 400, "usual": 2722, "large": 27_220}
_VECTORS = {"small": 2000, "usual": 100_000, "large": 1_000_000}


def run(size: Size, folder: Path) -> Iterator[Result]:
    dimension = 32 if size == "small" else 512
    people = fv.synthetic_people(_ROWS[size] // 2, samples=2, dimension=dimension)
    described = f"{len(people):,} x {dimension}"

    fits: list[MultiIVE] = []
    ours = measure(lambda: fits.append(fv.multi_ive(people, ATTRIBUTES, iterations=170)))
    published = _published_fit(fits[0], people)
    note = f"peer: {len(fits[0].order)} forests, scaled from 9"
    yield Result(f"Multi-IVE, {fits[0].iterations} iterations", "API", described, ours, PEER, published, note)

    erasers = []
    ours = measure(lambda: erasers.append(fit_eraser(people, ATTRIBUTES)))
    yield Result("fit the default eraser", "API", described, ours, PEER, published, note)
    if size != "small":
        write(people, folder / "people.npz")
        words = "init", "people.npz", "--erase", ",".join(ATTRIBUTES), "--site", "site"
        ours = measure_command(*FACEVEIL, *words, folder=folder)
        yield Result("fit the default eraser", "CLI", described, ours, PEER, published, note)

    vectors = np.resize(unit(people.vectors), (_VECTORS[size], dimension))
    part = vectors[:20_000]
    theirs = measure(_published_apply(fits[0], people, part), repeats=3, scale=len(vectors) / len(part))
    ours = measure(partial(erasers[0].apply, vectors), repeats=3)
    peer = "Multi-IVE through scikit-learn's scaler and PCA"
    yield Result("apply the default eraser", "API", f"{len(vectors):,} x {dimension}", ours, peer, theirs)


def _published_fit(fit: MultiIVE, people: fv.Embeddings) -> Cost:
    """Forests get cheaper as components go, so they are timed in the middle of each third of the run."""
    tables = [fit.stop_at(fit.iterations * sixths // 6).components(unit(people.vectors)) for sixths in (1, 3, 5)]

    def forests() -> None:
        for table in tables:
            for name in ATTRIBUTES:
                RandomForestClassifier(30).fit(table, people.attributes[name])

    return measure(forests, scale=len(fit.order) / (len(tables) * len(ATTRIBUTES)))


def _published_apply(fit: MultiIVE, people: fv.Embeddings, vectors: np.ndarray):
    from sklearn.decomposition import PCA
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    domain = make_pipeline(StandardScaler(), PCA()).fit(unit(people.vectors))

    def apply() -> np.ndarray:
        components = domain.transform(vectors)
        components[:, fit.order[:24]] = 0
        return domain.inverse_transform(components)

    return apply
