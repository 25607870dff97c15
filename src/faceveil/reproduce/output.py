"""The folder that a reproduction fills: tables, figures, a page that shows them all, and finished tasks."""

import csv
import dataclasses
import hashlib
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from faceveil._runtime.files import PathLike, staged, write_bytes
from faceveil._runtime.parallel import Scheduler, map_tasks
from faceveil._runtime.paths import file_path
from faceveil._runtime.progress import progress
from faceveil._runtime.text import shown
from faceveil.inputs import escape_formula

if TYPE_CHECKING:
    from matplotlib.figure import Figure

T = TypeVar("T")
Json = dict[str, Any]  # a result on its way to the disk, or back from it


class Output:
    """Collects a reproduction's results in `folder`. `finish` writes results.md and results.json."""

    def __init__(self, folder: PathLike, title: str, scheduler: Scheduler = None) -> None:
        self.folder = file_path(folder, "results")
        self.scheduler = scheduler
        self._blocks = [f"# {title}"]

    def grid(self, description: str, function: Callable[[T], Any], tasks: Iterable[T]) -> list[Any]:
        """`function(task)` for each task, in parallel, as JSON gives it back. An interrupted run carries on.

        Bind data and settings with functools.partial, or put them in the task. A result is filed under a hash of
        the function, its bound arguments and the task, so other data or settings never pick up an old one.
        """
        tasks = list(tasks)
        common = _fingerprint(version("faceveil"), function)
        paths = [self.folder / "finished" / f"{_fingerprint(common, task)}.json" for task in tasks]
        waiting = {path: task for path, task in zip(paths, tasks, strict=True) if not path.exists()}
        if waiting:
            with progress(description, len(waiting)) as advance:
                for path, result in zip(waiting, map_tasks(function, waiting.values(), self.scheduler), strict=True):
                    write_bytes(path, _to_json(result))
                    advance(1)
        return [json.loads(path.read_bytes()) for path in paths]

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

    def finish(self, results: Json) -> str:
        """Writes results.json and results.md, and returns the page's text for the terminal."""
        page = "\n\n".join(self._blocks) + "\n"
        write_bytes(self.folder / "results.json", _to_json(results))
        write_bytes(self.folder / "results.md", page.encode())
        return page


def _not_markup(cell: str) -> str:
    return re.sub(r"([\\|<\[`*])", r"\\\1", shown(" ".join(cell.split())))


def _to_json(value: Any) -> bytes:
    """JSON, with NumPy's arrays and numbers as lists and numbers."""
    return json.dumps(value, indent=1, default=lambda array: array.tolist()).encode()


def _fingerprint(*values: object) -> str:
    """A hash of the content of arrays, dataclasses, containers, scalars, functions and partials."""
    digest = hashlib.sha256()
    for part in _parts(values):
        digest.update(len(part).to_bytes(8, "little") + part)
    return digest.hexdigest()[:32]


def _parts(value: Any) -> Iterator[bytes]:
    if isinstance(value, np.ndarray):
        yield f"{value.dtype.str}{value.shape}".encode()
        yield value.tobytes()
    elif isinstance(value, partial):
        yield from _parts((value.func, value.args, value.keywords))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from _parts((type(value), [getattr(value, field.name) for field in dataclasses.fields(value)]))
    elif isinstance(value, Mapping):
        yield from _parts(list(value.items()))
    elif isinstance(value, list | tuple):
        yield f"{len(value)} items".encode()
        for item in value:
            yield from _parts(item)
    else:
        yield (f"{value.__module__}.{value.__qualname__}" if hasattr(value, "__qualname__") else repr(value)).encode()
