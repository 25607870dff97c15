import contextlib
import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from faceveil import inputs
from faceveil.embeddings import Embeddings
from faceveil.errors import InputError, InvalidVectorError
from faceveil.inputs import bulk, options, text, vectors

SUFFIXES = [".csv", ".xlsx", ".parquet", ".json", ".jsonl", ".npz", ".npy"]


def table(rows, dimension, suffix):
    matrix = np.random.default_rng(0).normal(size=(rows, dimension)).astype(np.float32)
    return Embeddings(matrix, None if suffix == ".npy" else [f"p{i}" for i in range(rows)])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_batches_cover_every_row_once_and_repeat_exactly(tmp_path, suffix):
    people, bad, path = table(4200, 16, suffix), [0, 4095, 4096, 4199], tmp_path / f"people{suffix}"
    people.vectors[bad] = np.array([0, np.nan, np.inf, 0])[:, None]
    inputs.write(people, path)
    first = 2 if suffix in (".csv", ".xlsx") else 1
    batches = list(inputs.read_batches(path))
    assert len(batches) > 1
    assert [fault.row - first for batch in batches for fault in batch.faults] == bad
    rows = np.concatenate([batch.rows for batch in batches]) - first
    np.testing.assert_array_equal(rows, np.delete(np.arange(4200), bad))
    np.testing.assert_array_equal(np.concatenate([batch.people.vectors for batch in batches]), people.vectors[rows])
    assert [batch.rows.tolist() for batch in inputs.read_batches(path)] == [batch.rows.tolist() for batch in batches]
    with pytest.raises(InvalidVectorError, match=f"row {first}: the vector is all zeros"):
        inputs.read(path)


@pytest.mark.parametrize("suffix", [".parquet", ".npz", ".npy"])
def test_batches_take_less_memory_than_the_table(tmp_path, suffix):
    people = table(50_000, 128, suffix)
    inputs.write(people, tmp_path / f"people{suffix}")
    tracemalloc.start()
    rows = sum(len(batch.people) for batch in inputs.read_batches(tmp_path / f"people{suffix}"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 50_000 and peak < people.vectors.nbytes / 2


def test_a_long_run_of_rows_without_vectors_does_not_hide_the_rest(save):
    path = save("id,embedding\n" + "nobody,\n" * 5000 + 'ann,"[0.5, 0.25]"\n')
    (batch,) = inputs.read_batches(path)
    assert len(batch.faults) == 5000 and batch.rows.tolist() == [5002]


@settings(max_examples=150)
@given(st.lists(st.text("0123456789.,;-+e nafi_", max_size=5), min_size=1, max_size=4), st.sampled_from(",; "))
def test_the_bulk_parser_never_disagrees_with_the_careful_one(tokens, separator):
    cell = separator.join(["0.5", *tokens]).strip()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bulk, "WORTHWHILE_CHARACTERS", 0)
        before, quick, after = bulk.parse_numbers([f"1{separator} 2", cell, f"3{separator}4"], separator)
    assert before.tolist() == [1, 2] and after.tolist() == [3, 4]
    if quick is not None:
        np.testing.assert_array_equal(quick, vectors.from_cell(cell, None))


json_values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["", "ann", "[1, 2]"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["id", "embedding", "e0", "e1", "data", "columns", "sex", ""]), inner)
    ),
    max_leaves=12,
)
pieces = st.sampled_from([*',;\t\n"[]{} ', "id", "embedding", "e0", "e1", "0", "1", "0.5", "...", "\n\n", "sep="])


@settings(max_examples=200)
@given(json_values.map(json.dumps) | st.lists(pieces, max_size=20).map("".join))
def test_any_text_is_read_or_refused_with_our_error(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_text(content)
    with contextlib.suppress(InputError):
        assert np.isfinite(inputs.read(path).vectors).all()


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".json", ".npz", ".npy"])
def test_a_file_that_was_cut_off_is_refused(tmp_path, save, refusal, suffix):
    inputs.write(table(4, 8, suffix), tmp_path / f"whole{suffix}")
    content = (tmp_path / f"whole{suffix}").read_bytes()
    for size in range(0, len(content) - 2, len(content) // 15):
        refusal(save(content[:size], f"cut{suffix}"))


@pytest.mark.parametrize("suffix", [".parquet", ".npz"])
def test_a_flipped_byte_is_noticed(tmp_path, save, refusal, suffix):
    people = table(4, 8, suffix)
    inputs.write(people, tmp_path / f"whole{suffix}")
    content = bytearray((tmp_path / f"whole{suffix}").read_bytes())
    content[content.index(people.vectors[1].tobytes())] ^= 1
    assert "damaged" in refusal(save(content, f"flipped{suffix}"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("subject,e0,e1\n", "no rows"),
        ("subject,0,1\n", "no rows"),
        ("name,city\nann,Oslo\n", "found no vector"),
        ("subject,e0,e1\nJosé,0.5,0.25\n".encode("cp1252"), "CSV UTF-8"),
        ("subject,e0,e1\nann,0.5,0.25\n".encode("utf-16"), "CSV UTF-8"),
        ("```\n[0.5, 0.25]\n```", "code fence"),
        (str([0.5] * 16_385), "16,384"),
        ("0.5," * 20_001, "20,000 columns"),
    ],
    ids=range(9),
)
def test_what_is_no_table_of_vectors_is_explained(save, refusal, content, cause):
    assert cause in refusal(save(content))


def test_a_missing_file_or_a_folder_is_explained(tmp_path, refusal):
    assert "No such file" in refusal(tmp_path / "nothing.csv")
    assert "Cannot read" in refusal(tmp_path)


def test_limits_on_lines_and_documents(save, refusal, monkeypatch):
    monkeypatch.setattr(text, "MAX_ROW_CHARACTERS", 100)
    monkeypatch.setattr(options, "MAX_UNSTREAMED_BYTES", 100)
    assert "row 2: the line is over 100" in refusal(save("id,e0,e1\n" + "a" * 100 + ",0.5,0.5\n"))
    assert "limit of 100 bytes" in refusal(save(json.dumps([{"embedding": [0.5] * 100}]), "people.json"))


def test_one_vector_is_read_from_a_pipe_or_a_small_file_without_heavy_imports(sample, tmp_path):
    paths = [tmp_path / f"face{suffix}" for suffix in (".npy", ".npz", ".json", ".csv")]
    for path in paths:
        inputs.write(Embeddings(sample.vectors[:1]), path)
    script = (
        "import sys; from faceveil import inputs; "
        "print([inputs.read(path).dimension for path in sys.argv[1:]], {'pandas', 'pyarrow'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script, "-", *paths], input="1 2.5 3", text=True, capture_output=True)
    assert done.stdout == "[3, 24, 24, 24, 24] set()\n", done.stderr
