import csv
import json

import numpy as np
import pandas as pd
import pytest

from faceveil import inputs

CELL_FORMS = {
    "json": lambda v: json.dumps(v.tolist()),
    "pgvector": lambda v: "[" + ",".join(map(str, v)) + "]",
    "postgres array": lambda v: "{" + ",".join(map(str, v)) + "}",
    "numpy str": str,
    "numpy repr": repr,
    "numpy row": lambda v: str(v[None]),
    "numpy scalars": lambda v: str(list(v)),
    "tuple": lambda v: str(tuple(v.tolist())),
    "tensor": lambda v: f"tensor({v.tolist()}, device='cuda:0')",
    "commas": lambda v: ",".join(map(str, v)),
    "spaces": lambda v: " ".join(map(str, v)),
    "semicolons": lambda v: ";".join(map(str, v)),
}

SAVES = {
    "plain": lambda frame: frame.to_csv(index=False),
    "index": lambda frame: frame.to_csv(),
    "index twice": lambda frame: frame.reset_index(names="Unnamed: 0").to_csv(),
    "ids as index": lambda frame: frame.set_index("subject").rename_axis(None).to_csv(),
    "tabs": lambda frame: frame.to_csv(index=False, sep="\t"),
    "pipes": lambda frame: frame.to_csv(index=False, sep="|"),
    "decimal commas": lambda frame: frame.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": lambda frame: frame.to_csv(index=False, decimal=","),
    "all quoted": lambda frame: frame.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "excel": lambda frame: "\ufeffsep=;\r\n" + frame.to_csv(index=False, sep=";", lineterminator="\r\n"),
    "old mac": lambda frame: frame.to_csv(index=False, lineterminator="\r"),
    "titles": lambda frame: "Faces, site 2\nExported,2024\n\n,,\n" + frame.to_csv(index=False),
    "empty rows": lambda frame: frame.to_csv(index=False, lineterminator="\n\n,,,\n  \n"),
    "trailing separator": lambda frame: frame.to_csv(index=False, lineterminator=",\n"),
    "headers in capitals": lambda frame: frame.rename(columns=lambda name: f" {name.upper()} ").to_csv(index=False),
    "untidy labels": lambda frame: frame.assign(sex=[" Male", "FEMALE", "female.", "male "]).to_csv(index=False),
    "ages with a point": lambda frame: frame.astype({"age": float}).to_csv(index=False),
    "columns sorted as text": lambda frame: frame.sort_index(axis=1).to_csv(index=False),
    "other columns": lambda frame: frame.assign(id=[9, 8, 7, 6], x1=1.5, x2=2.5, note='5" tall').to_csv(index=False),
}


@pytest.fixture(autouse=True, params=["careful", "bulk"])
def parser(request, monkeypatch):
    """Large files take another route than small ones, and must give the same."""
    if request.param == "bulk":
        monkeypatch.setattr(inputs.bulk, "WORTHWHILE_CHARACTERS", 0)


@pytest.mark.parametrize("layout", ["packed", "spread"])
@pytest.mark.parametrize("way", SAVES)
def test_a_table_reads_the_same_however_it_was_saved(sample, save, layout, way):
    sample.check(save(SAVES[way](getattr(sample, layout))))


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("form", CELL_FORMS)
def test_one_cell_can_hold_the_vector(sample, save, form, separator):
    frame = sample.labels.assign(embedding=[CELL_FORMS[form](vector) for vector in sample.vectors])
    sample.check(save(frame.to_csv(sep=separator)))


@pytest.mark.parametrize("name", ["{}", "emb_{}", "V{}", "embedding[{}]", "Dim {}", "arcface{}"])
@pytest.mark.parametrize("first", [0, 1])
def test_numbered_columns_may_have_any_stem(sample, save, name, first):
    columns = [name.format(first + i) for i in range(24)]
    sample.check(save(sample.labels.join(pd.DataFrame(sample.vectors, columns=columns)).to_csv()))


@pytest.mark.parametrize("index", [True, False])
def test_pandas_numbering_of_rows_and_columns_is_not_data(sample, save, index):
    assert sample.check(save(pd.DataFrame(sample.vectors).to_csv(index=index)), labelled=False).subjects is None


