import subprocess
import sys
from dataclasses import replace
from statistics import NormalDist

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faceveil.embeddings import unit
from faceveil.errors import DimensionError
from faceveil.schemes.diffusion import CODE_SIZE, Diffusion, expand_keys, widen

SEEDS = np.arange(600 * 8).reshape(600, 8).astype(np.uint8)
SEEDS[:, 0] = np.arange(600) // 32


def patterned(*shape, scale=1.0):
    """Fixed values that depend on no random generator."""
    return (scale * np.sin(np.arange(np.prod(shape)) ** 2 + len(shape))).reshape(shape).astype(np.float32)


def scheme_of(dimension=16, copies=2, steps=50, strength=0.01):
    width = copies * (dimension + dimension % 2)
    return Diffusion(
        dimension=dimension,
        steps=steps,
        encoder=patterned(width, 3, scale=0.2),
        key_encoder=patterned(CODE_SIZE, 3, scale=0.1),
        bias=patterned(3),
        decoder=patterned(3, width, scale=strength),
        shift=patterned(width, scale=strength),
        reach=np.full(width // 2, np.pi, np.float32),
    )


def by_the_paper(scheme, vector, seed, algorithm_1=False):
    """One vector through Eq. 3 or Algorithm 1, with the turn as a complex product."""
    key = expand_keys(seed[None], scheme.steps, scheme.width)
    turn = np.exp(1j * key.angles[0] * scheme.reach / scheme.steps)
    state = widen(vector[None], scheme.copies)[0].astype(float)
    for beta, noise in zip(np.linspace(1e-6, 1e-4, scheme.steps), key.noise[:, 0], strict=True):
        real, imaginary = np.split(state, 2)
        turned = turn * (real + 1j * imaginary)
        hidden = np.tanh(state @ scheme.encoder + key.code[0] @ scheme.key_encoder + scheme.bias)
        phi = np.r_[turned.real, turned.imag] - state + hidden @ scheme.decoder + scheme.shift
        state = np.sqrt(1 - beta * algorithm_1) * state + np.sqrt(beta) * noise + (1 - beta) * phi
    return state / np.sqrt(scheme.width)


@given(st.integers(1, 40), st.integers(1, 3), st.integers(1, 75), st.integers(0, 599))
def test_the_map_is_equation_3(dimension, copies, steps, key):
    scheme, vector = scheme_of(dimension, copies, steps), unit(patterned(dimension))
    template = scheme.apply(vector, SEEDS[[key]])
    assert template.shape == (1, scheme.output_dimension(dimension))
    np.testing.assert_allclose(template[0], by_the_paper(scheme, vector[0], SEEDS[key]), atol=2e-5)


def test_algorithm_1_gives_the_same_direction():
    scheme, vector = scheme_of(128), unit(patterned(128))
    other = by_the_paper(scheme, vector[0], SEEDS[0], algorithm_1=True)
    assert np.vecdot(unit(other), unit(scheme.apply(vector, SEEDS[:1]))) > 0.99999


def test_jax_and_numpy_run_the_same_forward_pass():
    scheme, vectors = scheme_of(), unit(patterned(5, 16))
    key = jax.device_put(expand_keys(SEEDS[:5], scheme.steps, scheme.width))
    traced = scheme.diffuse(widen(vectors, scheme.copies), key, jax.numpy, jax.lax.fori_loop)
    np.testing.assert_allclose(traced, scheme.apply(vectors, SEEDS[:5]), atol=1e-5)


def test_a_row_is_the_same_alone_and_in_a_batch():
    scheme, vectors = scheme_of(128), unit(patterned(600, 128))
    original = vectors.copy()
    own_keys, one_key = scheme.apply(vectors, SEEDS), scheme.apply(vectors, SEEDS[7:8])
    for row in (0, 127, 128, 599):
        np.testing.assert_allclose(own_keys[row], scheme.apply(vectors[[row]], SEEDS[[row]])[0], atol=1e-5)
        np.testing.assert_allclose(one_key[row], scheme.apply(vectors[[row]], SEEDS[7:8])[0], atol=1e-5)
    assert np.array_equal(vectors, original)
    assert scheme.apply(vectors[:0], SEEDS[:1]).shape == (0, 256)


@given(st.integers(1, 50), st.integers(1, 5))
def test_widening_keeps_cosines(dimension, copies):
    vectors = unit(patterned(4, dimension))
    wide = widen(vectors, copies)
    np.testing.assert_allclose(wide @ wide.T / wide.shape[1], vectors @ vectors.T, atol=1e-5)


@given(st.integers(8, 50), st.integers(1, 3))
def test_the_key_undoes_the_turn_and_another_key_does_not(dimension, copies):
    scheme, vectors = scheme_of(dimension, copies, strength=0), unit(patterned(50, dimension))
    templates = scheme.apply(vectors, SEEDS[:50])
    assert np.vecdot(unit(scheme.estimate(templates, SEEDS[:50])), vectors).min() > 0.99
    assert np.vecdot(unit(scheme.estimate(templates, SEEDS[50:100])), vectors).mean() < 0.3


def test_the_noise_is_standard_normal_and_new_at_every_step():
    noise = expand_keys(SEEDS[:8], 50, 256).noise
    assert abs(noise.mean()) < 0.01
    assert noise.std() == pytest.approx(1, abs=0.01)
    assert np.mean(noise < 1) == pytest.approx(NormalDist().cdf(1), abs=0.01)
    assert abs(np.mean(noise[1:] * noise[:-1])) < 0.01


def test_known_answer():
    """Enrolled templates depend on these values."""
    key = expand_keys(SEEDS[:1], 2, 4)
    np.testing.assert_allclose(key.code[0, :3], [0.040162, -0.079393, -0.676506], atol=1e-5)
    np.testing.assert_allclose(key.angles[0], [-0.769731, 0.577422], atol=1e-5)
    np.testing.assert_allclose(key.noise[:, 0, :2], [[-0.132573, -0.924034], [-1.30643, 1.404546]], atol=1e-5)
    template = scheme_of().apply(unit(patterned(16)), SEEDS[:1])
    np.testing.assert_allclose(template[0, ::8], [0.026584, -0.267283, -0.339564, 0.16104], atol=1e-5)


def test_protecting_imports_no_training_framework():
    code = "import sys, faceveil.schemes.diffusion; sys.exit(bool({'jax', 'optax', 'scipy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_vectors_of_another_dimension_are_refused():
    with pytest.raises(DimensionError, match="dimension 20"):
        scheme_of().apply(unit(patterned(20)), SEEDS[:1])


@pytest.mark.parametrize("change", [{"steps": 0}, {"steps": 10**9}, {"dimension": 12}, {"shift": patterned(5)}])
def test_impossible_fields_are_refused(change):
    with pytest.raises(ValueError, match=r"(?i)diffusion"):
        replace(scheme_of(), **change)
