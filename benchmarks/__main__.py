"""Time every feature beside its peer: python -m benchmarks [AREA ...] [--size small usual large]"""

import argparse
import multiprocessing
import os
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Cost, Result, Size

AREAS = ("protection", "vault", "search", "audit", "erase", "diffusion", "mesh", "photos", "tables", "server")
SIZES = ("small", "usual", "large")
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


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"any of {', '.join(AREAS)}; all by default")
    parser.add_argument("--size", nargs="+", choices=SIZES, default=SIZES)
    arguments = parser.parse_args()
    if unknown := set(arguments.areas) - set(AREAS):
        parser.error(f"unknown area {unknown.pop()}")
    failures = 0
    for area in arguments.areas or AREAS:
        print(f"\n## {area}\n\n{row(HEADER)}\n{row(('---',) * len(HEADER))}", flush=True)
        for size in arguments.size:
            # A fresh process each time, so that one run's memory and caches cannot help or hide in the next.
            process = multiprocessing.get_context("spawn").Process(target=run, args=(area, size))
            process.start()
            process.join()
            failures += process.exitcode != 0
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
