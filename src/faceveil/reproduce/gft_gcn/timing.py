"""The time of each stage, for Figure 8."""

import statistics
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from faceveil.embedders.mesh.reference import Reference
from faceveil.embedders.mesh.registration import register_file
from faceveil.embedders.mesh.spectral import gft
from faceveil.embedders.mesh.surface import Mesh


def cpu_seconds(work: Callable[[], object], repeats: int = 7) -> float:
    """The median on one core. Processor time stays true while other tasks of the grid run."""
    with threadpool_limits(1):
        return statistics.median(timeit.repeat(work, timer=time.thread_time, number=1, repeat=repeats))


def scan_stages(ply: bytes, reference: Reference, coefficients: tuple[int, ...]) -> tuple[Mesh, dict[str, Any]]:
    """The registered face, and the seconds from its file to its features.

    The published transform, timed for comparison, solves for each mesh's own basis.
    """
    register = partial(register_file, ply, "scan.ply", reference)
    scan, fit = register()
    face = reference.mesh(fit.depths)
    return face, {
        "vertices": len(scan.vertices),
        "preparation": cpu_seconds(register, 3),
        "features": {k: cpu_seconds(partial(reference.features, fit.depths[None], k)) for k in coefficients},
        "own_graph": {k: cpu_seconds(partial(gft, face, k), 1) for k in coefficients},
    }
