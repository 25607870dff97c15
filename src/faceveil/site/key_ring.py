"""A site key's file, with the keys that wait or have retired beside it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from faceveil._runtime.locks import locked
from faceveil.errors import FormatError, WrongKeyError
from faceveil.keys.expansion import Key
from faceveil.keys.site_key import storage_key

T = TypeVar("T")


@dataclass(frozen=True)
class KeyRing:
    site_file: Path
    storage_file: Path | None

    def current(self) -> Key:
        return Key.load(self.site_file)

    def waiting(self) -> list[Key]:
        """Keys that a rotation saved and has not installed. The vault may already be under one."""
        return list(self._keys("next"))

    def retired(self) -> list[Key]:
        return list(self._keys("retired"))

    def retired_file(self, key: Key) -> Path:
        return self._file(key, "retired")

    def open(self, open_with: Callable[[Key], T]) -> tuple[Key, T]:
        """The key that the vault is under, which may still be waiting, and what it opened."""
        key = self.current()
        while True:
            try:
                return key, open_with(key)
            except WrongKeyError as error:
                # In this order, a key that another command is installing is always in one of the two.
                fitting = key_for(error.needed, [*self.waiting(), self.current()])
                if fitting is not None and fitting != key:
                    key = fitting
                elif retired := key_for(error.needed, self.retired()):
                    hint = f"That key is retired, as {self.retired_file(retired)}. Use faceveil restore on this vault."
                    raise WrongKeyError(f"{error} {hint}", error.needed) from None
                else:
                    raise

    def locked(self, seconds: float = 0) -> AbstractContextManager[bool]:
        """Whoever changes the ring holds this. It yields False if somebody else does."""
        return locked(self._lock_file, seconds)

    def is_changing(self) -> bool:
        """Whether a change is under way, or was cut off."""
        return self._lock_file.exists() or bool(self.waiting())

    def add_waiting(self, key: Key) -> None:
        key.save(self._file(key, "next"))

    def drop_waiting(self, key: Key, *, keep: bool) -> None:
        """With `keep`, it joins the retired keys."""
        if keep:
            key.save(self.retired_file(key), overwrite=True)
        self._file(key, "next").unlink(missing_ok=True)

    def install(self, new: Key) -> None:
        """Every step may be repeated, so the next command finishes what a crash leaves."""
        if (old := self.current()) != new:
            old.save(self.retired_file(old), overwrite=True)
        new.save(self.site_file, overwrite=True)
        self.write_storage_key()
        self.drop_waiting(new, keep=False)

    def write_storage_key(self) -> None:
        if self.storage_file is not None:
            storage_key(self.current()).save(self.storage_file, overwrite=True)

    @property
    def _lock_file(self) -> Path:
        return self.site_file.with_name(f".{self.site_file.name}.lock")

    def _file(self, key: Key, state: str) -> Path:
        return self.site_file.with_name(f"{self.site_file.name}.{key.id}.{state}")

    def _keys(self, state: str) -> Iterator[Key]:
        for file in sorted(self.site_file.parent.glob(f"*.{state}")):
            with suppress(FormatError):  # such as one that another command has just installed
                if file.name.startswith(f"{self.site_file.name}.") and file == self._file(key := Key.load(file), state):
                    yield key


def key_for(storage_key_id: str | None, keys: Iterable[Key]) -> Key | None:
    return next((key for key in keys if storage_key(key).id == storage_key_id), None)
