"""Where files live, writing one whole or not at all, and clearing away what a killed writer left."""

import errno
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from platformdirs import user_config_path

from faceveil._runtime.locks import locked
from faceveil._runtime.paths import file_path
from faceveil.errors import FormatError, InputError, StorageError

PathLike = str | os.PathLike[str]

_DRAFT = ".faceveil-draft-"
_POINTER = ".elsewhere"


def config_folder() -> Path:
    """Where this user's keys live, away from any vault."""
    return Path(os.environ.get("FACEVEIL_CONFIG") or user_config_path("faceveil"))


@contextmanager
def staged(path: PathLike, *, private: bool = False, overwrite: bool = True) -> Iterator[Path]:
    """Yields an empty file, which durably becomes `path` if the block succeeds."""
    target = file_path(path, "file to write")
    try:
        target.parent.mkdir(mode=0o700 if private else 0o777, parents=True, exist_ok=True)
        with draft_folder(target.parent) as folder:
            draft = folder / target.name
            draft.touch(mode=0o600 if private else 0o666, exist_ok=False)
            yield draft
            _sync(draft)
            if overwrite:
                draft.replace(target)
            else:
                _place_new(draft, target)
        _sync(target.parent)
    except OSError as error:
        raise _unwritable(target, error) from None


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder for unfinished work. It is locked while in use, so that `sweep` can tell if its owner died."""
    sweep(parent)
    while True:
        folder = parent / f"{_DRAFT}{secrets.token_hex(6)}"
        with locked(folder.with_suffix(".lock")) as held:
            if not held:  # a sweep saw the new lock's file first
                continue
            folder.mkdir(mode=0o700)
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)
            return


@contextmanager
def noted(place: Path, home: Path) -> Iterator[None]:
    """If this process is killed within the block, the next sweep of `home` sweeps `place` too."""
    with ExitStack() as stack:
        with suppress(OSError, StorageError):  # a site on a read-only disk can still be backed up
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            (stack.enter_context(draft_folder(home)) / _POINTER).write_bytes(os.fsencode(place.resolve()))
        yield


def sweep(parent: Path) -> None:
    """Remove the drafts of killed processes. One may hold a key, raw vectors, or people who were deleted since."""
    try:
        names = {name.removesuffix(".lock") for name in os.listdir(parent) if name.startswith(_DRAFT)}  # noqa: PTH208
    except (OSError, ValueError):
        return
    for folder in (parent / name for name in names):
        with suppress(OSError, StorageError), locked(folder.with_suffix(".lock")) as orphaned:
            if orphaned:
                if (folder / _POINTER).exists():
                    sweep(Path(os.fsdecode((folder / _POINTER).read_bytes())))
                shutil.rmtree(folder)


def rename(source: Path, target: Path) -> None:
    """Durably, within one folder."""
    try:
        source.replace(target)
        _sync(target.parent)
    except OSError as error:
        raise _unwritable(target, error) from None


def write_bytes(path: PathLike, content: bytes, *, private: bool = False, overwrite: bool = True) -> None:
    with staged(path, private=private, overwrite=overwrite) as draft:
        draft.write_bytes(content)


def read_bytes(path: PathLike, *, kind: str, limit: int) -> bytes:
    """A whole file of at most `limit` bytes. `kind` names it in errors."""
    file = file_path(path, kind)
    try:
        if file.stat().st_size > limit:
            raise FormatError(f"{path} is too large to be a {kind} (over {limit:,} bytes). Check the path.")
        return file.read_bytes()
    except OSError as error:
        raise FormatError(f"Cannot read the {kind} {path}: {error.strerror}. Check the path.") from None


def _unwritable(target: Path, error: OSError) -> StorageError:
    return StorageError(f"Cannot write {target}: {error.strerror}. Check the path and the free space.")


def _place_new(draft: Path, target: Path) -> None:
    with suppress(OSError):
        target.hardlink_to(draft)
        return
    try:
        target.touch(mode=0o600, exist_ok=False)  # FAT has no links, so claim the name first
    except FileExistsError:
        raise InputError(f"{target} already exists, and is never overwritten. Choose another path.") from None
    draft.replace(target)


def _sync(path: Path) -> None:
    if os.name != "posix" and path.is_dir():  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # there fsync stops at the drive's cache
            import fcntl

            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some removable and network drives cannot do more
            raise
    finally:
        os.close(descriptor)
