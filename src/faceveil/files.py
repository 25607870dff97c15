"""Where files live, and writing one whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_config_path

from faceveil.errors import FormatError, InputError, StorageError

PathLike = str | os.PathLike[str]


def config_folder() -> Path:
    """Where this user's keys live, away from any vault."""
    return Path(os.environ.get("FACEVEIL_CONFIG") or user_config_path("faceveil"))


@contextmanager
def staged(path: PathLike, *, private: bool = False, overwrite: bool = True) -> Iterator[Path]:
    """Yields an empty file beside `path`, which durably becomes `path` if the block succeeds."""
    target = Path(path)
    draft = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    try:
        target.parent.mkdir(mode=0o700 if private else 0o777, parents=True, exist_ok=True)
        draft.touch(mode=0o600 if private else 0o666, exist_ok=False)
        try:
            yield draft
            _sync(draft)
            if overwrite:
                draft.replace(target)
            else:
                _link_new(draft, target)
        finally:
            draft.unlink(missing_ok=True)
        if os.name == "posix":
            _sync(target.parent)
    except OSError as error:
        raise StorageError(f"Cannot write {target}: {error.strerror}. Check the path and the free space.") from None


def write_bytes(path: PathLike, content: bytes, *, private: bool = False, overwrite: bool = True) -> None:
    with staged(path, private=private, overwrite=overwrite) as draft:
        draft.write_bytes(content)


def read_bytes(path: PathLike, *, kind: str, limit: int) -> bytes:
    """A whole file of at most `limit` bytes. `kind` names it in errors."""
    try:
        if Path(path).stat().st_size > limit:
            raise FormatError(f"{path} is too large to be a {kind} (over {limit:,} bytes). Check the path.")
        return Path(path).read_bytes()
    except OSError as error:
        raise FormatError(f"Cannot read the {kind} {path}: {error.strerror}. Check the path.") from None


def _link_new(draft: Path, target: Path) -> None:
    try:
        target.hardlink_to(draft)
    except FileExistsError:
        raise InputError(f"{target} already exists, and is never overwritten. Choose another path.") from None


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
