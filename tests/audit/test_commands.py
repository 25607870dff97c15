import csv
import json
from functools import partial

import numpy as np
import pytest

import faceveil as fv
from faceveil.reproduce.output import Output


@pytest.fixture
def table(unlabelled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fv.write(unlabelled.take(slice(180)), "people.npz")
    return "people.npz"


def test_audit_writes_its_report_and_exits_with_1_past_a_limit(cli, table, tmp_path):
    assert cli("init", table, "--fmr", "5%").code == 0
    done = cli("audit", table, "--json", "--min-tmr", "100%", "--max-dsys", "0.9")
    results = json.loads(done.out)
    assert done.code == 1
    assert results["profile"]["id"] == fv.Profile.load("site/profile.safetensors").id
    assert len(results["broken_limits"]) == 1
    assert "Verdicts" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--site", "typo"], "no site"), (["--max-eer", "3"], "fraction"), (["-o", "people.npz"], "HTML")],
)
def test_audit_refuses_mistakes_before_it_starts(cli, table, words, message):
    done = cli("audit", table, *words)
    assert done.code == 2
    assert message in done.err


@pytest.fixture
def ran(monkeypatch):
    """The tasks that a grid has run. They run in this process, which saves starting workers."""
    tasks_run = []

    def in_this_process(function, tasks, scheduler):
        for task in tasks:
            tasks_run.append(task)
            yield function(task)

    monkeypatch.setattr("faceveil.reproduce.output.map_tasks", in_this_process)
    return tasks_run


def test_reproduce_makes_every_table_and_figure(cli, table, tmp_path, monkeypatch, ran):
    for name, small in {"TRIALS": 1, "_COPIES": 3, "_TARGETS": 5}.items():
        monkeypatch.setattr(f"faceveil.reproduce.polyprotect.experiments.{name}", small)
    done = cli("reproduce", "polyprotect", table, "-o", "out")
    made = {path.name for path in (tmp_path / "out").iterdir()}
    assert made >= {f"table{number}.csv" for number in (1, 3, 4, 5)} | {f"figure{number}.png" for number in range(4, 8)}
    assert "98.87%" in done.out
    assert len(ran) == 18


def test_a_grid_resumes_after_a_failure_and_never_reuses_results_of_other_data(tmp_path, ran):
    output, data = Output(tmp_path, "Title"), np.array([10, 20])
    with pytest.raises(IndexError):
        output.grid("Picking", partial(np.take, data), [0, 5])
    assert output.grid("Picking", partial(np.take, data), [0, 1]) == [10, 20]
    assert ran == [0, 5, 1]
    assert output.grid("Picking", partial(np.take, data + 1), [0, 1]) == [11, 21]


def test_users_text_stays_text_in_tables(tmp_path):
    output = Output(tmp_path, "Title")
    output.table("names", "Names", ["name", "change"], [["=SUM(A1)|<b>", "-3%"]])
    assert (tmp_path / "names.csv").read_text().splitlines()[1] == "'=SUM(A1)|<b>,-3%"
    assert r"\|\<b>" in output.finish({})


@pytest.mark.parametrize("formula", [" =1+1", "\n=1+1", " @SUM(A1)", "-1+1"])
def test_a_formula_behind_white_space_or_a_sign_stays_text_too(tmp_path, formula):
    Output(tmp_path, "Title").table("names", "Names", ["name"], [[formula]])
    with (tmp_path / "names.csv").open(newline="") as sheet:
        assert list(csv.reader(sheet))[1] == [f"'{formula}"]
