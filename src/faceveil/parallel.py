"""One way to spread independent tasks: over this machine's cores, or over a Dask cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

from faceveil.errors import StorageError, require

T = TypeVar("T")
R = TypeVar("R")

Scheduler = Any  # None for local cores, a Dask scheduler's address, or a dask.distributed.Client

_CONNECT_SECONDS = 10
_TASKS_AHEAD_PER_WORKER = 4


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_tasks(function: Callable[[T], R], tasks: Iterable[T], scheduler: Scheduler = None) -> Iterator[R]:
    """`function(task)` for each task, in order, each in a worker process with single-threaded BLAS.

    `function` must be importable (or a partial of one) and pure: a cluster runs it again if a worker is lost.
    Tasks are drawn as workers need them, so a long generator takes bounded memory.
    """
    with ExitStack() as stack:
        if scheduler is None:
            # Unlike multiprocessing's, these workers do not run the caller's script again.
            from loky import get_reusable_executor

            submit, workers = get_reusable_executor(cores()).submit, cores()
        else:
            client = stack.enter_context(_connect(scheduler)) if isinstance(scheduler, str) else scheduler
            submit, workers = partial(client.submit, pure=False), max(sum(client.nthreads().values()), cores())
        yield from _in_order(partial(submit, _single_threaded, function), tasks, workers * _TASKS_AHEAD_PER_WORKER)


def map_threads(function: Callable[[T], R], tasks: Iterable[T]) -> Iterator[R]:
    """`function(task)` for each task, in order, on a thread per core: for work that releases the GIL."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(cores()) as pool:
        yield from _in_order(partial(pool.submit, function), tasks, cores() * 2)


def _in_order(submit: Callable[[T], Any], tasks: Iterable[T], ahead: int) -> Iterator[Any]:
    pending: deque[Any] = deque()
    try:
        for task in tasks:
            pending.append(submit(task))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _single_threaded(function: Callable[[T], R], task: T) -> R:
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        return function(task)


def _connect(address: str) -> Any:
    distributed = require("distributed", extra="dask")
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise StorageError(f"No Dask scheduler answers at {address}. Check the address and that it runs.") from None
