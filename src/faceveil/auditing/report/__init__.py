"""An audit's results, and the forms that they leave in. None holds a vector or a subject id."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from faceveil._runtime.files import PathLike, write_bytes
from faceveil._runtime.paths import file_path, shown
from faceveil.auditing.estimates import Section
from faceveil.auditing.measures import Scores
from faceveil.auditing.report.export import export_scores
from faceveil.auditing.report.limits import broken_limits
from faceveil.auditing.report.summary import summarise


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    _results: Section
    _scores: Scores

    def to_dict(self) -> Section:
        """Every figure, ready for JSON. Rates are fractions; None marks one that the data cannot support."""
        return copy.deepcopy(self._results)

    def summary(self) -> str:
        """The verdicts and the main figures, for a terminal."""
        return summarise(_printable(self._results))

    def html(self) -> str:
        """The report as one page that needs no network."""
        from faceveil.auditing.report.page import render

        return render(_printable(self._results))

    def save(self, path: PathLike) -> None:
        write_bytes(file_path(path, "report"), self.html().encode())

    def export_scores(self, folder: PathLike) -> list[Path]:
        """Writes samples of each scenario's scores in pyeer's and bob.measure's formats."""
        return export_scores(self._scores, file_path(folder, "scores"))

    def broken_limits(self, limits: Mapping[str, float | None]) -> list[str]:
        """A sentence for each of `limits`, such as {"max_eer": 0.03}, that is broken or cannot be checked."""
        return broken_limits(self._results, limits)

    def __repr__(self) -> str:
        return f"Report({self._results['name']}, {self._results['data']['people']} people)"


def _printable(results: Any) -> Any:
    """Labels are users' text, and may stand anywhere in the results, as keys too."""
    if isinstance(results, dict):
        return {_printable(key): _printable(value) for key, value in results.items()}
    if isinstance(results, list | tuple):
        return [_printable(item) for item in results]
    return shown(results) if isinstance(results, str) else results
