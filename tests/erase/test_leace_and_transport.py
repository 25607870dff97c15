import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import faceveil as fv
from faceveil.embeddings import unit
from faceveil.erase.faces import gather
from faceveil.erase.transport import probabilities, stretch, transports
from faceveil.fitting.erasers import fit_eraser
from faceveil.metrics.pairs import pair_scores


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(2, 4))
def test_leace_is_the_papers_closed_form(seed, classes):
    random = np.random.default_rng(seed)
    labels = np.arange(300) % classes
    rows = unit(random.normal(size=(300, 8)) + 0.5 * random.normal(size=(classes, 8))[labels])
    eraser = fit_eraser(fv.Embeddings(rows, None, {"x": labels}), ["x"], "leace")

    centred = rows - rows.mean(axis=0, dtype=float)
    variances, axes = np.linalg.eigh(np.cov(centred.T))
    whiten = axes / np.sqrt(variances) @ axes.T
    cross = whiten @ centred.T @ np.eye(classes)[labels]
    expected = rows - centred @ (np.linalg.inv(whiten) @ cross @ np.linalg.pinv(cross, rtol=1e-6) @ whiten).T
    np.testing.assert_allclose(eraser.apply(rows), expected, atol=1e-4)
    assert np.ptp([expected[labels == code].mean(axis=0) for code in range(classes)], axis=0).max() < 1e-5


def test_the_default_hides_spreads_that_leace_leaves(shaped, guessed):
    known, unseen = shaped(0), shaped(1)
    leace, default = (fit_eraser(known, ["sex"], method).apply(unseen.vectors) for method in ("leace", None))
    sex = unseen.attributes["sex"]
    assert guessed(unseen.vectors, sex) > 0.97
    assert guessed(leace, sex) < 0.58
    assert guessed(leace, sex, quadratic=True) > 0.8
    assert guessed(default, sex, quadratic=True) < 0.62


def test_every_output_of_the_default_has_a_pre_image_of_the_other_class(shaped):
    eraser = transports(gather(shaped(0), ["sex"]))(0)
    unseen = shaped(1)
    women, men = (unseen.vectors[unseen.attributes["sex"] == sex][:50] - eraser.mean for sex in "fm")

    def membership(centred):
        return probabilities(centred @ eraser.classifier + eraser.bias, eraser.siblings) - eraser.prior

    moved = stretch(women @ eraser.encoder - membership(women) @ eraser.shifts, membership(women), eraser.stretches)
    as_men = np.eye(moved.shape[1]) + np.tensordot(membership(men), eraser.stretches, 1)
    rest = np.linalg.solve(as_men.mT, moved[..., None])[..., 0] + membership(men) @ eraser.shifts
    wanted = np.hstack([rest, men @ eraser.classifier])
    twins = wanted @ np.linalg.pinv(np.hstack([eraser.encoder, eraser.classifier]), rtol=1e-5)

    np.testing.assert_allclose(membership(twins), membership(men), atol=1e-3)
    np.testing.assert_allclose(eraser.apply(twins + eraser.mean), eraser.apply(women + eraser.mean), atol=1e-3)


def test_a_larger_budget_discards_more_and_is_kept_on_unseen_people(crowd, strangers):
    tight, loose = (fit_eraser(crowd, ["sex"], eer_budget=budget) for budget in (0, 0.02))
    assert loose.encoder.shape[1] < tight.encoder.shape[1]
    rows, persons = unit(strangers.vectors), strangers.person_codes()
    assert pair_scores(loose.apply(rows), persons).eer() - pair_scores(rows, persons).eer() < 0.028


def test_the_default_needs_no_repeated_people(shaped, guessed):
    unseen = shaped(1)
    eraser = fit_eraser(shaped(0).take(slice(None, None, 2)), ["sex"])
    assert guessed(eraser.apply(unseen.vectors), unseen.attributes["sex"], quadratic=True) < 0.65


@pytest.mark.parametrize("name", ["lfw_dlib128", "lfw_facenet512"])
def test_the_default_meets_its_target_on_real_faces(name, real_faces):
    from faceveil.auditing.leakage import attribute_accuracy
    from faceveil.auditing.leakage.attack import QUICK_ATTACKERS, quick_leakage

    known, unseen = real_faces(name).split()
    rows = unit(unseen.vectors)
    erased = fit_eraser(known, ["sex", "age", "ethnicity"]).apply(rows)
    before, after = (quick_leakage(attribute_accuracy(x, unseen, attackers=QUICK_ATTACKERS)) for x in (rows, erased))
    assert before > 0.8
    assert after < 0.55
    assert pair_scores(erased, unseen.person_codes()).eer() - pair_scores(rows, unseen.person_codes()).eer() < 0.02
