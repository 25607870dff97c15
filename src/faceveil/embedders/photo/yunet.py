"""The YuNet face detector, through OpenCV."""

import threading
from pathlib import Path

import cv2
import numpy as np

from faceveil._runtime.forks import PerProcess
from faceveil._runtime.parallel.quota import native_threads
from faceveil.embeddings import Array
from faceveil.errors import FormatError

_CANVAS = 640  # the one size that every published YuNet file accepts
_MIN_SCORE = 0.8
_MAX_OVERLAP = 0.3


class Yunet:
    def __init__(self, weights: bytes, file: Path) -> None:
        self._detecting = PerProcess(threading.Lock)
        if cv2.getNumThreads() > native_threads():  # or each worker of a batch would start a thread for every core
            cv2.setNumThreads(native_threads())
        log_level = cv2.utils.logging.getLogLevel()
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # OpenCV 5 warns of its own defaults
        try:
            buffers = np.frombuffer(weights, np.uint8), np.empty(0, np.uint8)
            self._detector = cv2.FaceDetectorYN.create("onnx", *buffers, (_CANVAS, _CANVAS), _MIN_SCORE, _MAX_OVERLAP)
            self._detect(np.zeros((_CANVAS, _CANVAS, 3), np.uint8), 1)
        except cv2.error:
            raise FormatError(f"OpenCV cannot run {file} as YuNet. Use face_detection_yunet_2023mar.onnx.") from None
        finally:
            cv2.utils.logging.setLogLevel(log_level)

    def find_faces(self, pixels: Array) -> Array:
        """(faces, 7, 2): the box's corners, then the eyes, the nose tip and the corners of the mouth."""
        # YuNet is made for faces of 10 to 300 pixels, so a close-up needs a second look at half the size.
        scales = sorted({min(1, side / max(pixels.shape[:2])) for side in (_CANVAS, _CANVAS // 2)})
        rows = np.concatenate([self._detect(pixels, scale) for scale in scales])
        kept = cv2.dnn.NMSBoxes(rows[:, :4].tolist(), rows[:, 14].tolist(), 0, _MAX_OVERLAP)
        faces = rows[list(kept), :14].reshape(-1, 7, 2)
        faces[:, 1] += faces[:, 0]
        return faces

    def _detect(self, pixels: Array, scale: float) -> Array:
        """(faces, 15) in the photo's own pixels: x, y, width, height, five points, score."""
        height, width = (max(1, round(side * scale)) for side in pixels.shape[:2])
        canvas = np.zeros((_CANVAS, _CANVAS, 3), np.uint8)
        canvas[:height, :width] = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)[..., ::-1]
        with self._detecting.get():
            _, rows = self._detector.detect(canvas)
        return np.empty((0, 15)) if rows is None else rows / np.append(np.full(14, scale), 1)
