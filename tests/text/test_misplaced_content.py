"""Content that is given in place of a name is never shown."""

import sys
import traceback
from pathlib import Path

import numpy as np
import pytest

import faceveil as fv
from faceveil._runtime import parallel
from faceveil.auditing import Report
from faceveil.cli import app
from faceveil.fitting.mesh.faces import list_scans
from faceveil.reproduce.output import Output

COMMANDS = [
    *("verify alice @", "verify @ alice.npy", "verify alice alice.npy @", "verify alice alice.npy --record-key @"),
    *("init @ --site other", "enroll bob @", "enroll --from @", "list --site=@", "audit @", "embed @ -o a.npz"),
    *("@", "token @", "identify alice.npy --top @", "calibrate --fmr @", "deletions save @", "simulate @"),
]


@pytest.mark.parametrize("command", COMMANDS)
def test_no_command_repeats_it(folder, cli, contents, command):
    before = set(folder.rglob("*"))
    for text, part in contents.values():
        result = cli(*(word.replace("@", text) for word in command.split()))
        assert result.code == 2 and "Error" in result.err and part not in result.out + result.err
    assert set(folder.rglob("*")) == before


@pytest.mark.parametrize("command", ["", "verify alice", "enroll bob", "verify", "init"])
def test_nor_when_it_comes_without_quotes(folder, cli, contents, command):
    for text, part in contents.values():
        result = cli(*command.split(), *text.split())
        assert result.code == 2 and part not in result.out + result.err
    assert "looks like a vector" in cli(*command.split(), "0.1", "-0.2", "3.5e-2").err


def test_nor_when_it_comes_from_a_variable(folder, cli, contents, monkeypatch):
    monkeypatch.setenv("FACEVEIL_SITE", contents["url"][0])
    assert "option --site, but got what looks like a password" in cli("list").err


def test_files_that_are_named_by_numbers_are_read(folder, cli):
    names = ["0.1", "0.2", "0.3"]
    for name in names:
        Path(name).write_bytes(Path("alice.npy").read_bytes())
    assert cli("enroll", "7", *names).code == cli("enroll", "7.5", *names).code == 0


@pytest.mark.parametrize("crash", [KeyError, EOFError, BrokenPipeError])
def test_a_crash_shows_no_secret_and_is_no_verdict(folder, contents, monkeypatch, capsys, crash):
    def verify(*_, **__):
        raise crash(*([32] if crash is BrokenPipeError else []), contents["json"][0] + contents["url"][0] + "\x1b")

    monkeypatch.setattr(fv.Client, "verify", verify)
    monkeypatch.setattr(app.atexit, "register", lambda _: None)
    monkeypatch.setattr(sys, "argv", ["faceveil", "verify", "alice", "alice.npy"])
    with pytest.raises(SystemExit, match="2"):
        app.main()
    err = capsys.readouterr().err
    assert "Traceback" in err and not any(part in err for part in ("-0.7312", "hunter2", "\x1b"))


CALLS = {
    "read": lambda value, _: fv.read(Path(value) if isinstance(value, str) else value),
    "write": lambda value, people: fv.write(people, value),
    "embed": lambda value, _: fv.embed(value),
    "embed a list": lambda value, _: fv.embed([value]),
    "model": lambda value, _: fv.embed("a.jpg", model=value),
    "checkpoint": lambda value, _: fv.embed(["a.ply"], checkpoint=value),
    "save": lambda value, _: Report({}, {}).save(value),
    "scores": lambda value, _: Report({}, {}).export_scores(value),
    "scans": lambda value, _: list_scans(value),
    "results": lambda value, _: Output(value, "Title"),
}


@pytest.mark.parametrize("call", CALLS)
def test_no_function_repeats_it(call, people, contents, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    objects = [([0.7312] * 4, "7312"), (np.full(4, 0.7312), "7312"), (b"\xff\xd8JFIF", "JFIF")]
    for value, part in [*contents.values(), *objects]:
        with pytest.raises(fv.InputError) as refusal:
            CALLS[call](value, people)
        assert part not in "".join(traceback.format_exception(refusal.value, limit=0))


def test_nor_does_an_option(people, contents):
    with pytest.raises(fv.InputError, match="ndarray, not shown"):
        fv.fit(people, people.vectors[0])
    with pytest.raises(fv.InputError, match="looks like a password"):
        list(parallel.map_tasks(abs, [1], contents["url"][0]))
    with pytest.raises(fv.InputError, match="looks like a token"):
        fv.embed("a.jpg", model="hf:" + contents["token"][0])
    with pytest.raises(fv.InputError, match="looks like encoded data"):
        fv.read(contents["base64"][0])
