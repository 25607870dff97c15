import csv
import os

import numpy as np
import openpyxl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from faceveil import inputs
from faceveil.embeddings import Embeddings
from faceveil.errors import InputError
from faceveil.inputs.labels import escape_formula, unescape_formula

SUFFIXES = [".csv", ".tsv", ".xlsx", ".parquet", ".json", ".jsonl", ".npz"]
FORMULAS = ["=1+1", "+49 30", "-2+3", "@SUM(A1)", "'=quoted", "a;=1+1", '=HYPERLINK("x","y")', "{=1+1}"]

ids = st.one_of(
    st.text("=+-@'\",;|[]{} 0.1e_x", min_size=1), st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1)
).filter(str.strip)


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=25)
@given(
    subjects=st.lists(ids, min_size=3, max_size=3),
    vectors=arrays(
        np.float32, (3, 5), elements=st.floats(width=32, allow_nan=False, allow_infinity=False).filter(bool)
    ),
)
def test_what_is_written_is_read_back(tmp_path_factory, suffix, subjects, vectors):
    people = Embeddings(vectors, subjects, {"sex": ["f", "", "m"], "glasses": ["-1", "+1", ""]}, "onnx:Ab12")
    path = tmp_path_factory.mktemp("table") / f"people{suffix}"
    inputs.write(people, path)
    found = inputs.read(path)
    np.testing.assert_array_equal(found.vectors, vectors)
    np.testing.assert_equal((found.subjects, found.attributes), (people.subjects, people.attributes))
    assert found.model == people.model


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".npy"])
@pytest.mark.parametrize("rows", [1, 4])
def test_vectors_alone_are_read_back_and_kept_private(sample, tmp_path, suffix, rows):
    inputs.write(Embeddings(sample.vectors[:rows]), path := tmp_path / f"faces{suffix}")
    np.testing.assert_array_equal(inputs.read(path).vectors, sample.vectors[:rows])
    assert os.name != "posix" or path.stat().st_mode & 0o777 == 0o600


@given(st.text("=+-@' \t\ra"))
@example(" \r")
def test_defusing_is_reversible(text):
    assert not escape_formula(text).lstrip(" ").startswith(tuple("=+-@\t\r"))
    assert unescape_formula(escape_formula(text)) == text


def write_table(path):
    inputs.write(Embeddings(np.ones((len(FORMULAS), 2)), FORMULAS), path)


def write_rows(path):
    inputs.write_rows(path, ["subject", "e0", "e1"], [(subject, -0.5, 1) for subject in FORMULAS])


@pytest.mark.parametrize("write", [write_table, write_rows])
def test_ids_cannot_become_formulas(tmp_path, write):
    write(tmp_path / "people.csv")
    for delimiter in ",;":
        rows = csv.reader((tmp_path / "people.csv").read_text().splitlines(), delimiter=delimiter)
        assert not any(cell.startswith(("=", "+", "@", "-2")) for row in rows for cell in row)
    write(tmp_path / "people.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "people.xlsx").active["A"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [(subject, "s") for subject in FORMULAS]
    for name in ("people.csv", "people.xlsx"):
        assert inputs.read(tmp_path / name).subjects.tolist() == FORMULAS


@pytest.mark.parametrize(("name", "cause"), [("p.npy", "would lose"), ("p.pkl", ".parquet"), ("p.xlsx", "limits")])
def test_a_format_that_would_lose_something_is_refused_and_the_old_file_stays(save, name, cause):
    path = save("old", name)
    with pytest.raises(InputError, match=cause):
        inputs.write(Embeddings(np.full((1, 4096), 1 / 3), ["ann"]), path)
    assert path.read_text() == "old" and len(list(path.parent.iterdir())) == 1


def test_a_table_of_results_keeps_its_signed_figures():
    figures, formulas = ["-0.5", "+3.2%", "-"], [" =1+1", "-2+3", "@SUM(A1)"]
    assert [escape_formula(cell, keep_numbers=True) for cell in figures] == figures
    assert [escape_formula(cell, keep_numbers=True) for cell in formulas] == [f"'{cell}" for cell in formulas]
