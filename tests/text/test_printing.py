"""What reaches a terminal stays text, in any locale, and whoever reads it."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import faceveil as fv
from faceveil._runtime import progress
from faceveil._runtime.text import table
from faceveil.cli.output import note
from faceveil.cli.streams import plain_streams
from faceveil.reproduce.output import Output

ASCII = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
STEERING = "\x1b[2j\x9b\x07\u202e"


def faceveil(*words, env=None, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run([sys.executable, "-m", "faceveil", *words], env=os.environ | (env or {}), **streams)


def labelled(people, label):
    return fv.Embeddings(people.vectors, people.subjects, {"sex": np.char.add(people.attributes["sex"], label)})


def test_init_shows_a_label_escaped_and_json_keeps_it(people, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    fv.write(labelled(people, STEERING), "people.npz")
    assert r"\x1b[2j\x9b\x07\u202e." in cli("init", "people.npz").out
    printed = cli("init", "site/profile.safetensors", "--site", "other", "--json").out
    assert printed.isascii() and json.loads(printed)["worst_group"].endswith(STEERING)


def test_a_report_shows_labels_escaped():
    label = f"{STEERING}\n\udc80<b>forged"
    few = labelled(fv.synthetic_people(160, samples=2, dimension=32), label)
    report = fv.audit(None, fv.Embeddings(few.vectors, few.subjects, {label: few.attributes["sex"]}))
    assert r"\x1b[2j\x9b\x07\u202e\n\udc80&lt;b&gt;forged" in report.html()
    assert not set("\x1b\x9b\x07\u202e\udc80") & set(report.html() + report.summary())
    assert "\n\\udc80" not in report.summary()
    assert json.dumps(label)[1:-1] in json.dumps(report.to_dict())


def test_a_newline_forges_no_line(capsys, tmp_path):
    note("a\nError: b")
    assert capsys.readouterr().err == "a\\nError: b\n"
    assert table(["x", "y"], [["a\nb", 1]]) == "x     y\na\\nb  1"
    output = Output(tmp_path, "Title")
    output.text("a\n# b")
    output.table("t", "T", ["x"], [[STEERING]])
    assert "\n# b" not in (page := output.finish({})) and page.isascii()


def test_an_error_shows_a_name_escaped(folder, cli):
    for words in (["verify", "alice", f"{STEERING}.npy"], ["list", "--site", STEERING], [f"--{STEERING}"]):
        err = cli(*words).err
        assert r"\x07\u202e" in err and err.isascii() and "\x1b" not in err


def test_a_progress_bar_still_draws(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1)
    monkeypatch.setenv("TERM", "xterm")
    with plain_streams([]), progress.progress("Reading \x9b", 2) as advance:
        advance(1)
        note("Skipped \x1b[2J")
    drawn = terminal.getvalue()
    assert "\x1b[?25l" in drawn and r"Reading \x9b" in drawn and r"\x1b[2J" in drawn and "\x1b[2J" not in drawn


@pytest.mark.parametrize("env", [ASCII, {"PYTHONIOENCODING": "ascii"}, {"PYTHONIOENCODING": "cp1251"}], ids=str)
def test_any_id_is_printed_and_found_in_any_locale(folder, env):
    assert rb"jos\xe9" in faceveil("list", env=env).stdout
    assert json.loads(faceveil("list", "--json", env=env).stdout)[1]["subject"] == "josé"
    Path("é.npy").write_bytes(Path("jose.npy").read_bytes())
    assert faceveil("renew", "josé", "é.npy", env=env).returncode == 0


def test_a_folder_names_the_same_person_in_an_ascii_locale(tmp_path):
    (tmp_path / "josé.jpg").touch()
    script = "from faceveil.embedders.captures import *; print(ascii(list_folder(Path(), False)[0][0].subject))"
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | ASCII, cwd=tmp_path, capture_output=True)
    assert done.stdout.strip() == rb"'jos\xe9'"


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_changes_no_exit_code(folder, unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    env = {"PYTHONUNBUFFERED": unbuffered}
    with os.fdopen(writer, "wb") as closed:
        for probe, code in (("alice.npy", 0), ("jose.npy", 1)):
            done = faceveil("verify", "alice", probe, env=env, stdout=closed)
            assert (done.returncode, done.stderr) == (code, b"")
        assert faceveil("verify", "nobody", "alice.npy", env=env, stderr=closed).returncode == 2


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_result_that_cannot_be_written_is_an_error(folder):
    with Path("/dev/full").open("wb") as full:
        done = faceveil("list", stdout=full)
    assert done.returncode == 2 and done.stderr.startswith(b"Error: Cannot print the result")
