"""ONNX recognisers in the ArcFace convention: five landmarks, aligned to a 112 x 112 crop."""

import hashlib
import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from faceveil._runtime.files import read_bytes
from faceveil.embedders.photo.pipeline import content_id, read_weights
from faceveil.embedders.photo.yunet import Yunet
from faceveil.embeddings import Array
from faceveil.errors import FormatError, require

_MAX_SETTINGS_BYTES = 4096
SIDE = 112
# Where the eyes, the nose tip and the corners of the mouth lie in the crop, as x + iy.
LANDMARKS = np.array(
    [38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j, 70.7299 + 92.2041j]
)


@dataclass(frozen=True)
class InputConvention:
    """The network takes (pixel - mean) / scale, with pixels from 0 to 255.

    Its file rarely says so, and a wrong guess quietly costs accuracy.
    """

    channels: str
    mean: float
    scale: float

    def __str__(self) -> str:
        return f"{self.channels}, (pixel - {self.mean:.9g}) / {self.scale:.9g}"

    def apply(self, crop: Array) -> Array:
        ordered = crop if self.channels == "RGB" else crop[..., ::-1]
        return (ordered.astype(np.float32) - self.mean) / self.scale


ARCFACE = InputConvention("RGB", 127.5, 127.5)  # also ElasticFace
MAGFACE = InputConvention("BGR", 0, 255)
UNSCALED = InputConvention("RGB", 0, 1)  # SFace, and ArcFace exported from MXNet


def input_convention(network: Path, weights: bytes) -> InputConvention:
    """From the settings file if there is one, else from the graph's first step, else from the file's name."""
    if (settings := network.with_suffix(".input.json")).exists():
        return _read_settings(settings)
    if _scales_its_own_input(weights):
        return UNSCALED
    name = "".join(filter(str.isalnum, network.stem.lower()))
    return MAGFACE if "magface" in name else UNSCALED if "sface" in name.replace("cosface", "") else ARCFACE


def _scales_its_own_input(weights: bytes) -> bool:
    graph = require("onnx", extra="photos").load_model_from_string(weights).graph
    pixels = {value.name for value in graph.input} - {constant.name for constant in graph.initializer}
    for node in graph.node:
        if pixels.intersection(node.input):
            if node.op_type not in ("Identity", "Cast", "Transpose", "QuantizeLinear", "DequantizeLinear"):
                return node.op_type in ("Sub", "Add", "Mul", "Div")
            pixels.update(node.output)
    return False


def _read_settings(file: Path) -> InputConvention:
    try:
        settings: Any = json.loads(read_bytes(file, kind="settings file", limit=_MAX_SETTINGS_BYTES))
        channels, mean, scale = settings["channels"].upper(), float(settings["mean"]), float(settings["scale"])
        if channels in ("RGB", "BGR") and math.isfinite(mean) and 0 < scale < math.inf:
            return InputConvention(channels, mean, scale)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError):
        pass
    raise FormatError(f'{file} must read like {{"channels": "RGB", "mean": 127.5, "scale": 127.5}}, with RGB or BGR.')


class OnnxRecogniser:
    def __init__(self, network: Path, detector: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        runtime = require("onnxruntime", extra="photos")
        weights, detector_weights = read_weights(network), read_weights(detector)
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1  # batches run a process on each core
        options.log_severity_level = 4
        try:
            self._session = runtime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        except Exception:  # onnxruntime's errors share no base class
            raise FormatError(
                f"{network} is damaged, or not an ONNX model that holds its own weights. Download or export it again."
            ) from None
        self.convention = input_convention(network, weights)
        try:
            (self._input,) = self._session.get_inputs()
            self.dimension = len(self.describe(np.zeros((SIDE, SIDE, 3), np.uint8)))
        except Exception:
            raise FormatError(
                f"{network} does not turn one {SIDE} x {SIDE} colour crop into a vector. "
                "Name a recogniser in the ArcFace convention."
            ) from None
        self.find_faces = Yunet(detector_weights, detector).find_faces
        digests = [hashlib.sha256(content).hexdigest() for content in (weights, detector_weights)]
        self.id = content_id("onnx", [*digests, str(self.convention)])

    def align(self, pixels: Array, face: Array) -> Array:
        points = face[2:] @ [1, 1j]
        factor, shift = _similarity(points)
        # Interpolation alone would skip most pixels of a large face, and alias.
        step = min(int(1 / abs(factor)), *pixels.shape[:2]) if factor else 1
        if step > 1:
            rows, columns = (side // step for side in pixels.shape[:2])
            pixels = cv2.resize(pixels[: rows * step, : columns * step], (columns, rows), interpolation=cv2.INTER_AREA)
            factor, shift = _similarity((points - (step - 1) / 2 * (1 + 1j)) / step)
        matrix = np.array([[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]])
        return cv2.warpAffine(pixels, matrix, (SIDE, SIDE))

    def describe(self, crop: Array) -> Array:
        values = self.convention.apply(crop)
        if self._input.shape[-1] != 3:
            values = values.transpose(2, 0, 1)
        batch = values[None].astype(np.float16 if self._input.type == "tensor(float16)" else np.float32, order="C")
        vector = self._session.run(None, {self._input.name: batch})[0].squeeze()
        if vector.ndim != 1:
            raise ValueError("the first output is not one vector")
        return vector.astype(np.float32)


def _similarity(points: Array) -> tuple[complex, complex]:
    """The least-squares rotation, scaling and shift onto `LANDMARKS`, as z -> factor * z + shift."""
    (factor, shift), *_ = np.linalg.lstsq(np.column_stack([points, np.ones(len(points))]), LANDMARKS)
    return factor, shift
