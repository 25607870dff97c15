import json
import subprocess
import sys

import numpy as np
import pytest
import typer

import faceveil as fv
from faceveil.cli.app import app


@pytest.fixture
def folder(people, tmp_path, monkeypatch, cli):
    """A site made from people.npz, with alice enrolled."""
    monkeypatch.chdir(tmp_path)
    fv.write(people, "people.npz")
    for name, row in {"a1": 0, "a2": 1, "a3": 2, "b1": 4}.items():
        np.save(f"{name}.npy", people.vectors[row])
    assert "Worst group" in cli("init", "people.npz").out
    assert cli("enroll", "alice", "a1.npy", "a2.npy").code == 0
    return tmp_path


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def all_commands(command=None, words=()):
    command = command or typer.main.get_command(app)
    yield words
    for name in command.list_commands(None) if hasattr(command, "list_commands") else ():
        yield from all_commands(command.get_command(None, name), (*words, name))


def test_measuring_skips_a_few_bad_rows_but_not_many(people, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    good = ["subject,embedding", *(f'{s},"{v.tolist()}"' for s, v in zip(people.subjects, people.vectors, strict=True))]
    (tmp_path / "few.csv").write_text("\n".join([*good, "x,", "y,"]))
    (tmp_path / "many.csv").write_text("\n".join(good + ["x,"] * len(people)))
    refused = cli("init", "many.csv")
    assert refused.code == 2 and "Too many rows are bad" in refused.err
    for command in ("init", "calibrate"):
        done = cli(command, "few.csv")
        assert done.code == 0 and done.err.count("Skipped few.csv, row") == 2


def test_identify_explains_a_score_that_only_verify_accepts(folder, cli, monkeypatch):
    threshold = fv.Profile.load("site/profile.safetensors").threshold
    for score, explained in ((threshold + 0.01, True), (threshold - 0.01, False)):
        found = [fv.Candidate("alice", score, False)]
        monkeypatch.setattr(fv.Client, "identify", lambda *_, found=found, **__: found)
        assert ("passes verify" in cli("identify", "a3.npy").err) == explained


def test_the_life_of_a_template(folder, cli):
    assert [cli("verify", "alice", probe).code for probe in ("a3.npy", "b1.npy")] == [0, 1]
    assert json.loads(cli("identify", "a3.npy", "--json").out)[0]["matched"] is True
    assert cli("identify", "b1.npy").code == 1
    assert cli("revoke", "alice").code == 0 and "revoked" in cli("list").out
    assert cli("verify", "alice", "a3.npy").code == 2
    assert cli("renew", "alice", "b1.npy").code == cli("rotate-key").code == cli("verify", "alice", "b1.npy").code == 0
    assert cli("delete", "alice").code == 0 and json.loads(cli("list", "--json").out) == []


def test_a_person_can_hold_the_key(folder, cli):
    assert cli("enroll", "bob", "b1.npy", "--hand-key", "bob.key").code == 0
    assert "--record-key" in cli("verify", "bob", "b1.npy").err
    assert cli("verify", "bob", "b1.npy", "--record-key", "bob.key").code == 0
    assert cli("enroll", "bob", "b1.npy", "--hand-key", "again.key").code == 2
    assert not (folder / "again.key").exists()


def test_a_table_is_enrolled_past_its_bad_rows(folder, people, cli):
    rows = [
        f"{subject}," + ",".join(map(str, vector)) for subject, vector in zip("xyz", people.vectors[8::4], strict=False)
    ]
    rows[1] = "y," + ",".join(["0"] * 128)
    (folder / "raw.csv").write_text("\n".join(["id," + ",".join(f"e{i}" for i in range(128)), *rows]))
    result = cli("enroll", "--from", "raw.csv")
    assert result.code == 1 and "Enrolled 2" in result.out and "row 3" in result.err


def test_calibrate_changes_decisions_and_no_template(folder, cli):
    before = json.loads(cli("verify", "alice", "a3.npy", "--json").out)["score"]
    assert json.loads(cli("calibrate", "--fmr", "1%", "--json").out)["fmr"] == 0.01
    assert fv.Site("site").profile().fmr == 0.01
    assert json.loads(cli("verify", "alice", "a3.npy", "--json").out)["score"] == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["init", "people.npz"], "never overwrites"),
        (["init", "people.npz", "--site", "other", "--key", "other.key"], "never overwrites"),
        (["init", "people.npz", "--site", "other", "--fmr", "1e-9"], "too few"),
        (["enroll", "alice", "b1.npy"], "already enrolled"),
        (["enroll", "carol", "people.npz"], "none is 'carol'"),
        (["enroll", "carol"], "Give either"),
        (["verify", "[bold]carol", "a1.npy"], "Nobody is enrolled as '[bold]carol'"),
        (["verify", "alice", "short.npy"], "dimension 5"),
        (["verify", "alice", "nan.npy"], "NaN"),
        (["verify", "alice", "missing.npy"], "missing.npy"),
        (["verify", "alice", "people.npz"], "one face"),
        (["identify", "people.npz"], "one face"),
        (["verify", "alice", "a1.npy", "--key", "other.key"], "not the key"),
        (["verify", "alice", "a1.npy", "--site", "nowhere"], "no site"),
        (["verify", "alice", "a1.npy", "--vault", "typo.db"], "no vault"),
        (["verify", "alice", "a1.npy", "--vault", "a1.npy"], "not a vault"),
        (["calibrate", "--fmr", "often"], "often"),
    ],
)
def test_bad_input_is_an_error_that_changes_nothing(folder, cli, words, cause):
    np.save("short.npy", np.ones(5))
    np.save("nan.npy", np.full(128, np.nan))
    fv.Key.generate().save("other.key")
    before, result = snapshot(folder), cli(*words)
    assert result.code == 2 and cause in result.err
    assert snapshot(folder) == before


def test_verify_imports_nothing_that_it_does_not_use(folder):
    command = [sys.executable, "-X", "importtime", "-m", "faceveil", "verify", "alice", "a3.npy"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in imports.splitlines()}
    assert "numpy" in loaded
    assert not loaded & {"scipy", "sklearn", "pandas", "pyarrow", "matplotlib", "jax", "httpx2", "numkong", "PIL"}


def test_every_command_shows_an_example(cli):
    for words in all_commands():
        assert "Example: faceveil" in cli(*words, "--help").out, words


def test_the_demo_ends_in_a_report(cli, tmp_path):
    result = cli("demo", "-o", tmp_path / "report.html")
    assert "synthetic" in result.out and "a new sample: match" in result.out and "a stranger: no match" in result.out
    assert "<svg" in (tmp_path / "report.html").read_text()
