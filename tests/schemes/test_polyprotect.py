import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import faceveil as fv
from faceveil.schemes.polyprotect import output_dimension, random_parameters


def by_the_book(vector, coefficients, exponents, overlap):
    m, values, start = len(coefficients), [], 0
    while True:
        window = [*vector[start : start + m], *[0.0] * m][:m]
        values.append(sum(c * x**e for c, x, e in zip(coefficients, window, exponents, strict=True)))
        if start + m >= len(vector):
            return values
        start += m - overlap


def seeds(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 8), np.uint8)


@given(st.integers(1, 40), st.integers(1, 9), st.data())
def test_it_equals_the_polynomial_for_any_window_and_overlap(dimension, m, data):
    overlap, seed = data.draw(st.integers(0, m - 1)), data.draw(st.integers(0, 999))
    vectors = np.random.default_rng(seed).uniform(-1, 1, (3, dimension))
    coefficients, exponents = random_parameters(seeds(3, seed), m, 100)
    expected = [by_the_book(*row, overlap) for row in zip(vectors, coefficients, exponents, strict=True)]
    np.testing.assert_allclose(fv.polyprotect(vectors, coefficients, exponents, overlap), expected, atol=1e-9)


def test_template_sizes_are_the_papers():
    assert [output_dimension(128, 5, overlap) for overlap in range(5)] == [26, 32, 42, 63, 124]


def test_it_matches_simprints_library(real_data):
    for case in json.loads((real_data / "vectors" / "polyprotect.json").read_text()):
        found = fv.polyprotect(case["embedding"], case["coefficients"], case["exponents"], case["overlap"])
        np.testing.assert_allclose(found, case["template"], rtol=1e-4, atol=1e-4)


@given(st.integers(1, 12), st.integers(6, 200))
def test_random_parameters_are_valid(m, limit):
    for coefficients, exponents in (
        random_parameters(seeds(50), m, limit),
        fv.PolyProtect(m, 0, limit).parameters(seeds(50)),
    ):
        assert (np.sort(exponents) == np.arange(1, m + 1)).all()
        assert coefficients.all() and np.abs(coefficients).max() <= limit
        assert np.diff(np.sort(coefficients)).all()


def test_random_parameters_are_uniform_in_every_place():
    coefficients, exponents = random_parameters(seeds(20_000), 5, 5)
    for column in range(5):
        assert np.abs(np.unique(coefficients[:, column], return_counts=True)[1] - 2000).max() < 170
        assert np.abs(np.bincount(exponents[:, column])[1:] - 4000).max() < 230


@pytest.mark.parametrize(
    ("coefficients", "exponents", "overlap"),
    [([1, 2], [1, 2], 2), ([1, 2], [1, 2], -1), ([1, 2], [1], 0), ([0, 2], [1, 2], 0), ([1, 2], [0.5, 2], 0)],
)
def test_bad_parameters_are_refused(coefficients, exponents, overlap):
    with pytest.raises(fv.InputError):
        fv.polyprotect(np.ones(8), coefficients, exponents, overlap)
