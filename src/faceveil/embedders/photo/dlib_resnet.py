"""dlib's published face ResNet as matrix products. dlib's wheels have no BLAS, and take many times as long."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from faceveil.embeddings import Array

# The reader below knows the layout of this one file.
PUBLISHED_SHA256 = "55533b28a95800a551ba546ba62fe69625c7e95a7061c338adffead08719da30"

_MEAN_RGB = np.array([122.782, 117.001, 104.298], dtype=np.float32)
_LAYER_NAME = re.compile(rb"\x01\x05con_4|\x01\x07affine_|\x01\x04fc_2")


@dataclass(frozen=True, eq=False)
class _Convolution:
    weights: Array  # (size * size * channels in, channels out)
    bias: Array
    size: int
    stride: int
    padding: int

    def __call__(self, maps: Array) -> Array:
        """(height, width, channels in) -> (rows, columns, channels out)."""
        if self.padding:
            maps = _on_zeros(maps, len(maps) + 2 * self.padding, maps.shape[2], self.padding)
        windows = sliding_window_view(maps, (self.size, self.size, maps.shape[2]))[:: self.stride, :: self.stride]
        result = windows.reshape(-1, len(self.weights)) @ self.weights
        result += self.bias
        return result.reshape(*windows.shape[:2], -1)


@dataclass(frozen=True, eq=False)
class Resnet:
    convolutions: tuple[_Convolution, ...]  # the stem, then two for each residual block
    projection: Array  # (256, 128)

    def __call__(self, chip: Array) -> Array:
        """(150, 150, 3) RGB bytes -> (128,) float32."""
        stem, *blocks = self.convolutions
        maps = np.maximum(_pool(stem((chip - _MEAN_RGB) / 256), np.maximum, 3), 0)
        for first, second in zip(blocks[::2], blocks[1::2], strict=True):
            residual = second(np.maximum(first(maps), 0))
            if first.stride == 2:
                # dlib adds maps of unequal shapes as if the smaller ones went on with zeros.
                shortcut = _pool(maps, np.add, 2) / 4
                maps, residual = (_on_zeros(part, len(shortcut), residual.shape[2]) for part in (shortcut, residual))
            maps = np.maximum(maps + residual, 0)
        return maps.mean(axis=(0, 1)) @ self.projection


def read_resnet(content: bytes) -> Resnet:
    """The network in the file whose hash is `PUBLISHED_SHA256`, with each affine layer folded into its convolution."""
    layers = []
    position = 0
    while name := _LAYER_NAME.search(content, position):
        # A fully connected layer states its two sizes before its tensor.
        start = _integers(content, name.end(), 2)[1] if name.group().endswith(b"fc_2") else name.end()
        (_, *shape), start = _integers(content, start, 5)
        values = np.frombuffer(content, "<f4", int(np.prod(shape)), start).astype(np.float32)
        settings, position = _integers(content, start + values.nbytes, 7)
        layers.append((values, settings))
    *pairs, (projection, _) = layers
    convolutions = []
    for (values, (filters, size, _, stride, _, padding, _)), (affine, _) in zip(pairs[::2], pairs[1::2], strict=True):
        scale, shift = affine.reshape(2, filters)
        kernels = values[:-filters].reshape(filters, -1, size, size).transpose(2, 3, 1, 0).reshape(-1, filters)
        bias = values[-filters:] * scale + shift
        convolutions.append(_Convolution(np.multiply(kernels, scale, order="C"), bias, size, stride, padding))
    return Resnet(tuple(convolutions), projection.reshape(-1, 128))


def _integers(content: bytes, position: int, count: int) -> tuple[list[int], int]:
    """`count` of dlib's length-prefixed integers, and the position after them."""
    values = []
    for _ in range(count):
        end = position + 1 + content[position]
        values.append(int.from_bytes(content[position + 1 : end], "little"))
        position = end
    return values, position


def _pool(maps: Array, combine: np.ufunc, size: int) -> Array:
    """`combine` over square windows of `size`, two apart."""
    for _ in range(2):
        stop = len(maps) - size + 1
        pooled = maps[:stop:2]
        for offset in range(1, size):
            pooled = combine(pooled, maps[offset : offset + stop : 2])
        maps = pooled.swapaxes(0, 1)
    return maps


def _on_zeros(maps: Array, side: int, channels: int, offset: int = 0) -> Array:
    canvas = np.zeros((side, side, channels), dtype=np.float32)
    canvas[offset : offset + len(maps), offset : offset + len(maps), : maps.shape[2]] = maps
    return canvas
