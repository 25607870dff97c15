"""What holds for all erasers alike."""

import subprocess
import sys
from dataclasses import fields, replace

import numpy as np
import pytest

import faceveil as fv
from faceveil.embeddings import unit
from faceveil.erase import ERASERS
from faceveil.errors import CalibrationError, DimensionError, InputError
from faceveil.fitting.erasers import fit_eraser
from faceveil.metrics.pairs import pair_scores


@pytest.fixture(scope="module", params=list(ERASERS))
def erasing(request, crowd):
    return fv.fit(crowd, erase=["sex", "ethnicity"], eraser=request.param, fmr=0.01)


def test_every_eraser_can_be_fitted_by_name(erasing, request):
    assert type(erasing.eraser) is ERASERS[request.node.callspec.params["erasing"]]


def test_unseen_people_give_less_away_and_still_match(erasing, strangers, guessed):
    prepared, sex = erasing.prepare(strangers), strangers.attributes["sex"]
    assert guessed(prepared, sex) < guessed(strangers.vectors, sex) - 0.05
    before, after = (pair_scores(rows, strangers.person_codes()).eer() for rows in (unit(strangers.vectors), prepared))
    assert after < before + 0.04


def test_a_row_is_erased_alike_alone_and_in_a_batch(erasing, strangers):
    rows = unit(strangers.vectors)
    batch = erasing.eraser.apply(rows)
    assert (batch.shape, batch.dtype) == (rows.shape, np.float32)
    np.testing.assert_allclose(erasing.eraser.apply(rows[-1:]), batch[-1:], atol=1e-5)


def test_a_saved_eraser_runs_on_numpy_alone(erasing, strangers, tmp_path):
    erasing.save(tmp_path / "profile")
    np.testing.assert_array_equal(fv.Profile.load(tmp_path / "profile").prepare(strangers), erasing.prepare(strangers))
    script = (
        "import sys, faceveil as fv; fv.Profile.load(sys.argv[1]).prepare([1.0] * 24);"
        "print(sorted({'scipy', 'sklearn', 'jax'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "profile"], text=True).strip() == "[]"


def test_arrays_that_do_not_fit_together_are_refused(erasing):
    with pytest.raises(ValueError, match="shape"):
        replace(erasing.eraser, mean=erasing.eraser.mean[1:])


def test_the_same_seed_gives_the_same_eraser(erasing, crowd):
    again = fit_eraser(crowd, ["sex", "ethnicity"], erasing.eraser.name)
    for field in fields(again):
        np.testing.assert_array_equal(getattr(again, field.name), getattr(erasing.eraser, field.name))


@pytest.mark.parametrize("method", list(ERASERS))
class TestAwkwardData:
    def test_missing_labels_rare_classes_years_and_low_rank_work(self, method, crowd, guessed):
        random = np.random.default_rng(0)
        years = {"young": "22", "middle": "41.0", "old": "67"}
        attributes = {
            "sex": np.where(random.random(len(crowd)) < 0.3, "", crowd.attributes["sex"]),
            "age": [years[band] for band in crowd.attributes["age"]],
            "ethnicity": ["one of a kind", *crowd.attributes["ethnicity"][1:]],
        }
        padded = np.hstack([crowd.vectors, crowd.vectors[:, :8], np.zeros((len(crowd), 4))])
        erased = fit_eraser(fv.Embeddings(padded, crowd.subjects, attributes), list(attributes), method).apply(
            unit(padded)
        )
        assert guessed(erased, crowd.attributes["sex"]) < guessed(padded, crowd.attributes["sex"]) - 0.05

    def test_labels_may_come_from_another_file_without_ids(self, method, crowd, strangers, guessed):
        labelled = fv.Embeddings(crowd.vectors[::2], None, {"sex": crowd.attributes["sex"][::2]})
        unlabelled = fv.Embeddings(strangers.vectors, strangers.subjects)
        profile = fv.fit(unlabelled, erase=["sex"], eraser=method, attribute_data=labelled, fmr=0.01)
        sex = strangers.attributes["sex"]
        assert guessed(profile.prepare(strangers), sex) < guessed(strangers.vectors, sex) - 0.05

    def test_fewer_people_than_dimensions_are_refused(self, method):
        with pytest.raises(CalibrationError, match="dimension 128 needs at least 129 people, and there are 100"):
            fit_eraser(fv.synthetic_people(100, samples=5), ["sex"], method)

    def test_identical_vectors_are_refused(self, method, crowd):
        with pytest.raises(CalibrationError):
            fit_eraser(fv.Embeddings(np.ones_like(crowd.vectors), crowd.subjects, crowd.attributes), ["sex"], method)


def test_one_persons_many_photos_do_not_put_their_face_in_the_profile(crowd):
    rows = np.concatenate([np.arange(len(crowd)), np.zeros(5000, int)])
    means = [fit_eraser(people, ["sex"], "leace").mean for people in (crowd, crowd.take(rows))]
    assert np.linalg.norm(means[0] - means[1]) < 0.002


def test_bad_options_are_named(crowd):
    with pytest.raises(InputError, match="no eraser 'inlp'"):
        fit_eraser(crowd, ["sex"], "inlp")
    with pytest.raises(InputError, match="fraction"):
        fit_eraser(crowd, ["sex"], eer_budget=2)
    with pytest.raises(DimensionError, match="one model"):
        fit_eraser(crowd.take(slice(None, None, 2)), ["sex"], calibration=fv.synthetic_people(50))
