import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import faceveil as fv
from faceveil.embeddings import unit
from faceveil.errors import CalibrationError, InputError
from faceveil.fitting.diffusion import LossWeights, diffusion_losses, fit_diffusion
from faceveil.metrics.pairs import pair_scores

KEYS = np.random.default_rng(0).integers(256, size=(400, 32), dtype=np.uint8)
SEEDS = KEYS[:, :8]


def eer_of(vectors, people):
    return pair_scores(unit(vectors), people.person_codes()).eer()


def two_key_cosine(scheme, vectors):
    first, second = (unit(scheme.apply(vectors[:200], seeds)) for seeds in (SEEDS[:200], SEEDS[200:]))
    return np.abs(np.vecdot(first, second)).mean()


@pytest.fixture(scope="module")
def fitted(people):
    return fv.fit(people, scheme="diffusion", center=False)


@pytest.fixture(scope="module")
def strangers():
    return fv.synthetic_people(300, seed=1)


@given(st.integers(0, 10**6), st.lists(st.floats(0, 8), min_size=6, max_size=6), st.floats(0, 0.5))
def test_the_losses_are_equations_4_to_8(seed, coefficients, margin):
    generator, weights = np.random.default_rng(seed), LossWeights(*coefficients, margin)
    codes = np.array([0, 0, 0, 1, 1, 2])
    originals, templates = generator.normal(size=(6, 5)), generator.normal(size=(2, 6, 4))
    pairs = {kind: [] for kind in ("gen", "imp", "diff", "mis", "original", "one vector")}
    for (key, i), (other_key, j) in itertools.permutations(np.ndindex(2, 6), 2):
        cosine = np.vdot(unit(templates[key, i]), unit(templates[other_key, j]))
        kind = [["mis", "diff"], ["imp", "gen"]][key == other_key][int(codes[i] == codes[j])]
        pairs[kind].append(cosine)
        if kind == "gen":
            pairs["original"].append(np.vdot(unit(originals[i]), unit(originals[j])))
        if i == j:
            pairs["one vector"].append(cosine)
    gen, imp, diff, mis, original, one_vector = map(np.array, pairs.values())

    disc = (
        np.mean((original - gen) ** 2) + weights.lambda_imp * np.mean(imp**2) + weights.lambda_diff * np.mean(diff**2)
    )
    contr = np.mean(1 - gen) + weights.beta_imp * np.maximum(imp - margin, 0).mean()
    contr += weights.beta_other * np.maximum(np.r_[diff, mis] - margin, 0).mean()
    unlink, diverse = np.abs(diff).mean(), np.abs(one_vector).mean()
    expected = disc, contr, unlink, diverse, disc + contr + weights.lambda_u * unlink + weights.lambda_d * diverse
    np.testing.assert_allclose(diffusion_losses(originals, templates, codes, weights), expected, atol=1e-5)


def test_training_lowers_the_loss_and_the_error_of_unseen_people(fitted, strangers):
    vectors, codes = fitted.prepare(strangers)[:400], strangers.person_codes()[:400]
    untrained = replace(fitted.scheme, decoder=0 * fitted.scheme.decoder, shift=0 * fitted.scheme.shift)
    baseline = float(np.sum(vectors.mean(axis=0) ** 2))

    def loss(scheme):
        templates = np.stack([scheme.apply(vectors, SEEDS[[key]]) for key in range(2)])
        return diffusion_losses(vectors, templates, codes, LossWeights(), baseline).total

    assert loss(fitted.scheme) < 0.97 * loss(untrained)
    assert eer_of(fitted.transform(strangers, KEYS[:1]), strangers) < eer_of(strangers.vectors, strangers)


def test_one_face_under_two_keys_is_unrelated_before_any_rotation(fitted, strangers):
    vectors = fitted.prepare(strangers)
    assert two_key_cosine(fitted.scheme, vectors) < 0.15
    assert two_key_cosine(replace(fitted.scheme, reach=0 * fitted.scheme.reach), vectors) > 0.9


def test_a_saved_profile_protects_as_before(fitted, strangers, tmp_path):
    fitted.save(tmp_path / "profile.safetensors")
    loaded, key = fv.Profile.load(tmp_path / "profile.safetensors"), fv.Key.generate()
    assert loaded.id == fitted.id
    np.testing.assert_allclose(loaded.protect(strangers.vectors[:5], key), fitted.protect(strangers.vectors[:5], key))


def test_short_odd_lopsided_vectors_meet_both_targets(tmp_path):
    people = fv.synthetic_people(400, dimension=15)
    known, unseen = fv.Embeddings(people.vectors * 0.8 ** np.arange(15), people.subjects).split(0.3)
    scheme = fit_diffusion(known.vectors, known.subjects, steps=25, epochs=3, checkpoint=tmp_path / "run")
    vectors = unit(unseen.vectors)
    assert two_key_cosine(scheme, vectors) < 0.15
    assert eer_of(scheme.apply(vectors, SEEDS[:1]), unseen) < eer_of(vectors, unseen) + 0.003

    resumed = fit_diffusion(known.vectors, known.subjects, steps=25, epochs=3, checkpoint=tmp_path / "run")
    assert np.array_equal(resumed.decoder, scheme.decoder)


def test_real_faces_meet_both_targets(real_faces):
    known, unseen = real_faces("lfw_dlib128").split()
    scheme = fit_diffusion(known.vectors, known.person_codes())
    vectors = unit(unseen.vectors)
    assert two_key_cosine(scheme, vectors) < 0.15
    assert eer_of(scheme.apply(vectors, SEEDS[:1]), unseen) < eer_of(vectors, unseen) + 0.003


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"codes": np.arange(40)}, CalibrationError, "two or more samples, and has 0"),
        ({"codes": np.arange(7)}, InputError, "40 vectors"),
        ({"prepared": np.ones((40, 8))}, CalibrationError, "same way"),
        ({"steps": 0}, InputError, "1 to 1000 steps"),
        ({"loss_weights": LossWeights(lambda_u=-1)}, InputError, "zero or more"),
    ],
)
def test_unusable_data_or_settings_are_refused(change, error, message):
    people = fv.synthetic_people(10, dimension=8)
    with pytest.raises(error, match=message):
        fit_diffusion(**{"prepared": people.vectors, "codes": people.person_codes()} | change)
