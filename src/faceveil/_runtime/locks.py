"""A lock between processes that ends with its holder, and leaves no file once released.

The filelock package does this too, but importing it takes 90 ms, a fifth of a short command.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from faceveil.errors import StorageError

_FIRST_PAUSE, _LONGEST_PAUSE = 0.0002, 0.01

if sys.platform == "win32":
    import msvcrt

    _TAKEN = PermissionError

    def _hold(descriptor: int, wanted: bool) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if wanted else msvcrt.LK_UNLCK, 1)
else:
    import fcntl

    _TAKEN = BlockingIOError

    def _hold(descriptor: int, wanted: bool) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if wanted else fcntl.LOCK_UN)


@contextmanager
def locked(path: Path, seconds: float = 0, *, keep: bool = False) -> Iterator[bool]:
    """Yields whether the lock came free within `seconds`. With `keep` its file stays, so the next use is quicker."""
    deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE
    while (descriptor := _try(path)) is None:
        if time.monotonic() >= deadline:
            yield False
            return
        time.sleep(pause)
        pause = min(1.5 * pause, _LONGEST_PAUSE)
    try:
        yield True
    finally:
        if not keep:
            with suppress(OSError):
                path.unlink()
        _hold(descriptor, False)  # closing alone would leave it with a child that was forked meanwhile
        os.close(descriptor)


def _try(path: Path) -> int | None:
    try:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except PermissionError:
            descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)  # another user's
    except OSError as error:
        raise StorageError(f"Cannot write in {path.parent}: {error.strerror}. Check the folder and its disk.") from None
    try:
        _hold(descriptor, True)
        if os.path.samestat(os.fstat(descriptor), path.stat()):  # or else its last holder has just removed it
            return descriptor
    except (_TAKEN, FileNotFoundError):
        pass
    except OSError as error:
        os.close(descriptor)
        raise StorageError(f"Cannot lock a file in {path.parent}: {error.strerror}. Use a local disk.") from None
    os.close(descriptor)
    return None
