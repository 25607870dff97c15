"""A client's hold on its vault under one site key, and the change to the next while other threads are at work."""

import threading
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from faceveil._runtime.forks import PerProcess
from faceveil.client.protector import Protector
from faceveil.errors import WrongKeyError
from faceveil.vault import Vault

T = TypeVar("T")


class Session(NamedTuple):
    """The two belong to one site key, and the vault refuses both once that key is retired."""

    protector: Protector
    vault: Vault


class Sessions:
    def __init__(self, first: Session) -> None:
        self.current = first
        self._changing = PerProcess(threading.Lock)

    def run(self, work: Callable[[Session], T]) -> T:
        """`work` starts again if this client's own rotation overtook it."""
        while True:
            session = self.current
            try:
                return work(session)
            except WrongKeyError as error:
                if error.needed is None:
                    raise
                with self._changing.get():
                    if self.current is session:
                        raise

    def change(self, successor: Callable[[Session], Session]) -> Session:
        with self._changing.get():
            self.current = successor(self.current)
            return self.current
