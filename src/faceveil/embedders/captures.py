"""Which files are photos or scans, and whose they are in a folder."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from faceveil._runtime.files import PathLike
from faceveil._runtime.text import os_text, shown
from faceveil.embedders import mesh
from faceveil.embeddings import subject_id
from faceveil.errors import CaptureCode, CaptureError, InputError

MAX_FILE_BYTES = mesh.MAX_BYTES  # photos need less

_RAW_SUFFIXES = frozenset({".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2"})
_PHOTO_SUFFIXES = _RAW_SUFFIXES | {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".pgm", ".ppm", ".pnm", ".jp2", ".avif", ".heic", ".heif", ".hif"),
}
_SYSTEM_NAMES = frozenset({"__macosx", "@eadir", "#recycle", "$recycle.bin", "system volume information", "lost+found"})


@dataclass(frozen=True)
class Failure:
    """A file or folder that gave no vector. `reason` is a whole message, which names the path; see `CaptureError`."""

    path: Path
    reason: str
    code: CaptureCode

    def __str__(self) -> str:
        return self.reason


@dataclass(frozen=True, slots=True)
class Capture:
    path: Path
    subject: str | None = None


def is_scan(path: PathLike) -> bool:
    return Path(path).suffix.lower() in mesh.SUFFIXES


def is_capture(path: PathLike) -> bool:
    """Whether a file is a photo or a scan, going by its suffix."""
    return Path(path).suffix.lower() in _PHOTO_SUFFIXES or is_scan(path)


def read_capture(path: Path) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise CaptureError(f"{shown(path)} is not a file. Give photos or scans, or one folder of them.")
        if status.st_size > MAX_FILE_BYTES:
            raise CaptureError(
                f"{shown(path)} is too large: over {MAX_FILE_BYTES // 10**6} MB. Scale it down.", "too_large"
            )
        if path.suffix.lower() in _RAW_SUFFIXES:
            raise CaptureError(f"{shown(path)} is a camera's raw file. Export it as JPEG.", "unsupported")
        return path.read_bytes()
    except OSError as error:
        raise CaptureError(f"Cannot read {shown(path)}: {error.strerror}. Check the path.") from None


def list_folder(folder: Path, scans: bool | None) -> tuple[list[Capture], list[Failure]]:
    """A folder's scans or its photos, sorted, with their people. `scans=None` takes scans if there are any.

    Each subfolder is a person. Where no subfolder holds a capture, each file is a person, named as the file is.
    """
    failures: list[Failure] = []
    subfolders, loose = _entries(folder, failures)
    found = {sub: list(_walk(sub, {folder.resolve()}, failures)) for sub in subfolders}
    if scans is None:  # the images beside scans are their textures
        scans = any(is_scan(file) for files in (loose, *found.values()) for file in files)
    loose = [file for file in loose if is_scan(file) == scans]
    found = {sub: [file for file in files if is_scan(file) == scans] for sub, files in found.items()}
    if any(found.values()):
        named = [(file, sub.name) for sub, files in found.items() for file in files]
        for file in loose:
            failures.append(Failure(file, f"{shown(file)} is in nobody's subfolder. Move it into one.", "no_subject"))
        kind = "scan" if scans else "photo"
        empty = [sub for sub in subfolders if not found[sub]]
        failures += [Failure(sub, f"{shown(sub)} holds no {kind}. Add one.", "no_face") for sub in empty]
    else:
        named = [(file, file.stem) for file in loose]
    captures = []
    for file, name in named:
        try:
            captures.append(Capture(file, subject_id(os_text(name))))
        except InputError as error:
            failures.append(Failure(file, f"{shown(file)}: {error}", "no_subject"))
    return captures, failures


def _walk(folder: Path, above: set[Path], failures: list[Failure]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # a link that leads back up
        return
    subfolders, files = _entries(folder, failures)
    yield from files
    for subfolder in subfolders:
        yield from _walk(subfolder, above | {real}, failures)


def _entries(folder: Path, failures: list[Failure]) -> tuple[list[Path], list[Path]]:
    """The subfolders and the captures directly in `folder`, less what operating systems leave there."""
    try:
        with os.scandir(folder) as listing:
            entries = sorted(
                (entry.name, Path(entry).is_dir() if entry.is_symlink() else entry.is_dir())
                for entry in listing
                if not entry.name.startswith(".") and entry.name.lower() not in _SYSTEM_NAMES
            )
    except OSError as error:
        reason = f"Cannot list {shown(folder)}: {error.strerror}. Check its permissions."
        failures.append(Failure(folder, reason, "unreadable"))
        return [], []
    subfolders = [folder / name for name, is_folder in entries if is_folder]
    return subfolders, [folder / name for name, is_folder in entries if not is_folder and is_capture(name)]
