import base64
import datetime
import io
import pickle
import uuid
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from faceveil import inputs


class Trap:
    """Creates a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("layout", ["packed", "spread"])
def test_parquet_and_xlsx_from_pandas(sample, tmp_path, layout):
    frame = getattr(sample, layout).set_axis([5, 9, 2, 7])
    frame.to_parquet(tmp_path / "people.parquet")
    frame.to_excel(tmp_path / "people.XLSX", startrow=2, startcol=1, engine="openpyxl")
    sample.check(tmp_path / "people.parquet")
    sample.check(tmp_path / "people.XLSX")


@pytest.mark.parametrize("kind", [pa.list_(pa.float32(), 24), pa.large_list(pa.float64()), "tensor", "text"])
def test_parquet_column_types(sample, tmp_path, kind):
    if kind == "tensor":
        column = pa.FixedShapeTensorArray.from_numpy_ndarray(sample.vectors)
    else:
        column = pa.array(map(str, sample.vectors)) if kind == "text" else pa.array(sample.vectors.tolist(), kind)
    ids = [uuid.UUID(int=2**127 + i) for i in range(4)]
    pq.write_table(pa.table({"id": pa.array([i.bytes for i in ids], pa.uuid()), "v": column}), tmp_path / "p.parquet")
    assert sample.check(tmp_path / "p.parquet", labelled=False).subjects.tolist() == list(map(str, ids))


def test_parquet_gaps_are_reported_by_row(tmp_path, refusal):
    vectors = [None, [0.5, 1.5], [0.5, None], [0.5], [], [2.5, 1.5], [1.5, 2.5]]
    pq.write_table(pa.table({"id": [1, 2, 3, 4, 5, None, 7], "embedding": vectors}), tmp_path / "a.parquet")
    (batch,) = inputs.read_batches(tmp_path / "a.parquet")
    assert batch.people.subjects.tolist() == ["2", "7"]
    assert batch.people.vectors.tolist() == [[0.5, 1.5], [1.5, 2.5]]
    assert [fault.row for fault in batch.faults] == [1, 3, 4, 5, 6]
    pq.write_table(pa.table({"e0": [0.5, 0.5], "e1": [0.5, None]}), tmp_path / "b.parquet")
    assert "row 2: the vector has an empty cell (column 'e1')" in refusal(tmp_path / "b.parquet")


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["bob", 0.5, None], "empty cell"),
        (["bob", 0.5, True], "not a number"),
        ([datetime.date(2024, 1, 2), 0.5, 0.5], "store ids as text"),
        ([12345678901234567890.0, 0.5, 0.5], "too long to keep its digits"),
    ],
)
def test_xlsx_faults_have_the_sheets_row_numbers(tmp_path, refusal, cells, cause):
    book = openpyxl.Workbook()
    for row in [[], [], ["Faces"], ["id", "e0", "e1"], [7, 0.5, 0.25], [], cells]:
        book.active.append(row)
    book.save(tmp_path / "people.xlsx")
    assert "row 7: " in (message := refusal(tmp_path / "people.xlsx")) and cause in message
    assert next(inputs.read_batches(tmp_path / "people.xlsx")).people.subjects.tolist() == ["7"]


def test_the_sheet_with_vectors_is_found_and_two_are_not_guessed(sample, tmp_path, refusal):
    sheets = {"Empty": pd.DataFrame(), "Notes": pd.DataFrame({"note": ["hello"]}), "Faces": sample.spread}
    for name, frames in {"one.xlsx": sheets, "two.xlsx": sheets | {"Old": sample.packed}}.items():
        with pd.ExcelWriter(tmp_path / name) as writer:
            for sheet, frame in frames.items():
                frame.to_excel(writer, sheet_name=sheet)
    sample.check(tmp_path / "one.xlsx")
    assert "'Faces', 'Old'" in refusal(tmp_path / "two.xlsx")
    sample.check(tmp_path / "two.xlsx", sheet="old")


def test_a_sheet_with_a_far_away_cell_is_refused_before_it_is_loaded(tmp_path, refusal):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["ZZ200000"] = "id", "stray"
    book.save(tmp_path / "people.xlsx")
    assert "ZZ200000" in refusal(tmp_path / "people.xlsx")


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, lambda m: m.astype(">f8"), lambda m: m[:, None]])
def test_npy_and_npz_in_any_memory_layout(sample, tmp_path, form):
    np.save(tmp_path / "faces.npy", form(sample.vectors))
    sample.check(tmp_path / "faces.npy", labelled=False)
    labels = {name: np.array(column.tolist()) for name, column in sample.labels.items()}
    np.savez_compressed(tmp_path / "people.npz", X=form(sample.vectors), mean=np.ones(24), model="m", **labels)
    assert sample.check(tmp_path / "people.npz").model == "m"


def test_npy_of_records(sample, tmp_path):
    records = np.array(list(zip(sample.ids, sample.vectors, strict=True)), [("id", "U9"), ("embedding", "f4", 24)])
    np.save(tmp_path / "people.npy", records)
    assert sample.check(tmp_path / "people.npy", labelled=False).subjects.tolist() == sample.ids


def test_one_vector_or_one_array_a_person(sample, tmp_path):
    np.save(tmp_path / "a.npy", sample.vectors[0])
    np.savez(tmp_path / "b.npz", sample.vectors[0])
    np.savez(tmp_path / "c.npz", embedding=sample.vectors[0], subject="ann")
    for name in ("a.npy", "b.npz", "c.npz"):
        np.testing.assert_array_equal(inputs.read(tmp_path / name).vectors, sample.vectors[:1])
    np.savez(tmp_path / "d.npz", **dict(zip(sample.ids, sample.vectors, strict=True)))
    assert sample.check(tmp_path / "d.npz", labelled=False).subjects.tolist() == sample.ids


def test_arrays_that_do_not_fit_together_are_refused(sample, tmp_path, refusal):
    np.savez(tmp_path / "a.npz", embeddings=sample.vectors, subject=sample.ids[:3])
    assert "'subject' has 3 rows but 'embeddings' has 4" in refusal(tmp_path / "a.npz")
    np.savez(tmp_path / "b.npz", train=sample.vectors, test=sample.vectors[:3])
    assert "'train', 'test'" in refusal(tmp_path / "b.npz")
    assert len(inputs.read(tmp_path / "b.npz", vector="test")) == 3
    np.save(tmp_path / "c.npy", np.ones((3, 4, 5)))
    assert "(3, 4, 5)" in refusal(tmp_path / "c.npy")


def test_no_pickle_is_ever_loaded(tmp_path, refusal):
    trap = Trap(tmp_path / "sprung")
    for protocol in range(6):
        (tmp_path / f"faces{protocol}.csv").write_bytes(pickle.dumps([trap], protocol))
    np.save(tmp_path / "faces.npy", np.array([trap]))
    np.savez(tmp_path / "faces.npz", embeddings=np.ones((1, 4)), subject=np.array([trap]))
    pd.DataFrame({"embedding": [pickle.dumps(trap)]}).to_parquet(tmp_path / "faces.parquet")
    with zipfile.ZipFile(tmp_path / "faces.pt", "w") as archive:
        archive.writestr("faces/data.pkl", pickle.dumps(trap))
    for path in tmp_path.glob("faces*"):
        assert "never loads pickles" in refusal(path) and "numpy.savez" in refusal(path, dtype="float32")
    assert not trap.path.exists()
    pickle.loads(pickle.dumps(trap))
    assert trap.path.exists()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("encode", [bytes, repr, lambda b: "\\x" + b.hex(), lambda b: base64.b64encode(b).decode()])
def test_raw_bytes_need_their_type(sample, tmp_path, refusal, encode, dtype):
    frame = sample.labels.assign(embedding=[encode(vector.astype(dtype).tobytes()) for vector in sample.vectors])
    path = tmp_path / "people"
    frame.to_parquet(path) if encode is bytes else frame.to_csv(path)
    assert all(words in refusal(path) for words in ("row ", "raw bytes", "--dtype", "dtype="))
    sample.check(path, dtype=dtype)


def test_a_file_of_raw_bytes_and_cells_of_npy(sample, save, refusal, tmp_path):
    path = save(sample.vectors[0].tobytes(), "face.bin")
    assert "raw bytes" in refusal(path)
    np.testing.assert_array_equal(inputs.read(path, dtype="float32").vectors, sample.vectors[:1])
    np.save(stream := io.BytesIO(), sample.vectors[0])
    pd.DataFrame({"embedding": [stream.getvalue()]}).to_parquet(tmp_path / "face.parquet")
    assert inputs.read(tmp_path / "face.parquet", dtype="float32").dimension == 24


def test_real_embeddings(real_data, real_faces):
    people, expected = inputs.read(real_data / "faces" / "lfw_dlib128.npz"), real_faces("lfw_dlib128")
    np.testing.assert_array_equal(people.vectors, expected.vectors)
    np.testing.assert_array_equal(people.subjects, expected.subjects)
    np.testing.assert_array_equal(people.attributes["age"], expected.attributes["age"])
