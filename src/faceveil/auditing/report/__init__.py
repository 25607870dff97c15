"""An audit's results, and the forms that they leave in. None holds a vector or a subject id."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from faceveil._runtime.files import PathLike, write_bytes
from faceveil._runtime.paths import file_path
from faceveil._runtime.text import shown, table
from faceveil.auditing.measures.accuracy import ScoreSample
from faceveil.auditing.measures.records import as_json
from faceveil.auditing.report import tables
from faceveil.auditing.report.limits import broken_limits
from faceveil.auditing.report.results import Results
from faceveil.auditing.report.verdicts import verdicts
from faceveil.embeddings import Array

_WIDTH = 100


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    _results: Results
    _scores: dict[str, ScoreSample]  # by scenario

    def to_dict(self) -> dict[str, Any]:
        """Every figure, ready for JSON. Rates are fractions; None marks one that the data cannot support."""
        return as_json(self._results) | {"verdicts": as_json(verdicts(self._results))}

    def summary(self) -> str:
        """The verdicts and the main figures, for a terminal."""
        results: Results = _printable(self._results)
        blocks = [f"Audit of {results.main.name} on {results.data.rows:,} samples of {results.data.people:,} people"]
        for verdict in verdicts(results):
            blocks.append(f"{verdict.label.upper():9}{verdict.title}\n{_wrapped(verdict.text, ' ' * 9)}")
        blocks.append(_plain(tables.accuracy(results.main)))
        if results.comparison:
            blocks.append(_plain(tables.comparison([results.main, *results.comparison])))
        blocks += [_wrapped(f"Note: {note}", "") for note in results.notes]
        return "\n\n".join(blocks)

    def html(self) -> str:
        """The report as one page that needs no network."""
        from faceveil.auditing.report.page import render

        return render(_printable(self._results))

    def save(self, path: PathLike) -> None:
        write_bytes(file_path(path, "report"), self.html().encode())

    def export_scores(self, folder: PathLike) -> list[Path]:
        """Writes samples of each scenario's scores, without ids, and sorted so that their order tells nothing.

        pyeer takes a file of each kind with a score a line; bob.measure takes one, with 1 or -1 before each score.
        """
        root, files = file_path(folder, "scores"), {}
        for scenario, sample in self._scores.items():
            files[root / "pyeer" / f"{scenario}_genuine.txt"] = _lines(sample.genuine)
            files[root / "pyeer" / f"{scenario}_impostor.txt"] = _lines(sample.impostor)
            files[root / "bob" / f"{scenario}.txt"] = _lines(sample.genuine, "1 ") + _lines(sample.impostor, "-1 ")
        for path, text in files.items():
            write_bytes(path, text.encode())
        return list(files)

    def broken_limits(self, limits: Mapping[str, float | None]) -> list[str]:
        """A sentence for each of `limits`, such as {"max_eer": 0.03}, that is broken or cannot be checked."""
        return broken_limits(self._results, limits)

    def __repr__(self) -> str:
        return f"Report({self._results.main.name}, {self._results.data.people} people)"


def _printable(results: Any) -> Any:
    """Labels are users' text, and may stand anywhere in the results, as keys too."""
    if is_dataclass(results) and not isinstance(results, type):
        return replace(results, **_printable(vars(results)))
    if isinstance(results, dict):
        return {_printable(key): _printable(value) for key, value in results.items()}
    if isinstance(results, list | tuple):
        return [_printable(item) for item in results]
    return shown(results) if isinstance(results, str) else results


def _wrapped(text: str, indent: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=indent, subsequent_indent=indent)


def _plain(figures: tables.FigureTable) -> str:
    return table(figures.header, [[cell if isinstance(cell, str) else cell[0] for cell in row] for row in figures.rows])


def _lines(parts: list[Array], label: str = "") -> str:
    return "".join([f"{label}{score:.7f}\n" for score in np.sort(np.concatenate(parts)).tolist()])