def test_a_table_without_a_header_may_start_with_names(sample, save):
    frame = pd.DataFrame(sample.vectors, index=["ann", "bob", "007", "dee"])
    assert sample.check(save(frame.to_csv(header=False)), labelled=False).subjects[2] == "007"


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize("header", [False, True])
def test_numpy_savetxt(sample, tmp_path, delimiter, header):
    names = delimiter.join(f"e{i}" for i in range(24)) if header else ""
    np.savetxt(tmp_path / "faces.txt", sample.vectors, delimiter=delimiter, header=names)
    sample.check(tmp_path / "faces.txt", labelled=False)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("bad,0.1,0.2", "ragged"),
        ("bad,0.1,0.2,0.3,0.4", "ragged"),
        ('"bad,0.1,0.2,0.3', "ragged"),
        ("bad,0.1,,0.3", "empty cell (column 'e1')"),
        ("bad,,,", "empty cell (column 'e0')"),
        ("bad,0.1,#DIV/0!,0.3", "not a number (column 'e1')"),
        ("bad,0.1,1_0,0.3", "not a number"),
        ("bad,0.1,...,0.3", "shortened"),
        ("bad,0.1,nan,0.3", "NaN"),
        ("bad,0.1,-inf,0.3", "infinite"),
        ("bad,0,0,0", "all zeros"),
        ("1.23457E+15,0.1,0.2,0.3", "too long to keep its digits"),
        (" ,0.1,0.2,0.3", "subject id is empty"),
        ("b\x1bd,0.1,0.2,0.3", "control character"),
    ],
)
@pytest.mark.parametrize("position", [0, 1, 2])
def test_a_bad_row_is_reported_by_number_and_costs_no_other_row(save, refusal, row, cause, position):
    rows = ["ann,0.5,0.6,0.7", '"bob",0.8,0.9,1.5']
    rows.insert(position, row)
    path = save("\n".join(["Title", "subject,e0,e1,e2", "", *rows]))
    (batch,) = inputs.read_batches(path)
    assert batch.people.subjects.tolist() == ["ann", "bob"]
    assert sorted([*batch.rows, position + 4]) == [4, 5, 6]
    assert [fault.row for fault in batch.faults] == [position + 4]
    message = refusal(path)
    assert f"row {position + 4}:" in message and cause in message


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        (str(np.linspace(-1, 1, 2000)), "shortened"),
        (repr(np.linspace(-1, 1, 2000)), "shortened"),
        ("[0.1, 0.2]", "2 values where the other rows have 3"),
        ("[0.1, , 0.3]", "empty cell (value 2)"),
        ("{0.1,NULL,0.3}", "empty cell (value 2)"),
        ("[0.1, 0.2, 0.3", "cut off"),
        ("[[0.1, 0.2], [0.3]]", "several vectors"),
        ("[]", "empty"),
        ("", "empty"),
    ],
)
def test_a_bad_cell_is_blamed_even_in_the_first_row(save, refusal, cell, cause):
    message = refusal(save(f'subject,embedding\nbad,"{cell}"\nann,"[1,2,3]"\nbob,"[4,5,6]"\n'))
    assert "row 2:" in message and cause in message


def test_rows_count_as_in_a_spreadsheet_when_cells_span_lines(sample, save, refusal):
    sample.vectors[2] = 0
    assert "row 4:" in refusal(save(sample.labels.assign(embedding=list(sample.vectors)).to_csv()))


def test_a_point_among_decimal_commas_is_not_guessed(save, refusal):
    assert "mixes decimal commas" in refusal(save("subject;e0;e1;e2\nann;0,5;1.234;0,25\n"))


def test_typographic_characters_mean_the_plain_ones(save):
    people = inputs.read(save("subject,e0,e1\nAnn\xa0Lee,\u22120.5,\uff10\uff0e\uff15\n"))
    assert people.subjects.tolist() == ["Ann Lee"] and people.vectors.tolist() == [[-0.5, 0.5]]


def test_a_damaged_first_dimension_is_not_dropped_as_a_label(save, refusal):
    assert "not a number (column '0')" in refusal(save("subject,0,1,2\nann,x,0.2,0.3\n"))


def test_a_row_of_totals_is_nobody(save, refusal):
    rows = "subject,e0,e1\nann,0.5,1.5\nbob,0.25,-1\n"
    assert "row 4: this row holds the totals" in refusal(save(rows + "Total,0.75,0.5\n"))
    assert len(inputs.read(save(rows + "Total,0.1,0.9\n"))) == 3


def test_a_vector_without_its_quotes_is_explained(save, refusal):
    assert "put quotes around" in refusal(save("subject,embedding\nann,[0.1,0.2,0.3,0.4]\n"))
