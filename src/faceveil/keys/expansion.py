"""Keys that protect vectors, and their expansion into the numbers that schemes use.

Many keys at once are "key rows": an (n, 32) array of bytes. Expansion is SHAKE alone, so it never changes with NumPy.
"""

import secrets

import numpy as np

from faceveil.embeddings import Array
from faceveil.errors import InputError
from faceveil.keys.secret import KEY_BYTES, Secret, derive_many

SEED_BYTES = 8


class Key(Secret):
    """A site key, or one record's key."""

    __slots__ = ()
    kind = "key"


def key_rows(keys: Key | Array) -> Array:
    """One key or many as (n, 32) bytes."""
    if isinstance(keys, Key):
        return byte_rows([keys.reveal()])
    if not isinstance(keys, np.ndarray) or keys.dtype != np.uint8 or keys.shape[1:] != (KEY_BYTES,):
        raise InputError(f"Expected a faceveil.Key or an (n, {KEY_BYTES}) uint8 array. Make one with Key.generate().")
    return keys


def byte_rows(materials: list[bytes]) -> Array:
    return np.frombuffer(b"".join(materials), np.uint8).reshape(-1, KEY_BYTES)


def row_bytes(rows: Array) -> list[bytes]:
    return np.ascontiguousarray(rows).view(f"V{rows.shape[1]}").ravel().tolist()


def random_keys(count: int) -> Array:
    """`count` fresh key rows."""
    return byte_rows([secrets.token_bytes(count * KEY_BYTES)])


def scheme_seeds(rows: Array) -> Array:
    """The part of each key that a scheme may use.

    A scheme's map cannot be undone, so its seed must survive a key rotation; the other 192 bits are replaced.
    """
    return rows[:, :SEED_BYTES]


def expand(rows: Array, label: bytes, size: int) -> Array:
    """(n, size) bytes from each key or seed."""
    stream = b"".join(derive_many(row_bytes(rows), label, size))
    return np.frombuffer(stream, np.uint8).reshape(len(rows), size)


def uniforms(rows: Array, label: bytes, count: int) -> Array:
    """(n, count) float32, uniform strictly between 0 and 1."""
    top_bits = expand(rows, label, 4 * count).view("<u4") >> 9
    return (top_bits.astype(np.float32) + np.float32(0.5)) * np.float32(2**-23)


def normals(rows: Array, label: bytes, count: int) -> Array:
    """(n, count) float32 standard normals, by the Box-Muller transform."""
    pairs = (count + 1) // 2
    draws = uniforms(rows, label, 2 * pairs)
    radius, angle = np.sqrt(-2 * np.log(draws[:, :pairs])), np.float32(2 * np.pi) * draws[:, pairs:]
    return np.hstack([radius * np.cos(angle), radius * np.sin(angle)])[:, :count]
