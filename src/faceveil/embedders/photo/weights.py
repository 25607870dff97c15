"""Reading a model's files, and naming a model by what is in them."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from faceveil._runtime.files import read_bytes

_MAX_BYTES = 2**31  # ONNX's own limit


def read_weights(file: Path) -> bytes:
    return read_bytes(file, kind="model", limit=_MAX_BYTES)


def content_id(family: str, parts: Iterable[str]) -> str:
    """`parts` are the hashes of the files, and any setting that changes the vectors. Profiles store the result."""
    return f"{family}:{hashlib.sha256(' '.join(parts).encode()).hexdigest()[:32]}"
