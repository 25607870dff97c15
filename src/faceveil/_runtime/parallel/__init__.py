"""One way to spread independent tasks: over this machine's cores, or over a Dask cluster."""

import math
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from types import ModuleType
from typing import Any, TypeVar

from faceveil._runtime.parallel.quota import cores
from faceveil._runtime.paths import content_kind
from faceveil.errors import Error, InputError, StorageError, require

T = TypeVar("T")
R = TypeVar("R")

Scheduler = Any  # None for local cores, a Dask scheduler's address, or a dask.distributed.Client

_CONNECT_SECONDS = 10
_TASKS_AHEAD_PER_WORKER = 4
_CLUSTER_WORKERS_ASSUMED = 16  # at least, so that workers which join later find tasks waiting


def map_tasks(function: Callable[[T], R], tasks: Iterable[T], scheduler: Scheduler = None) -> Iterator[R]:
    """`function(task)` for each task, in order, each in a worker process with single-threaded BLAS.

    `function` must be importable (or a partial of one) and pure: a cluster runs it again if a worker is lost.
    Tasks are drawn as workers need them, so a long generator takes bounded memory.
    """
    from faceveil._runtime.parallel.local import local_workers  # loky is slow to import

    with local_workers() if scheduler is None else _cluster_workers(scheduler) as (submit, workers):
        yield from _in_order(partial(submit, _single_threaded, function), tasks, workers * _TASKS_AHEAD_PER_WORKER)


def map_threads(function: Callable[[T], R], tasks: Iterable[T]) -> Iterator[R]:
    """`function(task)` for each task, in order, on a thread per core: for work that releases the GIL."""
    threads = cores()
    with ThreadPoolExecutor(threads) as pool:
        yield from _in_order(lambda task: pool.submit(function, task), tasks, threads * 2)


def in_groups(
    items: Iterable[T], most: int, size_of: Callable[[T], int] = lambda _: 0, full: float = math.inf
) -> Iterator[list[T]]:
    """Tasks of `most` items each, or of fewer once their sizes add up to `full`."""
    group, size = [], 0
    for item in items:
        group.append(item)
        size += size_of(item)
        if len(group) == most or size >= full:
            yield group
            group, size = [], 0
    if group:
        yield group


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


@contextmanager
def _cluster_workers(scheduler: Scheduler) -> Iterator[tuple[Callable[..., Any], int]]:
    distributed = require("distributed", extra="dask")
    with ExitStack() as stack:
        client = stack.enter_context(_connect(distributed, scheduler)) if isinstance(scheduler, str) else scheduler
        if not isinstance(client, distributed.Client):
            raise InputError(f"scheduler must be a Dask scheduler's address or a Client, not {type(client).__name__}.")
        lost = StorageError("Lost the connection to the Dask scheduler. Start it, and run this again.")
        if client.status != "running":
            raise lost
        try:
            if not (threads := sum(client.nthreads().values())):
                print("The Dask scheduler has no workers yet. Waiting for one.", file=sys.stderr)
            yield partial(client.submit, pure=False), max(threads, _CLUSTER_WORKERS_ASSUMED)
        except distributed.KilledWorker:
            raise Error("One task has killed several Dask workers in turn. Give them more memory.") from None
        except (CancelledError, distributed.comm.CommClosedError):
            raise lost from None
        except Exception:
            if client.status != "running":
                raise lost from None
            raise


def _connect(distributed: ModuleType, address: str) -> Any:
    if kind := content_kind(address):
        raise InputError(f"The scheduler's address looks like {kind}. Write it as tcp://HOST:PORT.")
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError):
        raise StorageError(f"No Dask scheduler answers at {address}. Check the address and that it runs.") from None
