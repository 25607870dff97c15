"""What a forked child must not share with its parent: connections, and locks that the parent's threads may hold."""

import concurrent.futures.thread  # noqa: F401  # its fork hook takes a lock, so it must run after the gate's
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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


class ForkGate:
    """Makes a fork wait until no other thread is inside, and then calls `before_fork`."""

    def __init__(self, before_fork: Callable[[], None]) -> None:
        self._before_fork = before_fork
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._close, after_in_parent=self._open, after_in_child=self._reset)

    @contextmanager
    def inside(self) -> Iterator[None]:
        thread, changed, threads = threading.get_ident(), self._changed, self._threads
        with changed:
            while self._forks and thread not in threads:
                changed.wait()
            threads.append(thread)
        try:
            yield
        finally:
            with changed:
                threads.remove(thread)
                if self._forks:
                    changed.notify_all()

    def _reset(self) -> None:
        self._changed, self._forks = threading.Condition(), 0
        self._threads: list[int] = []

    def _close(self) -> None:
        self._changed.acquire()
        self._forks += 1
        self._changed.wait_for(lambda: set(self._threads) <= {threading.get_ident()})
        self._before_fork()

    def _open(self) -> None:
        self._forks -= 1
        self._changed.notify_all()
        self._changed.release()
