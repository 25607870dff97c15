"""A site key's file, with the keys that wait or have retired beside it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from faceveil.keys import Key
from faceveil.site_key import storage_key


@dataclass(frozen=True)
class KeyRing:
    site_file: Path
    storage_file: Path

    def current(self) -> Key:
        return Key.load(self.site_file)

    def waiting(self) -> Iterator[Key]:
        """Keys that a rotation saved and did not get to install. The vault may already be under one."""
        return map(Key.load, self._files("next"))

    def retired_files(self) -> list[Path]:
        return self._files("retired")

    def add_waiting(self, key: Key) -> None:
        key.save(self._file(key, "next"))

    def drop_waiting(self, key: Key) -> None:
        self._file(key, "next").unlink(missing_ok=True)

    def install(self, new: Key, *, old: Key) -> Path:
        """Returns the old key's file. Every step may be repeated, so the next command finishes what a crash leaves."""
        old.save(self._file(old, "retired"), overwrite=True)
        self.write_storage_key(new)
        new.save(self.site_file, overwrite=True)
        self.drop_waiting(new)
        return self._file(old, "retired")

    def write_storage_key(self, site_key: Key) -> None:
        storage_key(site_key).save(self.storage_file, overwrite=True)

    def _file(self, key: Key, state: str) -> Path:
        return self.site_file.with_name(f"{self.site_file.name}.{key.id}.{state}")

    def _files(self, state: str) -> list[Path]:
        files = self.site_file.parent.glob(f"*.{state}")
        return [file for file in files if file.name.startswith(f"{self.site_file.name}.")]
