"""How an ONNX recogniser wants its pixels. The file rarely says, and a wrong guess quietly costs accuracy."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from faceveil._runtime.files import read_bytes
from faceveil.embeddings import Array
from faceveil.errors import FormatError, require

_MAX_SETTINGS_BYTES = 4096


@dataclass(frozen=True)
class InputConvention:
    """The network takes (pixel - mean) / scale, with pixels from 0 to 255."""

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


def settings_file(network: Path) -> Path:
    return network.with_suffix(".input.json")


def input_convention(network: Path, weights: bytes) -> InputConvention:
    """From the settings file if there is one, else from the graph's first step, else from the file's name."""
    if settings_file(network).exists():
        return _read_settings(settings_file(network))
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
