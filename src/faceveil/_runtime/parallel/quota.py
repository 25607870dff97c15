"""How much of the machine this process may use: its cores, less what a container's CPU quota withholds."""

import math
import os
from functools import cache
from pathlib import Path, PurePosixPath

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def cores() -> int:
    """How many cores this process may keep busy."""
    visible = _visible_cores()
    return min(visible, _quota() or visible)


def native_threads() -> int:
    """The size for a pool in a library that does not read OMP_NUM_THREADS, which is 1 in local and Dask workers."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores(), int(asked)) if asked.isdecimal() and int(asked) else cores()


def limit_native_pools() -> None:
    """Keeps BLAS, OpenMP, Arrow and JAX within the quota. For a program's start: they size their pools as they load."""
    if cores() < _visible_cores():
        for name in ("OMP_NUM_THREADS", "PJRT_NPROC"):
            os.environ.setdefault(name, str(cores()))


def _visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _quota() -> int | None:
    """The tightest quota on this process's control group or one above it, in whole cores.

    loky.cpu_count() is slow to import, reads its files at every call, and sees only the topmost group.
    """
    quotas = []
    for line in _read(_MEMBERSHIPS).splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            group = PurePosixPath(path.lstrip("/"))
            # A container may be told the host's name for its group, and yet have that group mounted as the root.
            for mount in {_CGROUPS / controllers, _CGROUPS / "cpu"} if controllers else {_CGROUPS}:
                quotas += [_quota_of(mount / level) for level in (group, *group.parents)]
    return min(filter(None, quotas), default=None)


def _quota_of(group: Path) -> int | None:
    words = _read(group / "cpu.max").split() or [_read(group / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
    try:
        allowed, period = map(int, words)
    except ValueError:  # "max", or no such file
        return None
    return math.ceil(allowed / period) if allowed > 0 and period > 0 else None


def _read(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
