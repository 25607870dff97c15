"""Figures 2 to 5, each with a table of its numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from faceveil.embeddings import Array
from faceveil.reproduce.multi_ive.evaluation import CLASSIFIERS
from faceveil.reproduce.output import Output

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TABLE_STOPS = 6


@dataclass(frozen=True, eq=False)
class Series:
    """`runs`: what `evaluate` gave for each seed. Rates are (seeds, stops), averaged over the test files."""

    runs: list[dict[str, Any]]

    @property
    def eliminated(self) -> list[int]:
        return self.runs[0]["eliminated"]

    def eer(self) -> Array:
        return np.array([_over_tests(run["eer"]) for run in self.runs])

    def accuracy(self, classifier: str = "MLP", attribute: str | None = None) -> Array:
        """Of one attribute, or the mean of all."""
        names = [attribute] if attribute else list(self.runs[0]["accuracy"][classifier])
        rates = [[_over_tests(run["accuracy"][classifier][name]) for name in names] for run in self.runs]
        return np.mean(rates, axis=1)

    def draw(self, axes: "Axes", rates: Array, label: str, style: str = "-") -> None:
        """The mean over the seeds, in a band of one standard deviation."""
        mean, spread = 100 * rates.mean(axis=0), 100 * rates.std(axis=0)
        (line,) = axes.plot(self.eliminated, mean, style, label=label)
        axes.fill_between(self.eliminated, mean - spread, mean + spread, color=line.get_color(), alpha=0.15, lw=0)
        axes.set_xlabel("Components eliminated")


def compare(out: Output, name: str, title: str, lines: dict[str, Series], attributes: Sequence[str] = ()) -> None:
    """EER beside the MLP's accuracy: for each of `attributes`, or averaged."""
    panels = {"EER (%)": {label: series.eer() for label, series in lines.items()}}
    for attribute in attributes or [None]:  # type: ignore[list-item]
        rates = {label: series.accuracy("MLP", attribute) for label, series in lines.items()}
        panels[f"Accuracy, {attribute or 'mean'} (%)"] = rates
    rows = -(-len(panels) // 2)
    with out.figure(name, title, (12, 3.8 * rows)) as figure:
        for number, (heading, rates) in enumerate(panels.items()):
            axes = figure.add_subplot(rows, 2, number + 1, ylabel=heading)
            for label, series in lines.items():
                series.draw(axes, rates[label], label, "--" if "baseline" in label else "-")
        _legend(figure)
    table = (
        row for label, series in lines.items() for row in _rows(label, series, [p[label] for p in panels.values()])
    )
    out.table(name, f"{title}: mean and standard deviation", ["Run", "Eliminated", *panels], table)


def compare_classifiers(out: Output, name: str, title: str, panels: dict[str, Series]) -> None:
    rates = {label: [series.accuracy(classifier) for classifier in CLASSIFIERS] for label, series in panels.items()}
    with out.figure(name, title, (13, 7)) as figure:
        for axes, (label, series) in zip(figure.subplots(2, 3, sharey=True).flat, panels.items(), strict=True):
            axes.set(title=label, ylabel="Accuracy, mean (%)")
            for classifier, accuracy in zip(CLASSIFIERS, rates[label], strict=True):
                series.draw(axes, accuracy, classifier)
        _legend(figure)
    table = (row for label, series in panels.items() for row in _rows(label, series, rates[label]))
    out.table(name, f"{title}: mean accuracy (%)", ["Run", "Eliminated", *CLASSIFIERS], table)


def _over_tests(rates: dict[str, list[float]]) -> Array:
    return np.mean(list(rates.values()), axis=0)


def _legend(figure: Any) -> None:
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper", fontsize="small")


def _rows(label: str, series: Series, columns: list[Array]) -> Iterator[list[object]]:
    last = len(series.eliminated) - 1
    for stop in sorted({round(last * part / (_TABLE_STOPS - 1)) for part in range(_TABLE_STOPS)}):
        cells = (f"{100 * rates[:, stop].mean():.1f} ± {100 * rates[:, stop].std():.1f}" for rates in columns)
        yield [label, series.eliminated[stop], *cells]
