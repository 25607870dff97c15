import base64
import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import faceveil as fv
from faceveil._runtime.paths import concealed, file_path, quoted
from faceveil._runtime.text import os_text, shown

ORDINARY = [
    *("-", ".", "0.5", "1,2", "007", "[1].csv", "[2024] staff, (old).csv", "2024-01-05_12.30.csv", "12.30.45"),
    *("fmr=0.001/seed=1/a.parquet", "ann@example.org.npy", "12:30@home.csv", "sweep[0.1,0.2,0.3].csv", "192.168.1.10"),
    *(r"C:\Users\Ann\faces.csv", "C:/Users/Ann/faces.csv", r"\\server\share\a.csv", "//server/share/a.csv"),
    *("password reset.csv", "secret: plan.csv", "josé/顔.npy", "9f" * 32, "/data/" + "9f" * 32 + "/" + "8e" * 32),
    "/" + "/".join(["Users", "AnnSmith", "MyDocuments", "FaceData2024", "Exports"] * 6),
]
NOT_PATHS = ["a\0b", "a\nb", "x" * 256, "x/" * 2100, "é" * 200, "https://example.invalid/a.csv", "s3://bucket/a"]


@pytest.mark.parametrize("name", ORDINARY)
def test_an_odd_name_is_a_path(name):
    assert file_path(name, "table") == file_path(Path(name), "table") == Path(name)
    assert concealed(f"Cannot read {name}: gone.") == f"Cannot read {name}: gone."


@pytest.mark.parametrize("value", [*NOT_PATHS, b"a.csv", [0.5], np.ones(3), None, 3], ids=lambda value: repr(value)[:9])
def test_what_names_no_file_is_refused(value):
    with pytest.raises(fv.InputError, match="Expected a path for the table"):
        file_path(value, "table")


def test_content_is_refused_unquoted_before_and_after_it_became_a_path(contents):
    for text, part in contents.values():
        for value in (text, Path(text)):
            with pytest.raises(fv.InputError, match="looks like") as refusal:
                file_path(value, "table")
            assert part not in str(refusal.value)


@pytest.mark.parametrize("name", ["[0.1,0.2,0.3]", "two\nlines", "password=x"])
def test_what_exists_is_a_path_and_so_is_a_new_file_in_it(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(name).mkdir()
    assert file_path(name, "site") == Path(name)
    assert file_path(f"{name}/new/site.json", "site") == Path(name, "new/site.json")


@given(st.integers(0, 2**32), st.sampled_from([64, 128, 512]), st.sampled_from(["f2", "f4", "f8"]))
def test_a_vector_is_recognised_in_any_form(seed, dimension, dtype):
    vector = np.random.default_rng(seed).normal(size=dimension).astype(dtype)
    values, raw = vector.tolist(), vector.tobytes()
    texts = [json.dumps(values), json.dumps({"embedding": values}), " ".join(map(str, values)), str(list(vector))]
    texts += [str((vector * 50).astype(int).tolist()), base64.b64encode(raw).decode()]
    for text in texts:
        assert len(concealed(f"Cannot read {text}.")) < 100 and len(quoted(text)) < 40
    for text in [*texts, repr(vector), raw.hex(), str(raw), base64.urlsafe_b64encode(raw).decode()]:
        with pytest.raises(fv.InputError):
            file_path(Path(text), "probe")


@given(st.text(st.characters(exclude_categories=["Cs"]), min_size=1))
def test_a_url_is_refused_whatever_its_password(password):
    with pytest.raises(fv.InputError):
        file_path(Path(f"postgresql+psycopg://ann:{password}@db.invalid/faces"), "table")


@given(st.lists(st.text("abcXYZé0123456789 ,=@[]()_-.", min_size=1, max_size=15), min_size=1, max_size=6))
def test_a_name_with_a_suffix_is_a_path(parts):
    assert file_path("/".join(parts) + ".csv", "table")


def test_an_address_without_its_password_stays_in_a_message():
    for address in ("postgresql://ann:***@db.invalid/faces", "https://faces.invalid:8443/@ann"):
        assert concealed(f"Cannot reach {address}.") == f"Cannot reach {address}."


@given(st.text(st.characters() | st.sampled_from("\x1b\x9b\r\n\x85\u2028\u2029\u202e\u2066\udc80\u200d")))
def test_shown_text_is_one_line_that_steers_nothing(text):
    safe = shown(text)
    assert not {unicodedata.category(letter) for letter in safe} & {"Cc", "Cs", "Zl", "Zp"}
    steering = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
    assert steering.isdisjoint(map(unicodedata.bidirectional, safe))


@given(st.text(st.characters(categories=["Lu", "Ll", "Nd", "P", "S"])))
def test_visible_text_is_shown_as_it_is(text):
    assert shown(text) == text


@given(st.text(st.characters(exclude_categories=["Cs"])))
def test_text_survives_an_ascii_locale(text):
    assert os_text(text.encode().decode("ascii", "surrogateescape")) == os_text(text) == text


@pytest.mark.parametrize("words", ["list --site shut/site", "backup shut/monday.db", "verify alice shut/alice.npy"])
def test_another_users_folder_is_an_error_and_no_crash(folder, cli, monkeypatch, words):
    stat = Path.stat

    def refusing(path, **options):  # no mode shuts out root, as whom tests may run
        if path.parent.name == "shut" or path.parent.parent.name == "shut":
            raise PermissionError(13, "Permission denied", str(path))
        return stat(path, **options)

    monkeypatch.setattr(Path, "stat", refusing)
    result = cli(*words.split())
    assert result.code == 2 and "shut" in result.err and "Permission denied" in result.err


@pytest.mark.parametrize("words", ["deletions save .", "backup /"])
def test_a_folder_without_a_name_is_refused_as_a_file(folder, cli, words):
    assert cli(*words.split()).code == 2
