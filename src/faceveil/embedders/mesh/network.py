"""The graph convolutional network that turns spectral features into an embedding."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from faceveil.embeddings import Array, unit

Weights = dict[str, Any]

_ROWS_AT_ONCE = 1024


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    mean: Array  # (K, 10) of each coefficient over the training scans
    scale: Array  # (K, 10) their standard deviations
    weights: Weights  # see `forward`

    @property
    def coefficients(self) -> int:
        return len(self.mean)

    @property
    def dimension(self) -> int:
        return int(self.weights["linear"].shape[1])

    def standardise(self, features: Array) -> Array:
        return (features - self.mean) / self.scale

    def apply(self, features: Array) -> Array:
        """(n, d) unit embeddings of (n, K, 10) features."""
        blocks = np.split(features, range(_ROWS_AT_ONCE, len(features), _ROWS_AT_ONCE))
        return unit(np.concatenate([forward(np, self.weights, self.standardise(block)) for block in blocks]))


def forward(xp: Any, weights: Weights, features: Any) -> Any:
    """(n, d) from standardised (n, K, 10) features. `xp` is numpy or jax.numpy.

    The graph is the path over the K frequencies. The readout has its own weights for each frequency, because
    pooling would mix coefficients that mean different things. With only "linear", the network is that one map.
    """
    rows = len(features)
    output = features.reshape(rows, -1) @ weights["linear"]
    if "readout" not in weights:
        return output
    hidden = xp.maximum(_convolve(xp, features, weights["first"]) + weights["first_bias"], 0)
    hidden = hidden + xp.maximum(_convolve(xp, hidden, weights["second"]) + weights["second_bias"], 0)
    summary = hidden.reshape(rows, -1) @ weights["gather"] + output @ weights["context"] + weights["gather_bias"]
    return output + xp.maximum(summary, 0) @ weights["readout"]


def _convolve(xp: Any, nodes: Any, kernel: Any) -> Any:
    """H W0 + D^-1/2 A D^-1/2 H W1 on the path graph, for (n, K, channels) nodes."""
    degrees = np.full((nodes.shape[1], 1), 2, np.float32)
    degrees[[0, -1]] = 1
    padded = xp.pad(nodes * degrees**-0.5, ((0, 0), (1, 1), (0, 0)))
    return nodes @ kernel[0] + ((padded[:, :-2] + padded[:, 2:]) * degrees**-0.5) @ kernel[1]
