"""Running one area at one size, and printing its results as rows of a Markdown table."""

import multiprocessing
import os
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Cost, Result, Size

HEADER = ("Feature", "Via", "Input", "faceveil", "Peer or baseline", "Its cost", "Speed-up", "Note")


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{figure(seconds * scale)} {unit}"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def cost(measured: Cost) -> str:
    return duration(measured.seconds) + (f", {measured.peak_mb:,.0f} MB" if measured.peak_mb >= 1 else "")


def row(cells: tuple[str, ...]) -> str:
    return f"| {' | '.join(cells)} |"


def describe(result: Result) -> str:
    ratio = f"{figure(result.theirs.seconds / result.ours.seconds)}x"
    what = (result.feature, result.interface, result.input)
    return row((*what, cost(result.ours), result.peer, cost(result.theirs), ratio, result.note))


def run(area: str, size: Size) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FACEVEIL_CONFIG"] = str(Path(folder) / "config")
        for result in import_module(f"benchmarks.{area}").run(size, Path(folder)):
            print(describe(result), flush=True)
    # Idle workers would otherwise keep this process from ending.
    for worker in multiprocessing.active_children():
        worker.terminate()
