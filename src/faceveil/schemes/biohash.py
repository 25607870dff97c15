"""BioHash, the classic cancellable scheme, as a baseline for comparisons. No vault stores it."""

import numpy as np
from numpy.typing import ArrayLike

from faceveil.embeddings import Array, unit
from faceveil.keys.expansion import Key, key_rows
from faceveil.schemes.rotation import rotate


def biohash(vectors: ArrayLike, key: Key | Array) -> Array:
    """(n, d) signs of projections onto keyed orthonormal axes. As ±1, their cosine is 1 - 2 Hamming distance."""
    return np.where(rotate(unit(vectors), key_rows(key)) > 0, np.float32(1), np.float32(-1))
