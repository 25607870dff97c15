import numpy as np
import pandas as pd
import pytest

from faceveil import inputs


@pytest.mark.parametrize("name", ["Subject ID", "person", "userId", "identity", "name", "label", "id", "employee_id"])
def test_usual_names_for_ids_are_found(sample, save, name):
    sample.check(save(sample.spread.rename(columns={"subject": name}).to_csv()))


@pytest.mark.parametrize("name", ["Face Encoding", "vector", "features", "descriptor", "arcface"])
def test_the_column_of_vectors_is_found_beside_a_box(sample, save, name):
    sample.check(save(sample.packed.rename(columns={"embedding": name}).assign(rect="[1, 2, 3, 4]").to_csv()))


def test_an_unusual_id_column_must_be_named_or_ruled_out(sample, save, refusal):
    path = save(sample.spread.rename(columns={"subject": "Mitarbeiter"}).to_csv())
    assert all(words in refusal(path) for words in ("mitarbeiter", "--subject-column", "subject="))
    sample.check(path, subject="Mitarbeiter")
    assert inputs.read(path, subject="").subjects is None


def test_file_names_are_not_ids(sample, save):
    assert inputs.read(save(sample.spread.rename(columns={"subject": "file"}).to_csv())).subjects is None


def test_two_likely_id_columns_are_not_guessed(sample, save, refusal):
    path = save(sample.packed.rename(columns={"subject": "name"}).assign(id=range(4)).to_csv())
    assert "'name', 'id'" in refusal(path)
    sample.check(path, subject="name")


def test_two_vectors_are_not_guessed(sample, save, refusal):
    path = save(sample.spread.assign(embedding=(-sample.vectors).tolist()).to_csv())
    assert all(words in refusal(path) for words in ("'e0:e23', 'embedding'", "--vector-column", "vector="))
    sample.check(path, vector="e0:e23")
    np.testing.assert_array_equal(inputs.read(path, vector="Embedding").vectors, -sample.vectors)


def test_a_pattern_takes_no_ids_ages_or_text(sample, save):
    path = save(sample.spread.sort_index(axis=1).assign(email="x@example.org", employee=range(4)).to_csv())
    sample.check(path, vector="e*", subject="subject")
    sample.check(path, vector="*", subject="subject")


@pytest.mark.parametrize("ids", [[0, 1, 2, 3], [17, 17, 4, 4]])
@pytest.mark.parametrize("name", ["faces.csv", "faces.npy"])
def test_unnamed_whole_numbers_never_slip_into_the_vector(sample, tmp_path, refusal, ids, name):
    path, table = tmp_path / name, np.column_stack([ids, sample.vectors])
    np.save(path, table) if name.endswith("npy") else pd.DataFrame(table).astype({0: int}).to_csv(
        path, header=False, index=False
    )
    assert "'column_2:column_25'" in refusal(path)
    assert sample.check(path, labelled=False, subject="column_1").subjects.tolist() == list(map(str, ids))
    assert inputs.read(path, vector="column_1:column_25").dimension == 25


def test_an_unnamed_age_never_slips_into_the_vector(save, refusal):
    assert "whole numbers in 'column_2'" in refusal(save("ann,31,0.1,0.2,0.3\n"))


def test_vectors_of_whole_numbers_or_with_dead_dimensions_are_read(save):
    assert inputs.read(save("5,-3,100\n7,12,-90\n")).dimension == 3
    assert inputs.read(save("0,0.5,0.25,0.1\n0,0.7,0.3,0.2\n")).vectors.shape == (2, 4)


def test_a_missing_or_repeated_dimension_is_refused(sample, save, refusal):
    assert "missing at 'e6', 'e8'" in refusal(save(sample.spread.drop(columns="e7").to_csv()))
    assert "same number" in refusal(save(sample.spread.rename(columns={"e7": "E6"}).to_csv()))


def test_unusual_attributes_are_named(sample, save, refusal):
    path = save(sample.packed.assign(Glasses=["Yes", "no", "N/A", ""]).to_csv())
    assert inputs.read(path, attributes=["glasses"]).attributes["glasses"].tolist() == ["yes", "no", "", ""]
    assert "--attribute-column" in refusal(path, attributes=["beard"])


def test_vectors_of_two_models_are_not_mixed(sample, save, refusal):
    path = save(sample.packed.assign(model_name=["ArcFace", "ArcFace", "Facenet512", "ArcFace"]).to_csv())
    assert "row 4: another model" in refusal(path)


def test_no_message_quotes_a_value(save, refusal):
    assert "4321" not in refusal(save("ann,0.4321,x\nbob,0.5,0.25\n"), subject="who")
