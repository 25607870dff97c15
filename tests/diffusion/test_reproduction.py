import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, mutual_info_score

from faceveil.errors import CalibrationError
from faceveil.fitting.mesh.morphable import load_morphable
from faceveil.fitting.mesh.simulator import Conditions, scan_files
from faceveil.reproduce.gft_gcn import experiment, measures, run
from faceveil.reproduce.gft_gcn.measures import Scores, accuracy, balanced_pairs, best_threshold, f1

scores = st.lists(st.integers(-10, 10).map(lambda tenths: tenths / 10), min_size=1, max_size=12).map(np.array)


@given(st.lists(st.integers(0, 4), max_size=20))
def test_each_person_has_all_their_match_pairs_and_as_many_mismatches(more):
    codes = np.array([0, 1, 0, *more])
    pairs, counts = balanced_pairs(codes, np.random.default_rng(0)), np.bincount(codes)
    for kind, same in (pairs.match, True), (pairs.mismatch, False):
        assert ((codes[kind[:, 0]] == codes[kind[:, 1]]) == same).all()
        assert np.array_equal(np.bincount(codes[kind[:, 0]], minlength=len(counts)), counts * (counts - 1))
    assert len({(a, b) for a, b in pairs.match if a != b}) == len(pairs.match)


@pytest.mark.parametrize("codes", [[0, 0, 0], [0, 1, 2]])
def test_a_set_without_both_kinds_of_pair_is_refused(codes):
    with pytest.raises(CalibrationError, match="Add people or scans"):
        balanced_pairs(np.array(codes), np.random.default_rng(0))


@given(scores, scores)
def test_the_best_threshold_has_the_highest_f1(match, mismatch):
    found, every = Scores(match, mismatch), np.r_[match, mismatch]
    threshold = best_threshold(found)
    assert f1(found, threshold) == pytest.approx(f1_score(np.arange(len(every)) < len(match), every >= threshold))
    assert f1(found, threshold) == pytest.approx(max(f1(found, other) for other in every))


def test_the_threshold_comes_from_the_validation_people_alone():
    validation, test = Scores(np.array([0.9]), np.array([0.7])), Scores(np.array([0.5]), np.array([0.1]))
    found = accuracy(validation, test)
    assert (found["threshold"], found["eer"], found["f1"]) == (pytest.approx(0.8), 0, 0)


def test_information_measures_tell_a_copy_from_an_unrelated_vector():
    first, second = np.random.default_rng(0).normal(size=(2, 1, 4000))
    copy, unrelated = measures.information(first, first), measures.information(first, second)
    assert copy["mutual_information"] == pytest.approx(copy["entropy_before"])
    assert (copy["loss"], copy["preservation"]) == pytest.approx((0, 1), abs=1e-5)
    table = np.histogram2d(first[0], second[0], 50)[0].astype(int)
    expected = mutual_info_score(None, None, contingency=table) / np.log(2)
    assert unrelated["mutual_information"] == pytest.approx(expected, abs=0.005)
    assert unrelated["mutual_information_floor"] == pytest.approx(expected, abs=0.05)
    assert unrelated["loss"] > 0.95


def test_a_folder_of_scans_gives_every_table_and_figure_and_a_second_run_resumes(cli, tmp_path, monkeypatch):
    from distributed import LocalCluster

    scans, out = tmp_path / "scans", tmp_path / "out"
    for person in range(20):
        (scans / f"secret-name-{person}").mkdir(parents=True)
        for number, ply in enumerate(scan_files(load_morphable(None), person, 3, conditions=Conditions("decimated"))):
            (scans / f"secret-name-{person}" / f"{number}.ply").write_bytes(ply)
    (scans / "secret-name-0" / "broken.ply").write_bytes(ply[:500])

    monkeypatch.setattr(experiment, "LOSS_ABLATIONS", {})  # each would compile another training step
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, dashboard_address=None) as cluster:
        words = "reproduce", "gft-gcn", scans, "--output", out, "--scheduler", cluster.scheduler_address
        first = cli(*words, "--coefficients", 10, "--steps", 25)
        written = {path: path.stat().st_mtime_ns for path in (out / "finished").iterdir()}
        monkeypatch.setattr(run, "draw_figures", lambda *_: None)
        second = cli(*words, "--coefficients", 10, "--steps", 25, "--json")
    assert (first.code, second.code) == (0, 0), first.err
    assert "broken.ply" in first.err
    assert len(written) == 2
    assert {path: path.stat().st_mtime_ns for path in (out / "finished").iterdir()} == written

    results = json.loads(second.out)
    assert results["people"] == {"training": 14, "validation": 3, "test": 3}
    before, after, *_ = results["cells"]
    assert after["eer"] <= before["eer"] + 0.1 < 0.4
    assert after["two_key_cosine"] < 0.15
    assert after["attack"]["stolen_key"][1] > 0.9
    assert after["attack"]["wrong_key"][1] < 0.3

    row = list(csv.DictReader((out / "table_1.csv").read_text().splitlines()))[1]
    assert (row["K"], row["T"], row["paper: EER %"]) == ("10", "25", "4.67 / 6.48")
    assert float(row["F1"]) == pytest.approx(after["f1"], abs=0.001)
    assert all(f"Table {number}." in first.out for number in (1, 2, 3))
    assert all((out / f"figure_{number}.png").read_bytes().startswith(b"\x89PNG") for number in range(3, 9))
    assert not any(b"secret-name" in path.read_bytes() for path in out.rglob("*.*"))


@pytest.mark.parametrize(
    ("words", "message"),
    [(["missing"], "not a folder"), (["scans", "--people", 20], "--people"), (["--coefficients", 9999], "9999")],
)
def test_unusable_arguments_are_named(cli, tmp_path, words, message):
    result = cli("reproduce", "gft-gcn", *words, "--output", tmp_path)
    assert result.code == 2
    assert message in result.err
