import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import faceveil as fv
from faceveil.embeddings import unit
from faceveil.erase.faces import LabelledFaces, gather
from faceveil.erase.labels import MIN_CLASS_PEOPLE, RARE, attribute_names, large_classes, read_labels
from faceveil.errors import CalibrationError, InputError


def spelled(labels):
    return np.array([*labels.classes, ""])[labels.codes].tolist()


@pytest.mark.parametrize("name", ["age", "Age", "AGE", "age_years", "person age", "subjectAge"])
def test_years_fall_into_the_papers_three_bands(name):
    column = np.array(["0", "29.5", "30", "49.0", "50", "90+", "34 years", "41,5", "", "-1"])
    expected = ["0-29", "0-29", "30-49", "30-49", "50+", "50+", "30-49", "30-49", "", ""]
    assert spelled(read_labels(name, column)) == expected


@pytest.mark.parametrize(
    ("name", "column"),
    [("age", ["0", "1", "2"]), ("age", ["20-29", "30-39", "60+"]), ("age", ["old", "young"]), ("page", ["12", "70"])],
)
def test_codes_ranges_and_other_numbers_stay_classes(name, column):
    assert spelled(read_labels(name, np.array(column))) == column


def test_age_bands_can_be_chosen_and_must_rise():
    assert spelled(read_labels("age", np.array(["17", "18", "70"]), (18, 65))) == ["0-17", "18-64", "65+"]
    with pytest.raises(InputError, match="rising"):
        read_labels("age", np.array(["17"]), (65, 18))


def test_spellings_of_one_label_are_one_class():
    column = np.array(["Male", "MALE", "1.0", "1", "N/A", "unknown", "NaN", "none"])
    assert spelled(read_labels("x", column)) == ["male", "male", "1", "1", "", "", "", "none"]


@given(st.lists(st.integers(1, 45), max_size=6), st.integers(1, 3))
def test_every_class_that_remains_has_enough_people(sizes, samples):
    column = np.repeat([f"c{number}" for number in range(len(sizes) + 2)], [25, 25, *sizes]).repeat(samples)
    persons = np.arange(len(column)) // samples
    labels = large_classes("x", read_labels("x", column), persons)
    assert np.bincount(labels.codes[labels.known]).min() >= MIN_CLASS_PEOPLE * samples
    rare = sum(size for size in sizes if size < MIN_CLASS_PEOPLE)
    assert (RARE in labels.classes) == (rare >= MIN_CLASS_PEOPLE)
    assert (~labels.known).sum() == (rare * samples if rare < MIN_CLASS_PEOPLE else 0)


@given(st.lists(st.text(max_size=6), min_size=1, max_size=8))
def test_any_text_can_be_read_as_ages(texts):
    labels = read_labels("age", np.array(texts))
    assert labels.codes.shape == (len(texts),)
    assert labels.codes.max() < len(labels.classes)


def test_many_photos_of_few_people_do_not_make_a_class():
    column, persons = np.repeat(["m", "f"], 100), np.concatenate([np.arange(100), 100 + np.arange(100) % 3])
    with pytest.raises(CalibrationError, match="'sex' needs two classes of at least 20 people"):
        large_classes("sex", read_labels("sex", column), persons)


def test_a_column_without_labels_is_refused():
    with pytest.raises(CalibrationError, match="0 of its 0"):
        large_classes("sex", read_labels("sex", np.full(50, "")), np.arange(50))


def test_attribute_names_are_checked_against_the_columns(crowd):
    assert attribute_names(crowd, "sex, age,sex") == ("sex", "age")
    with pytest.raises(InputError, match=r"no column 'gender'.*'sex', 'age', 'ethnicity'"):
        attribute_names(crowd, ["gender"])
    with pytest.raises(InputError, match="No attribute"):
        attribute_names(crowd, [])


def test_a_sample_is_bounded_and_keeps_the_few_who_have_labels(crowd):
    column = np.where(np.arange(len(crowd)) < 200, crowd.attributes["sex"], "")
    whole = LabelledFaces(unit(crowd.vectors), crowd.person_codes(), {"sex": read_labels("sex", column)})
    sample = whole.at_most(500, rows_each=2, seed=0)
    assert len(sample.vectors) == 500
    assert sample.labels["sex"].known.sum() == 200
    assert whole.at_most(5000, rows_each=1, seed=0).people == 900


def test_folds_never_split_a_person(crowd):
    cohort = gather(crowd, ["sex"])
    folds = cohort.folds(4, seed=0)
    assert len(set(zip(cohort.persons, folds, strict=True))) == cohort.people
    assert np.bincount(folds).tolist() == [450] * 4


def test_calibration_people_are_never_taken_for_attribute_people_with_the_same_id(crowd, strangers):
    singles = crowd.take(slice(None, None, 2))
    assert gather(singles, ["sex"], fv.Embeddings(strangers.vectors, crowd.subjects)).people == 1800
