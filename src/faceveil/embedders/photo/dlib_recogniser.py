"""dlib's HOG detector, five-point alignment and ResNet, with the settings of the face_recognition library."""

import hashlib
import threading
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from faceveil.embedders.photo.dlib_resnet import PUBLISHED_SHA256, read_resnet
from faceveil.embedders.photo.weights import content_id, read_weights
from faceveil.embeddings import Array
from faceveil.errors import FormatError, require

_UPSAMPLINGS = 1  # finds faces from about 40 pixels
_CHIP_SIZE = 150
_CHIP_PADDING = 0.25


class DlibRecogniser:
    """Its parts load on first use, since a process that only hands out photos needs none of them."""

    dimension = 128

    def __init__(self, network: Path, landmarks: Path) -> None:
        self._dlib = require("dlib", extra="photos")
        self._network_file, self._landmarks_file = network, landmarks
        self._digests = [hashlib.sha256(read_weights(file)).hexdigest() for file in (network, landmarks)]
        self._detecting = threading.Lock()  # the detector keeps the last image's features
        self.id = content_id("dlib", self._digests)

    def find_faces(self, pixels: Array) -> Array:
        with self._detecting:
            boxes = self._detector(pixels, _UPSAMPLINGS)
        return np.reshape([(box.left(), box.top(), box.right(), box.bottom()) for box in boxes], (-1, 2, 2))

    def align(self, pixels: Array, face: Array) -> Array:
        box = self._dlib.rectangle(*(round(value) for value in face.flat))
        return self._dlib.get_face_chip(pixels, self._landmarks(pixels, box), _CHIP_SIZE, _CHIP_PADDING)

    def describe(self, crop: Array) -> Array:
        return np.asarray(self._network(crop), dtype=np.float32)

    @cached_property
    def _detector(self) -> Any:
        return self._dlib.get_frontal_face_detector()

    @cached_property
    def _landmarks(self) -> Any:
        return _load(self._dlib.shape_predictor, self._landmarks_file)

    @cached_property
    def _network(self) -> Callable[[Array], Any]:
        if self._digests[0] == PUBLISHED_SHA256:
            return read_resnet(read_weights(self._network_file))
        return _load(self._dlib.face_recognition_model_v1, self._network_file).compute_face_descriptor


def _load(reader: Callable[[str], Any], file: Path) -> Any:
    try:
        return reader(str(file))
    except (RuntimeError, MemoryError, ValueError):
        raise FormatError(f"dlib cannot load {file}. Download it again, and unpack it if it ended in .bz2.") from None
