"""dlib's HOG detector, five-point alignment and ResNet, with the settings of the face_recognition library."""

import hashlib
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from faceveil._runtime.files import staged
from faceveil._runtime.forks import PerProcess
from faceveil.embedders.photo.dlib_resnet import PUBLISHED_SHA256, read_resnet
from faceveil.embedders.photo.pipeline import content_id, read_weights
from faceveil.embeddings import Array
from faceveil.errors import FormatError, StorageError, require

_UPSAMPLINGS = 1  # finds faces from about 40 pixels
# In large portraits the detector can take a patch of texture for a second face: faint, and tiny beside the first.
_SURE_SCORE = 0.5
_SPECK_SHARE = 0.2
_CHIP_SIZE = 150
_CHIP_PADDING = 0.25


class DlibRecogniser:
    """Its parts load on first use, since a process that only hands out photos needs none of them."""

    dimension = 128

    def __init__(self, network: Path, landmarks: Path) -> None:
        self._dlib = require("dlib", extra="photos")
        self._network_file, self._landmarks_file = network, landmarks
        self._digests = [hashlib.sha256(read_weights(file)).hexdigest() for file in (network, landmarks)]
        self._detecting = PerProcess(threading.Lock)  # the detector keeps the last image's features
        self.id = content_id("dlib", self._digests)

    def find_faces(self, pixels: Array) -> Array:
        with self._detecting.get():
            boxes, scores, _ = self._detector.run(pixels, _UPSAMPLINGS)
        widest = max((box.width() for box in boxes), default=0)
        corners = [
            (box.left(), box.top(), box.right(), box.bottom())
            for box, score in zip(boxes, scores, strict=True)
            if score >= _SURE_SCORE or box.width() >= _SPECK_SHARE * widest
        ]
        return np.reshape(corners, (-1, 2, 2))

    def align(self, pixels: Array, face: Array) -> Array:
        box = self._dlib.rectangle(*(round(value) for value in face.flat))
        return self._dlib.get_face_chip(pixels, self._landmarks(pixels, box), _CHIP_SIZE, _CHIP_PADDING)

    def describe(self, crop: Array) -> Array:
        return np.asarray(self._network(crop), dtype=np.float32)

    @cached_property
    def _detector(self) -> Any:
        # dlib takes longer to unpack its built-in detector than to embed a photo, and no time to read a saved one.
        saved = user_cache_path("faceveil") / f"dlib-{self._dlib.__version__}.detector"
        with suppress(FormatError):
            return _load(self._dlib.fhog_object_detector, saved)
        detector = self._dlib.get_frontal_face_detector()
        with suppress(StorageError, RuntimeError), staged(saved, private=True) as draft:
            detector.save(str(draft))
        return detector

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
