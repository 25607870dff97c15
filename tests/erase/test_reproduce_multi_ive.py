import json
from dataclasses import replace

import numpy as np
import pytest

import faceveil as fv
from faceveil.errors import InputError
from faceveil.fitting.erasers import Forest
from faceveil.inputs import write
from faceveil.reproduce import multi_ive
from faceveil.reproduce.multi_ive.databases import setups

pytestmark = pytest.mark.usefixtures("in_this_process")

TINY = replace(
    multi_ive.QUICK, stops=2, forest=Forest(3, 1), test_people=200, hidden_sizes=(8,), tree_counts=(5,), epochs=10
)


def faces(dimension, seed):
    return fv.synthetic_people(250, samples=2, dimension=dimension, seed=seed)


def test_the_command_draws_four_figures_and_resumes(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(multi_ive, "QUICK", TINY)
    words = ["reproduce", "multi-ive", "--attributes", "sex", "--seeds", 1, "-o", tmp_path / "out", "--json"]
    for dimension in (12, 10):
        write(faces(dimension, 0), tmp_path / f"train{dimension}.npz")
        write(faces(dimension, 1), tmp_path / f"test{dimension}.npz")
        words += [tmp_path / f"train{dimension}.npz", "--test", tmp_path / f"test{dimension}.npz"]
    first = cli(*words)
    assert first.code == 0, first.err
    assert sorted(path.name for path in (tmp_path / "out").glob("*.png")) == [f"figure{n}.png" for n in (2, 3, 4, 5)]

    runs = json.loads(first.out)["runs"]
    assert len(runs) == 12 + 3
    run = next(run for run in runs if run["variant"] == "C" and not run["locked"])["seeds"][0]
    assert run["eliminated"] == [0, 10]
    (eer,) = run["eer"].values()
    assert eer[1] > eer[0] + 0.05
    assert list(run["accuracy"]) == ["MLP", "SVM", "LogReg", "ET"]
    (accuracy,) = run["accuracy"]["LogReg"]["sex"].values()
    assert accuracy[1] < accuracy[0]

    lost, *kept = (tmp_path / "out" / "finished").iterdir()
    lost.unlink()
    written = [path.stat().st_mtime_ns for path in kept]
    assert cli(*words).out == first.out
    assert [path.stat().st_mtime_ns for path in kept] == written


def test_the_full_setting_is_the_papers_schedule():
    assert multi_ive.FULL.stopping_points(170) == list(range(0, 171, 5))
    assert multi_ive.FULL.stopping_points(170)[:: multi_ive.FULL.search_every] == list(range(0, 171, 25))


def test_extractors_of_one_dimension_are_paired_by_name():
    training = {"feret_arc.npz": faces(12, 0), "feret_mag.npz": faces(12, 1)}
    tests = {"dive_mag.npz": faces(12, 2), "dive_arc.npz": faces(12, 3), "utk_arc.npz": faces(12, 4)}
    paired = [list(setup.tests) for setup in setups(training, tests, [], TINY)]
    assert paired == [["dive_arc.npz", "utk_arc.npz"], ["dive_mag.npz"]]
    with pytest.raises(InputError, match=r"other\.npz has no training or test partner"):
        setups(training, tests | {"other.npz": faces(12, 5)}, [], TINY)


@pytest.mark.parametrize(
    ("test", "message"),
    [
        (faces(12, 0), "same faces"),
        (faces(12, 1).take(slice(None, None, 2)), "no EER"),
        (fv.Embeddings(faces(12, 1).vectors, np.arange(500) // 2), "enough labels for 'sex'"),
    ],
)
def test_test_files_that_cannot_judge_are_refused(test, message):
    with pytest.raises(InputError, match=message):
        setups({"train.npz": faces(12, 0)}, {"test.npz": test}, [], TINY)


def test_without_test_files_half_of_the_people_are_held_out():
    (setup,) = setups({"train.npz": faces(12, 0)}, {}, ["sex"], TINY)
    assert setup.training.people == next(iter(setup.tests.values())).people == 125
