"""What every photo model shares: the steps from a photo to a vector, reading its files, and its id."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image

from faceveil._runtime.files import read_bytes
from faceveil.embedders.photo.decoding import decode, size_within
from faceveil.embeddings import Array
from faceveil.errors import CaptureError

# Full HD. Detection takes time in proportion to the pixels, so larger photos are searched in a smaller copy.
SEARCH_PIXELS = 2_100_000

_MIN_SIDE = 20
_MAX_WEIGHT_BYTES = 2**31  # ONNX's own limit


class Recogniser(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def dimension(self) -> int: ...

    def find_faces(self, pixels: Array) -> Array:
        """(height, width, 3) RGB -> (faces, points, 2) as x, y: the box's two corners, then any landmarks."""

    def align(self, pixels: Array, face: Array) -> Array:
        """The RGB crop that the network takes."""

    def describe(self, crop: Array) -> Array:
        """(dimension,) float32."""


@dataclass(frozen=True)
class PhotoModel:
    recogniser: Recogniser

    def embed(self, content: bytes, name: str, *, largest_face: bool) -> Array:
        return self.recogniser.describe(self.crop(content, name, largest_face=largest_face))

    def crop(self, content: bytes, name: str, *, largest_face: bool) -> Array:
        """The aligned face, cut from the photo itself and not from the copy that was searched."""
        image = decode(content, name)
        faces = self._find_faces(image)
        if not len(faces):
            raise CaptureError(
                f"No face found in {name}. Use an upright photo with the face large and from the front.", "no_face"
            )
        if len(faces) > 1 and not largest_face:
            raise CaptureError(
                f"Found {len(faces)} faces in {name}. Crop it to one, or choose the largest with --largest-face "
                "(largest_face=True in Python).",
                "several_faces",
            )
        areas = (faces[:, 1] - faces[:, 0]).prod(axis=1)
        return self.recogniser.align(np.asarray(image), faces[areas.argmax()])

    def _find_faces(self, image: Image.Image) -> Array:
        size = size_within(image, SEARCH_PIXELS)
        if min(size) < _MIN_SIDE:
            return np.empty((0, 2, 2))
        searched = image.resize(size, Image.Resampling.BOX)
        return self.recogniser.find_faces(np.asarray(searched)) * np.divide(image.size, size)


def read_weights(file: Path) -> bytes:
    return read_bytes(file, kind="model", limit=_MAX_WEIGHT_BYTES)


def content_id(family: str, parts: Iterable[str]) -> str:
    """`parts` are the hashes of the files, and any setting that changes the vectors. Profiles store the result."""
    return f"{family}:{hashlib.sha256(' '.join(parts).encode()).hexdigest()[:32]}"
