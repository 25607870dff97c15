"""What a forked child must not share with its parent: connections, and locks that the parent's threads may hold."""

import os
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """A value that each process makes for itself, on first use.

    It goes by the process id, since a server written in C may fork without running Python's hooks.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._made: dict[int, T] = {}
        self._inherited: list[T] = []  # never freed: closing a connection here could end it for the parent too

    def get(self) -> T:
        pid = os.getpid()
        if pid not in self._made:
            ancestors = [self._made.pop(other, None) for other in list(self._made) if other != pid]
            self._inherited += [value for value in ancestors if value is not None]
            self._made.setdefault(pid, self._make())
        return self._made[pid]
