import numpy as np
import pytest
from scipy.optimize import root

import faceveil as fv
from faceveil.auditing.attacks.equations import Equations, draw_guesses, solve
from faceveil.auditing.attacks.with_key import csa
from faceveil.embeddings import unit
from faceveil.schemes.polyprotect import random_parameters
from faceveil.schemes.strict import strict_parameters


def equations(faces, overlap, copies):
    seeds = np.random.default_rng(0).integers(256, size=(len(faces) * copies, 8), dtype=np.uint8)
    coefficients, exponents = random_parameters(seeds)
    templates = fv.polyprotect(np.repeat(faces, copies, axis=0).astype(float), coefficients, exponents, overlap)
    return Equations(*(part.reshape(len(faces), copies, -1) for part in (templates, coefficients, exponents)), overlap)


@pytest.fixture(scope="module")
def faces(crowd):
    return [unit(half.vectors) for half in crowd.split()]


@pytest.mark.parametrize("overlap", range(5))
def test_the_solver_finds_roots_and_more_templates_bring_it_to_the_face(faces, overlap):
    targets, rng = faces[0][::12], np.random.default_rng(0)
    known = equations(targets, overlap, 10)
    one, solved = solve(known.take(slice(None), 1), faces[1], rng)
    again = fv.polyprotect(one, known.coefficients[:, 0], known.exponents[:, 0], overlap)
    assert solved.all()
    assert np.median(np.abs(again - known.templates[:, 0]).max(axis=1)) < 1e-6
    assert np.median(np.vecdot(unit(solve(known, faces[1], rng)[0]), targets)) > 0.999


def test_the_batched_solver_comes_as_close_as_scipys_from_the_same_guesses(faces):
    targets = faces[0][:36:3]
    known, guesses = equations(targets, 3, 1), draw_guesses(faces[1], len(targets), np.random.default_rng(0))

    def by_scipy(row):
        def residuals(vector):
            values = fv.polyprotect(vector, known.coefficients[row, 0], known.exponents[row, 0], 3)
            return np.pad(values - known.templates[row, 0], (0, len(vector) - len(values)))

        return root(residuals, guesses[row], method="lm", options={"maxiter": 400}).x

    theirs = np.vecdot(unit([by_scipy(row) for row in range(len(targets))]), targets)
    assert np.vecdot(unit(solve(known, faces[1], np.random.default_rng(0))[0]), targets).mean() >= theirs.mean()


@pytest.mark.parametrize("bend", [np.asarray, np.tanh, np.sign])
def test_csa_finds_pre_images_under_the_true_key_only(faces, bend):
    right, wrong = np.random.default_rng(0).normal(size=(2, 48, 96))
    templates = bend(faces[0][:30] @ right)

    def similarity(matrix):
        found = csa(lambda vectors: bend(vectors @ matrix), templates, faces[1].mean(axis=0))
        assert np.linalg.norm(found, axis=1) == pytest.approx(1, abs=1e-5)
        return np.vecdot(unit(bend(found @ right)), unit(templates)).mean()

    assert similarity(right) > 0.8
    assert similarity(wrong) < 0.4


def scores_against_used(faces, new, used):
    templates = unit(fv.polyprotect(faces, new.coefficients, new.exponents, 2))
    return np.stack([np.vecdot(templates, unit(fv.polyprotect(faces, *pair, 2))) for pair in zip(*used, strict=True)])


def test_strict_parameters_keep_scores_in_range(faces):
    used, rng = random_parameters(np.arange(24, dtype=np.uint8).reshape(3, 8)), np.random.default_rng(0)
    strict = strict_parameters(faces[0][:80], *used, (-0.4, 0.4), random_bytes=rng.bytes)
    naive = strict_parameters(faces[0][:80], [], [], (-0.4, 0.4), random_bytes=rng.bytes)
    assert (np.abs(scores_against_used(faces[0][:80], strict, used)) <= 0.4 + strict.tolerance + 1e-6).all()
    assert np.abs(scores_against_used(faces[0][:80], naive, used)).max() > 0.9


def test_strict_tolerance_grows_by_a_hundredth_every_hundred_tries(faces):
    rng, tries = np.random.default_rng(0), []

    def counted(size):
        tries.append(size)
        return rng.bytes(size)

    used = random_parameters(np.arange(16, dtype=np.uint8).reshape(2, 8))
    new = strict_parameters(faces[0][0], *used, (0, 0), random_bytes=counted)
    assert new.coefficients.shape == (5,)
    assert new.tolerance == pytest.approx((sum(tries) // 8 - 1) // 100 * 0.01)
    assert new.tolerance > 0


def test_strict_parameters_refuse_the_papers_shifted_scores(faces):
    with pytest.raises(fv.Error, match="Add 1"):
        strict_parameters(faces[0][0], [], [], (-1.4, -0.6))
