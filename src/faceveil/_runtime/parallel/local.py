"""This process's own pool of workers, which is kept between calls and never shared with a forked child.

It is loky's executor and not joblib's Parallel. That ran 7,500 tasks ahead of a caller who paused for two seconds,
so memory has no bound, and it hung in a child that was forked after the parent had used it.
"""

import multiprocessing.process
import multiprocessing.util
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

# Unlike multiprocessing's, these workers do not run the caller's script again.
from loky import process_executor
from loky.process_executor import BrokenProcessPool, ProcessPoolExecutor, TerminatedWorkerError

from faceveil._runtime.parallel.quota import cores
from faceveil.errors import Error

_IDLE_SECONDS = 10
_BEFORE_QUEUES_CLOSE = 20  # multiprocessing closes its queues at priority 10
# For libraries that a task imports after its limit was set.
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")

# By process id and size. A forked child leaves its parent's pools alone: their pipes and locks are still in use.
_pools: dict[tuple[int, int], ProcessPoolExecutor] = {}


@contextmanager
def local_workers() -> Iterator[tuple[Callable[..., Any], int]]:
    if multiprocessing.current_process().daemon:  # such as a worker of multiprocessing.Pool; it may start no process
        with ThreadPoolExecutor(1) as thread:
            yield thread.submit, 1
        return
    # loky replaces a worker that has grown, as any does by importing JAX. No task is lost, so nobody needs telling.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs", module="loky")
    workers = cores()
    try:
        yield _pool(workers).submit, workers
    except TerminatedWorkerError:
        raise Error("A worker process was killed, perhaps for lack of memory. Free some and run this again.") from None


def _pool(workers: int) -> ProcessPoolExecutor:
    key = os.getpid(), workers
    if key in _pools:
        with suppress(BrokenProcessPool):
            _pools[key].submit(int)  # a pool that has lost a worker refuses at once
            return _pools[key]
    limits = _ONE_THREAD | {"PJRT_NPROC": os.environ.get("PJRT_NPROC", str(workers))}  # JAX ignores the quota
    pool = _pools[key] = ProcessPoolExecutor(
        workers, timeout=_IDLE_SECONDS, initializer=_follow_parent, initargs=(os.getpid(),), env=limits
    )
    # A child of multiprocessing ends by removing the pool's locks and waiting for its workers, so stop them first.
    multiprocessing.util.Finalize(None, pool.shutdown, exitpriority=_BEFORE_QUEUES_CLOSE)
    return pool


def _follow_parent(parent: int) -> None:
    """End this worker if its parent is killed: it could wait for ever on a half-sent task."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":  # on Windows a launcher may stand between the two
        threading.Thread(target=watch, daemon=True).start()


def _disown_workers() -> None:
    """Or a child of a plain fork would wait for its parent's workers as it ends. Neither library has a public way."""
    getattr(process_executor, "_threads_wakeups", {}).clear()
    children: set[object] = getattr(multiprocessing.process, "_children", set())
    for pool in _pools.values():
        children.difference_update(getattr(pool, "_processes", {}).values())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_workers)
