"""docs/formats.md, implemented again in the plainest way, and pinned by fixed answers."""

import hashlib
import struct

import numpy as np
import pytest

import faceveil as fv
from faceveil.keys.site_key import storage_key
from faceveil.schemes.rotation import rotate

KEY = bytes(range(32))
ROWS = np.frombuffer(KEY, np.uint8)[None]


def derive(material, label, size):
    return hashlib.shake_128(f"faceveil 1 {label}\0".encode() + material).digest(size)


def normals(material, label, count):
    half = -(-count // 2)
    uniforms = np.array(
        [((word >> 9) + 0.5) / 2**23 for (word,) in struct.iter_unpack("<I", derive(material, label, 8 * half))]
    )
    pairs = np.sqrt(-2 * np.log(uniforms[:half])) * np.exp(2j * np.pi * uniforms[half:])
    return np.concatenate([pairs.real, pairs.imag])[:count]


def documented_rotation(vector, pairs):
    dimension, values = len(vector), vector.copy()
    if dimension < 32:
        q, r = np.linalg.qr(normals(KEY, "rotation matrix", dimension**2).reshape(dimension, dimension))
        return q @ np.diag(np.sign(np.diag(r))) @ vector
    rounds, size = max(5, -(-1024 // dimension)), -(-dimension // 8)
    stream = derive(KEY, "rotation signs", rounds * size)
    fourier = np.exp(-2j * np.pi * np.outer(range(pairs), range(pairs)) / pairs) / np.sqrt(pairs)
    for number in range(rounds):
        values *= [-1 if stream[number * size + i // 8] & (128 >> i % 8) else 1 for i in range(dimension)]
        window = values[-2 * pairs :] if number % 2 else values[: 2 * pairs]
        mixed = fourier @ (window[::2] + 1j * window[1::2])
        window[::2], window[1::2] = mixed.real, mixed.imag
    return values


def test_key_ids_and_the_storage_key():
    key = fv.Key(KEY)
    assert key.id == derive(KEY, "id", 8).hex() == "4414e10c6b9cd110"
    assert storage_key(key).reveal() == derive(KEY, "storage key", 32)
    assert storage_key(key).id == "1efdefabf41da6af"


@pytest.mark.parametrize(
    ("dimension", "pairs", "first_value"),
    [(7, None, -0.436272), (47, 22, -0.048109), (128, 64, 0.497627), (508, 252, -0.177736), (512, 256, -0.365853)],
)
def test_the_rotation(dimension, pairs, first_value):
    vector = np.cos(np.arange(dimension))
    found = rotate(vector[None], ROWS)[0]
    np.testing.assert_allclose(found, documented_rotation(vector, pairs), atol=2e-5)
    assert found[0] == pytest.approx(first_value, abs=2e-5)


def test_polyprotects_parameters():
    words = struct.unpack("<10Q", derive(KEY[:8], "polyprotect", 80))
    unused, powers = [c for c in range(-50, 51) if c], [1, 2, 3, 4, 5]
    coefficients = [unused.pop(word % len(unused)) for word in words[:5]]
    exponents = [powers.pop(word % len(powers)) for word in words[5:]]
    linear, largest = exponents.index(1), coefficients.index(max(coefficients, key=abs))
    coefficients[linear], coefficients[largest] = coefficients[largest], coefficients[linear]
    found = [part[0].tolist() for part in fv.PolyProtect().parameters(ROWS[:, :8])]
    assert found == [coefficients, exponents] == [[17, 47, -40, -37, -36], [4, 1, 5, 3, 2]]
