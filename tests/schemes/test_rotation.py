import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LogisticRegression

import faceveil as fv
from faceveil.embeddings import unit
from faceveil.profile.calibration import Calibration
from faceveil.schemes.rotation import rotate, unrotate


def keys(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 32), np.uint8)


def looks_uniform(rows):
    """Whether lengths, values, each coordinate's moments and a classifier all fail to tell from random directions."""
    count, dimension = rows.shape
    random = unit(np.random.default_rng(1).normal(size=rows.shape))

    def statistics(x):
        x = x * np.sqrt(dimension)
        shifted = np.roll(x, 1, axis=1)
        return [x[:, 0], x[:, -1], x.sum(1), (x**4).sum(1), abs(x).max(1), abs(x).min(1), (x * shifted).sum(1)]

    same_shape = all(stats.ks_2samp(*pair).pvalue > 1e-4 for pair in zip(*map(statistics, (rows, random)), strict=True))
    moments = np.abs([rows.mean(0) * np.sqrt(dimension), ((rows**2).mean(0) * dimension - 1) / np.sqrt(2)])
    features = np.vstack([np.hstack([x, abs(x), np.sort(x)]) for x in (rows, random)]) * np.sqrt(dimension)
    labels = np.arange(2 * count) < count
    accuracy = (
        LogisticRegression(C=0.01, max_iter=500).fit(features[::2], labels[::2]).score(features[1::2], labels[1::2])
    )
    return bool(
        np.allclose(np.linalg.norm(rows, axis=1), 1, atol=1e-5)
        and same_shape
        and moments.max() < 5 / np.sqrt(count)
        and accuracy < 0.5 + 2 / np.sqrt(count)
    )


@given(st.integers(1, 700), st.integers(0, 999))
def test_scores_are_kept_and_the_rotation_can_be_undone(dimension, seed):
    vectors, key = unit(np.random.default_rng(seed).normal(size=(4, dimension))), keys(1, seed)
    rotated = rotate(vectors, key)
    np.testing.assert_allclose(rotated @ rotated.T, vectors @ vectors.T, atol=1e-5)
    np.testing.assert_allclose(unrotate(rotated, key), vectors, atol=1e-5)


@pytest.mark.parametrize("dimension", [3, 26, 32, 47, 128, 211, 512])
@pytest.mark.parametrize("shape", ["first", "last", "flat", "decaying"])
def test_very_uneven_vectors_become_random_directions(dimension, shape):
    places = np.arange(dimension)
    vector = {"first": places == 0, "last": places == dimension - 1, "flat": places >= 0, "decaying": 0.5**places}
    rows = np.tile(40.0 * vector[shape], (1500, 1))
    assert looks_uniform(fv.Profile(dimension, Calibration(0.5)).protect(rows, keys(1500)))


def test_the_check_notices_vectors_that_only_had_their_signs_flipped(people):
    assert not looks_uniform(unit(people.vectors))
    assert not looks_uniform(unit(people.vectors) * np.random.default_rng(0).choice([-1, 1], people.vectors.shape))


@pytest.mark.parametrize("name", ["lfw_dlib128", "lfw_facenet512"])
@pytest.mark.parametrize("overlap", [None, 2, 4])
def test_real_embeddings_become_random_directions(real_faces, name, overlap):
    vectors = real_faces(name).vectors[:2500]
    scheme = {} if overlap is None else {"scheme": fv.PolyProtect(overlap=overlap)}
    profile = fv.Profile(vectors.shape[1], Calibration(0.5), **scheme)
    assert looks_uniform(profile.protect(vectors, keys(2500)))
    assert not looks_uniform(unit(profile.transform(vectors, keys(2500))))


def test_every_byte_of_the_key_matters():
    variants = np.vstack([np.zeros((1, 32), np.uint8), np.eye(32, dtype=np.uint8)])
    rotated = rotate(np.tile(unit(np.ones(512)), (33, 1)), variants)
    assert np.abs(rotated[1:] @ rotated[0]).max() < 0.2
