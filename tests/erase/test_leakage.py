import json

import numpy as np
import pytest
from matplotlib.figure import Figure

import faceveil as fv
from faceveil.auditing.leakage import attribute_accuracy, measure_leakage
from faceveil.auditing.leakage.attack import attack
from faceveil.auditing.leakage.classifiers import CLASSIFIERS
from faceveil.auditing.leakage.section import leakage_of_profile
from faceveil.auditing.measures.records import as_json
from faceveil.auditing.report.plots import draw_leakage
from faceveil.erase import ERASERS
from faceveil.erase.faces import gather

pytestmark = pytest.mark.usefixtures("in_this_process")


def labelled(vectors, labels, samples=1):
    return fv.Embeddings(vectors, np.arange(len(vectors)) // samples, {"x": labels})


@pytest.fixture(scope="module")
def leakage(crowd, strangers):
    profile = fv.fit(crowd, erase=["sex"], fmr=0.01)
    return leakage_of_profile(profile, strangers.take(slice(900)), crowd, ["sex", "age", "height"], 0, None)


@pytest.fixture(scope="module")
def section(leakage):
    return as_json(leakage)


def test_every_attacker_finds_a_small_class():
    labels = np.arange(600) < 45
    vectors = np.random.default_rng(0).normal(size=(600, 8)) + 1.2 * labels[:, None]
    found = attribute_accuracy(vectors, labelled(vectors, labels))["x"]
    assert set(found.attackers) == {f"{name}, {view}" for name in CLASSIFIERS for view in ("raw", "whitened")}
    assert min(found.attackers.values()) > 0.85


def test_knowing_a_person_does_not_count_as_leakage():
    random = np.random.default_rng(0)
    vectors, labels = random.normal(size=(300, 16)).repeat(3, axis=0), random.integers(3, size=300).repeat(3)
    by_person = attribute_accuracy(vectors, labelled(vectors, labels, samples=3))["x"]
    assert by_person.chance == pytest.approx(1 / 3)
    assert by_person.interval[0] < by_person.accuracy < 0.42
    assert attribute_accuracy(vectors, labelled(vectors, labels), attackers=["kernel"])["x"].accuracy > 0.7


def test_whitening_finds_what_was_only_turned_down():
    random = np.random.default_rng(0)
    labels, vectors = random.integers(2, size=400), random.normal(size=(400, 8))
    vectors[:, 0] = 1e-3 * (vectors[:, 0] + 6 * labels)
    found = attribute_accuracy(vectors, labelled(vectors, labels), attackers=["linear"])["x"].attackers
    assert found["linear, raw"] < 0.6
    assert found["linear, fully whitened"] > 0.95


def test_the_inverting_attacker_tells_scrambling_from_removal():
    random = np.random.default_rng(0)
    labels, vectors = random.integers(2, size=600), random.normal(size=(600, 16))
    vectors[:, 0] = np.where(labels, 1, -1) + 0.1 * vectors[:, 0]
    cohort = gather(labelled(vectors, labels), ["x"])
    waves = 3 * random.normal(size=(15, 6))

    def scramble(rows):
        return np.column_stack([0.3 * rows[:, 0] + np.sin(rows[:, 1:] @ waves).sum(axis=1) / 4, rows[:, 1:]])

    def remove(rows):
        return rows[:, 1:]

    scrambled, removed = (
        attack(erase(cohort.vectors), cohort, ["x"], ["linear", "kernel"], 0, erase)["x"]
        for erase in (scramble, remove)
    )
    assert scrambled.attackers.pop("inverting") > 0.9
    assert max(scrambled.attackers.values()) < 0.75
    assert removed.accuracy < 0.58


def test_the_section_sets_erasure_beside_chance_and_no_erasure(section):
    sex, age = section["attributes"]["sex"], section["attributes"]["age"]
    assert (sex["erased"], age["erased"], section["mean_of"]) == (True, False, ["sex"])
    assert sex["chance"] == 0.5
    assert sex["stolen_key"] == max(sex["attackers"].values()) == section["mean"]["stolen_key"]
    assert sex["stolen_key"] < sex["unprotected"] - 0.1
    assert "inverting" in sex["attackers"]
    assert f"sex is guessed right {sex['stolen_key']:.0%}" in section["summary"]
    assert "no column 'height'" in section["skipped"]["height"]
    assert json.loads(json.dumps(section, allow_nan=False)) == section


def test_the_plot_has_every_eraser_and_the_profile(leakage, section):
    curve = section["curves"]["multi-ive"]
    assert curve[-1]["eer"] > curve[0]["eer"]
    axes = Figure().subplots()
    draw_leakage(axes, leakage.tradeoff, leakage.mean)
    lines = {line.get_label(): line.get_xydata() for line in axes.lines}
    assert set(ERASERS) <= set(lines)
    np.testing.assert_allclose(lines["this profile"], [[100 * section["point"][key] for key in ("eer", "leakage")]])


def test_data_that_cannot_be_measured_says_why(profile, people):
    assert "no attribute columns" in measure_leakage(profile, fv.Embeddings(people.vectors, people.subjects))["summary"]
    named = fv.Embeddings(people.vectors, people.subjects, {"name": people.subjects})
    assert "'name' was left out" in measure_leakage(profile, named)["summary"]


def test_too_few_people_for_curves_still_gives_the_table(profile, people):
    section = measure_leakage(profile, people.take(slice(480)), attributes=["sex"])
    assert section["attributes"]["sex"]["stolen_key"] > 0.6
    assert section["curves"] == {}
    assert "at least 129 people" in section["no_curves"]
