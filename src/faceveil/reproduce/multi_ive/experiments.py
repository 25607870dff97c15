"""Which runs each experiment needs. A run that several need is made once."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from pathlib import PurePath
from typing import Any

from faceveil._runtime.files import PathLike
from faceveil._runtime.parallel import Scheduler
from faceveil.embeddings import Embeddings
from faceveil.erase.multi_ive import Strategy
from faceveil.reproduce.multi_ive.databases import Setup, setups
from faceveil.reproduce.multi_ive.evaluation import CLASSIFIERS, Run, evaluate
from faceveil.reproduce.multi_ive.figures import Series, compare, compare_classifiers
from faceveil.reproduce.multi_ive.settings import QUICK, Effort
from faceveil.reproduce.output import Output

_TRANSFORMATIONS = {
    "original": Strategy(domain="original"),
    "original, random baseline": Strategy("random", "original"),
    "ICA": Strategy(domain="ica"),
    "PCA": Strategy(),
    "PCA, random baseline": Strategy("random"),
    "PCA, first-components baseline": Strategy("first"),
    "PCA, k = 3": Strategy(locked=3),
    "PCA, k = 5": Strategy(locked=5),
}
_PER_EXTRACTOR = {label: _TRANSFORMATIONS[label] for label in ("original, random baseline", "original", "PCA")}
_VARIANTS = {f"variant {name}, k = {k}": Strategy(name, locked=k) for k, name in product((0, 5), "ABC")}


def reproduce(
    training: Mapping[str, Embeddings],
    tests: Mapping[str, Embeddings],
    folder: PathLike,
    *,
    attributes: Sequence[str] = (),
    settings: Effort = QUICK,
    scheduler: Scheduler = None,
) -> tuple[dict[str, Any], str]:
    """Writes Figures 2 to 5 and their tables to `folder`; returns the results and the page. Data goes by file name.

    Figure 3 compares all the training files. The others use the first, as the paper's use ArcFace.
    """
    every = setups(training, tests, attributes, settings)
    first = every[0]
    out = Output(folder, "Multi-IVE", scheduler)
    needed = dict.fromkeys(product(every, _PER_EXTRACTOR.values()))
    needed |= dict.fromkeys((first, strategy) for strategy in (*_TRANSFORMATIONS.values(), *_VARIANTS.values()))
    runs = [
        Run(
            setup,
            replace(strategy, forest=settings.forest),
            CLASSIFIERS if setup is first and strategy in _VARIANTS.values() else CLASSIFIERS[:1],
            seed,
        )
        for (setup, strategy), seed in product(needed, range(settings.seeds))
    ]
    finished = iter(out.grid("Multi-IVE runs", partial(evaluate, settings), runs))
    series = {key: Series([next(finished) for _ in range(settings.seeds)]) for key in needed}

    def lines(setup: Setup, strategies: dict[str, Strategy], prefix: str = "") -> dict[str, Series]:
        return {prefix + label: series[setup, strategy] for label, strategy in strategies.items()}

    for setup in every:
        out.text(f"Trained on {len(setup.training.vectors):,} rows of `{setup.name}`; tested on {_quoted(setup)}.")
    out.text(f"Seeds: {settings.seeds}. Accuracy is on equal classes, so chance is one over their number.")
    compare(out, "figure2", "Figure 2: domains", lines(first, _TRANSFORMATIONS), list(first.training.labels))
    stems = [PurePath(setup.name).stem for setup in every]
    extractors: dict[str, Series] = {}
    for setup, stem in zip(every, stems, strict=True):
        extractors |= lines(setup, _PER_EXTRACTOR, f"{stem if stems.count(stem) == 1 else setup.name}: ")
    compare(out, "figure3", "Figure 3: extractors", extractors)
    compare(out, "figure4", "Figure 4: variants", lines(first, _VARIANTS))
    compare_classifiers(out, "figure5", "Figure 5: classifiers", lines(first, _VARIANTS))

    results = {
        "settings": asdict(settings),
        "runs": [
            {
                "training": setup.name,
                "variant": strategy.variant,
                "domain": strategy.domain,
                "locked": strategy.locked,
                "seeds": each.runs,
            }
            for (setup, strategy), each in series.items()
        ],
    }
    return results, out.finish(results)


def _quoted(setup: Setup) -> str:
    return ", ".join(f"`{name}`" for name in setup.tests)
