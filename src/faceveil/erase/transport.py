"""The default eraser: read the attributes off a vector, discard them, and reshape the rest to match everyone else's.

The coordinates that decide how the rest is reshaped are among those discarded. So whatever the output, there is an
input of every class that gives it, and knowing the eraser does not undo it.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from faceveil.embeddings import Array, as_matrix
from faceveil.erase.shapes import check_shapes

_BLOCK_ROWS = 1024


@dataclass(frozen=True, eq=False, repr=False)
class Transport:
    """With k classes in all the attributes, and m coordinates kept:

    classifier (d, k), bias (k,): class logits of a centred vector.
    siblings (k, k): 1 where two classes belong to one attribute. prior (k,): the classes' mean probabilities.
    encoder (d, m): the whitened coordinates that are kept.
    shifts (k, m), stretches (k, m, m): how each class's mean and spread are moved onto everyone's.
    decoder (m, d): weights the coordinates by how well they tell people apart.
    """

    name: ClassVar[str] = "transport"

    attributes: tuple[str, ...]
    mean: Array
    classifier: Array
    bias: Array
    siblings: Array
    prior: Array
    encoder: Array
    shifts: Array
    stretches: Array
    decoder: Array

    def __post_init__(self) -> None:
        check_shapes(
            {
                "mean": (self.mean, "d"),
                "classifier": (self.classifier, "dk"),
                "bias": (self.bias, "k"),
                "siblings": (self.siblings, "kk"),
                "prior": (self.prior, "k"),
                "encoder": (self.encoder, "dm"),
                "shifts": (self.shifts, "km"),
                "stretches": (self.stretches, "kmm"),
                "decoder": (self.decoder, "md"),
            }
        )

    def apply(self, vectors: Array) -> Array:
        """(n, d) unit rows -> (n, d) unit rows."""
        matrix = as_matrix(vectors, len(self.mean))
        erased = np.empty(matrix.shape, np.float32)
        for start in range(0, len(matrix), _BLOCK_ROWS):
            centred = matrix[start : start + _BLOCK_ROWS] - self.mean
            membership = probabilities(centred @ self.classifier + self.bias, self.siblings) - self.prior
            moved = stretch(centred @ self.encoder - membership @ self.shifts, membership, self.stretches)
            erased[start : start + _BLOCK_ROWS] = moved @ self.decoder
        # The length goes too: it tells how unusual a face is, and so hints at a small class.
        erased /= np.sqrt(np.vecdot(erased, erased))[:, None] + 1e-30
        return erased


def probabilities(logits: Array, siblings: Array) -> Array:
    """(n, k) logits -> a softmax within each attribute."""
    # The clip keeps every sum finite and above zero in single precision.
    odds = np.exp(np.clip(logits, -40, 40))
    return odds / (odds @ siblings)


def stretch(rest: Array, membership: Array, stretches: Array) -> Array:
    """Each row of `rest` (n, m) times its own matrix: the identity plus `stretches` weighted by `membership`."""
    return rest + np.einsum("nk,knm->nm", membership, rest @ stretches)
