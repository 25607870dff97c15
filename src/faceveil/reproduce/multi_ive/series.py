"""One strategy's results over its seeds, and how they are drawn."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from faceveil.embeddings import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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


def _over_tests(rates: dict[str, list[float]]) -> Array:
    return np.mean(list(rates.values()), axis=0)
