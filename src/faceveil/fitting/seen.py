"""Recognising the rows that a profile was fitted on, so that an audit does not grade it on them.

The filter has two bits a row, so about 40% of strangers hit it too: it exposes a set, and no single person.
"""

import hashlib

import numpy as np

from faceveil.embeddings import Array
from faceveil.keys.expansion import row_bytes

_BITS_A_ROW = 2
_STANDARD_ERRORS = 4.0


def remember(vectors: Array) -> Array:
    bits = np.zeros(-(-_BITS_A_ROW * len(vectors) // 8) * 8, bool)
    bits[_hashes(vectors) % len(bits)] = True
    return np.packbits(bits)


def recognises(seen: Array, vectors: Array) -> bool:
    """True if more of the rows hit the filter than chance explains."""
    bits, hashes = np.unpackbits(seen), np.unique(_hashes(vectors))
    chance, hits = bits.mean(), bits[hashes % len(bits)].mean()
    return bool(hits == 1 or hits - chance > _STANDARD_ERRORS * np.sqrt(chance * (1 - chance) / len(hashes)))


def _hashes(vectors: Array) -> Array:
    # Which neighbouring values rise survives scaling, another float type and most rounding.
    head = vectors[:, :65]
    rises = np.packbits(head > np.roll(head, 1, axis=1), axis=1)
    return np.frombuffer(b"".join([hashlib.shake_128(row).digest(8) for row in row_bytes(rises)]), "<u8")
