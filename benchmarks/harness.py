"""What every benchmark module shares. A module defines `run(size, folder) -> Iterator[Result]`."""

import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

Size = Literal["small", "usual", "large"]  # large is ten times usual

FACEVEIL = [sys.executable, "-m", "faceveil"]


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mb: float  # memory that the work added, child processes included


@dataclass(frozen=True)
class Result:
    feature: str
    interface: Literal["API", "CLI", "HTTP"]
    input: str
    ours: Cost
    peer: str
    theirs: Cost  # for the same amount of work as `ours`
    note: str = ""


def measure(work: Callable[[], object], *, repeats: int = 1, scale: float = 1.0) -> Cost:
    """The median time of `work`, times `scale` (for a slow peer run on part of the input), and its peak memory."""
    start_mb = peak_mb = _resident_mb()
    finished = threading.Event()

    def watch() -> None:
        nonlocal peak_mb
        while not finished.wait(0.1):
            peak_mb = max(peak_mb, _resident_mb())

    watcher = threading.Thread(target=watch)
    watcher.start()
    times = []
    try:
        for _ in range(repeats):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
    finally:
        finished.set()
        watcher.join()
    return Cost(sorted(times)[len(times) // 2] * scale, max(peak_mb, _resident_mb()) - start_mb)


def measure_command(*words: object, folder: Path, repeats: int = 1, codes: tuple[int, ...] = (0,)) -> Cost:
    """The cost of a command, start-up included. It runs in `folder`, and must exit with one of `codes`."""

    def work() -> None:
        done = subprocess.run(list(map(str, words)), cwd=folder, stdout=subprocess.DEVNULL)
        if done.returncode not in codes:
            done.check_returncode()

    return measure(work, repeats=repeats)


def _resident_mb() -> float:
    total = 0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        try:
            total += process.memory_info().rss
        except psutil.NoSuchProcess:
            continue
    return total / 1e6
