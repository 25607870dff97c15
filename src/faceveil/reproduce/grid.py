"""A grid of experiments that carries on where an interrupted run stopped."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from faceveil._runtime.files import write_bytes
from faceveil._runtime.parallel import Scheduler, map_tasks
from faceveil._runtime.progress import progress

T = TypeVar("T")
Json = dict[str, Any]  # a result on its way to the disk, or back from it


def run_grid(
    function: Callable[[T], Any], tasks: Iterable[T], folder: Path, description: str, scheduler: Scheduler = None
) -> list[Any]:
    """`function(task)` for each task, in order, as JSON gives it back. Each result is kept in `folder`.

    A result is filed under a hash of the function, its bound arguments and the task, so other data or settings
    never pick up an old one.
    """
    tasks = list(tasks)
    common = fingerprint(version("faceveil"), function)
    paths = [folder / f"{fingerprint(common, task)}.json" for task in tasks]
    waiting = {path: task for path, task in zip(paths, tasks, strict=True) if not path.exists()}
    if waiting:
        with progress(description, len(waiting)) as advance:
            for path, result in zip(waiting, map_tasks(function, waiting.values(), scheduler), strict=True):
                write_bytes(path, to_json(result))
                advance(1)
    return [json.loads(path.read_bytes()) for path in paths]


def to_json(value: Any) -> bytes:
    """JSON, with NumPy's arrays and numbers as lists and numbers."""
    return json.dumps(value, indent=1, default=lambda array: array.tolist()).encode()


def fingerprint(*values: object) -> str:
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
