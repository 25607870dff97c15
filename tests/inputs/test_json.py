import json

import numpy as np
import pandas as pd
import pytest

from faceveil import inputs
from faceveil.errors import InputError


@pytest.mark.parametrize("layout", ["packed", "spread"])
@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table"])
@pytest.mark.parametrize("indent", [0, 2])
def test_every_labelled_orient_of_pandas(sample, save, layout, orient, indent):
    sample.check(save(getattr(sample, layout).to_json(orient=orient, indent=indent), "people.json"))


@pytest.mark.parametrize("layout", ["packed", "spread"])
@pytest.mark.parametrize("name", ["people.jsonl", "people.json", "people.txt"])
def test_json_lines_under_any_name(sample, save, layout, name):
    sample.check(save("\ufeff" + getattr(sample, layout).to_json(orient="records", lines=True) + "\n \n", name))


@pytest.mark.parametrize("layout", ["packed", "spread"])
def test_a_list_for_each_column(sample, save, layout):
    sample.check(save(json.dumps(getattr(sample, layout).to_dict("list")), "people.json"))


@pytest.mark.parametrize("orient", ["columns", "values", "split"])
def test_a_frame_of_vectors_alone(sample, save, orient):
    path = save(pd.DataFrame(sample.vectors).to_json(orient=orient), "faces.json")
    assert sample.check(path, labelled=False).subjects is None


@pytest.mark.parametrize(
    "shape",
    [
        lambda ids, vectors: dict(zip(ids, vectors, strict=True)),
        lambda ids, vectors: {i: [v] for i, v in zip(ids, vectors, strict=True)},
        lambda ids, vectors: {i: {"embedding": v} for i, v in zip(ids, vectors, strict=True)},
        lambda ids, vectors: {i: [{"embedding": v}] for i, v in zip(ids, vectors, strict=True)},
        lambda ids, vectors: {"names": ids, "encodings": vectors},
        lambda ids, vectors: [
            {"id": 1, "values": v, "metadata": {"person": i}} for i, v in zip(ids, vectors, strict=True)
        ],
        lambda ids, vectors: [
            {"id": i, "vector": str(v), "tags": [1, "] [2, 3]"]} for i, v in zip(ids, vectors, strict=True)
        ],
    ],
)
def test_shapes_that_scripts_write(sample, save, shape):
    path = save(json.dumps(shape(sample.ids, sample.vectors.tolist())), "people.json")
    assert sample.check(path, labelled=False).subjects.tolist() == sample.ids


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: [f], lambda f: [[f]], lambda f: {"results": [f]}])
@pytest.mark.parametrize("indent", [None, 2])
def test_deepface_represent(sample, save, wrap, indent):
    area = {"x": 3, "y": 4, "w": 50, "h": 60, "left_eye": [10, 20], "right_eye": None}
    face = {"embedding": sample.vectors[0].tolist(), "facial_area": area, "face_confidence": 0.98}
    people = inputs.read(save(json.dumps(wrap(face), indent=indent), "face.json"))
    np.testing.assert_array_equal(people.vectors, sample.vectors[:1])
    assert people.subjects is None and not people.attributes


def test_bad_lines_are_reported_by_number_and_cost_no_other(save):
    lines = [
        '{"id": "cut", "embedding": [0.1, 0.',
        '{"id": "ann", "embedding": [0.1, 0.2]}',
        "",
        '{"id": "a", "embedding": [0.1, NaN]}',
        '{"id": "b", "embedding": [null, 0.2]}',
        '{"id": "c"}',
        '{"id": ["d"], "embedding": [0.1, 0.2]}',
        '{"id": 12, "Embedding": [0.3, 0.4]}',
    ]
    (batch,) = inputs.read_batches(save("\n".join(lines), "people.jsonl"))
    assert batch.people.subjects.tolist() == ["ann", "12"] and batch.rows.tolist() == [2, 8]
    causes = {1: "not valid", 4: "NaN", 5: "empty cell", 6: "is empty", 7: "store ids as text"}
    assert [fault.row for fault in batch.faults] == list(causes)
    assert all(causes[fault.row] in fault.reason for fault in batch.faults)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[\n{"id": "a", "embedding": [1, 2]},\n]', "line 3"),
        ('{"a":' * 100_000, "nests too deeply"),
        ('{"names": ["a"], "encodings": [[1, 2], [3, 4]]}', "1 entries but 'encodings' has 2"),
        ("[]", "empty"),
        (str([{"embedding": [0.5, 0.25]}]), "json.dump"),
        ("[[1, 2], [3, 4], [5,", "cut off"),
    ],
    ids=range(6),
)
def test_a_bad_document_is_explained(save, refusal, text, cause):
    assert cause in refusal(save(text, "people.json"))


BARE = {
    "json": lambda v: json.dumps(v.tolist()),
    "indented": lambda v: json.dumps(v.tolist(), indent=1),
    "postgres": lambda v: "{" + ",".join(map(str, v)) + "}",
    "printed": str,
    "repr": repr,
    "one row": lambda v: repr(v[None]),
    "scalars": lambda v: str(list(v)),
    "tuple": lambda v: str(tuple(v.tolist())),
    "commas": lambda v: ", ".join(map(str, v)),
    "spaces": lambda v: " ".join(map(str, v)),
    "lines": lambda v: "\r\n".join(map(str, v)),
    "named column": lambda v: "\n".join(["embedding", *map(str, v)]),
    "decimal commas": lambda v: ";".join(map(str, v)).replace(".", ","),
    "decimal commas in lines": lambda v: "\n".join(map(str, v)).replace(".", ","),
}


@pytest.mark.parametrize("form", BARE)
@pytest.mark.parametrize("name", ["face.txt", "face.csv", "face.json"])
def test_a_bare_vector(sample, save, form, name):
    people = inputs.read(save(BARE[form](sample.vectors[0]) + "\n", name))
    np.testing.assert_allclose(people.vectors, sample.vectors[:1], atol=1e-6)
    assert people.subjects is None


@pytest.mark.parametrize("form", [str, repr, lambda m: "\n".join(map(str, m.tolist()))])
def test_a_printed_matrix(sample, save, form):
    sample.check(save(form(sample.vectors), "faces.txt"), labelled=False)


def test_a_bare_vector_that_numpy_shortened_is_refused(save, refusal):
    assert "shortened" in refusal(save(str(np.linspace(-1, 1, 2000)), "face.txt"))
    assert "shortened" in refusal(save(str(np.ones((2000, 3))), "faces.txt"))


def test_the_header_of_a_pandas_series_is_not_taken_for_a_value(sample, save, refusal):
    assert "pandas" in refusal(save(pd.Series(sample.vectors[0]).to_csv(index=False)))


def test_a_vector_in_place_of_the_path_is_read_and_never_quoted():
    assert inputs.read(str([0.4321] * 512)).dimension == 512
    for text in ("[0.4321, 0.5, oops, 0.25]", "[0.4321, 0.5, 0.25"):
        with pytest.raises(InputError) as error:
            inputs.read(text)
        assert "4321" not in str(error.value)
