"""The folder that a reproduction fills: tables, figures, a page that shows them all, and finished tasks."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from faceveil._runtime.files import PathLike, staged, write_bytes
from faceveil._runtime.parallel import Scheduler
from faceveil._runtime.paths import file_path, shown
from faceveil.inputs import escape_formula
from faceveil.reproduce.grid import run_grid, to_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

T = TypeVar("T")


class Output:
    """Collects a reproduction's results in `folder`. `finish` writes results.md and results.json."""

    def __init__(self, folder: PathLike, title: str, scheduler: Scheduler = None) -> None:
        self.folder = file_path(folder, "results")
        self.scheduler = scheduler
        self._blocks = [f"# {title}"]

    def grid(self, description: str, function: Callable[[T], Any], tasks: Iterable[T]) -> list[Any]:
        """`function(task)` for each task, in parallel and resumably. Results must be JSON or NumPy values.

        Bind data and settings with functools.partial, or put them in the task.
        """
        return run_grid(function, tasks, self.folder / "finished", description, self.scheduler)

    def text(self, paragraph: str) -> None:
        self._blocks.append(shown(paragraph))

    def table(self, name: str, title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Writes `name`.csv, and adds the table to the page."""
        lines = [list(header), *([str(cell) for cell in row] for row in rows)]
        sheet = io.StringIO()
        csv.writer(sheet).writerows([escape_formula(cell, keep_numbers=True) for cell in line] for line in lines)
        write_bytes(self.folder / f"{name}.csv", sheet.getvalue().encode())

        cells = [[_not_markup(cell) for cell in line] for line in lines]
        widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        self._blocks += [f"## {title}", "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)]

    @contextmanager
    def figure(self, name: str, title: str, size: tuple[float, float] = (9, 4)) -> Iterator["Figure"]:
        """Yields an empty figure of `size` inches to draw on, then writes `name`.png and adds it to the page."""
        from matplotlib import rc_context
        from matplotlib.figure import Figure
        from matplotlib.ticker import LogFormatterSciNotation, NullFormatter

        # Labels may hold users' text, in which a dollar sign is no formula.
        with rc_context({"text.parse_math": False}):
            figure = Figure(figsize=size, layout="constrained")
            yield figure
            for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
                if isinstance(axis.get_major_formatter(), LogFormatterSciNotation):
                    axis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
            with staged(self.folder / f"{name}.png") as draft:
                figure.savefig(draft, format="png", dpi=130)
        self._blocks += [f"## {title}", f"![{title}]({name}.png)"]

    def finish(self, results: dict[str, Any]) -> str:
        """Writes results.json and results.md, and returns the page's text for the terminal."""
        page = "\n\n".join(self._blocks) + "\n"
        write_bytes(self.folder / "results.json", to_json(results))
        write_bytes(self.folder / "results.md", page.encode())
        return page


def _not_markup(cell: str) -> str:
    return re.sub(r"([\\|<\[`*])", r"\\\1", shown(" ".join(cell.split())))
