import itertools
import os
import signal
import socket
import subprocess
import sys
import threading

import pytest
from threadpoolctl import threadpool_info

from faceveil import errors
from faceveil.parallel import cores, map_tasks, map_threads


def loopback_cluster(workers):
    return pytest.importorskip("distributed").LocalCluster(
        n_workers=workers, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )


@pytest.fixture(scope="module")
def cluster():
    with loopback_cluster(2) as cluster:
        yield cluster


@pytest.fixture(params=["cores", "address", "client"])
def scheduler(request):
    if request.param == "cores":
        yield None
    elif request.param == "address":
        yield request.getfixturevalue("cluster").scheduler_address
    else:
        with request.getfixturevalue("cluster").get_client() as client:
            yield client
            assert client.status == "running"


def test_results_come_in_the_order_of_the_tasks(scheduler):
    assert list(map_tasks(abs, range(0, -70, -1), scheduler)) == list(range(70))
    assert list(map_tasks(abs, [], scheduler)) == []


def test_an_endless_source_is_drawn_only_as_needed(scheduler):
    source = itertools.count()
    results = map_tasks(abs, source, scheduler)
    assert next(results) == 0
    results.close()
    assert next(source) <= 4 * max(16, 2 * cores())


def test_a_tasks_error_reaches_the_caller_as_it_is(scheduler):
    def refuse(task):
        raise errors.CaptureError(f"No face in {task}.")

    with pytest.raises(errors.CaptureError, match="No face in a"):
        list(map_tasks(refuse, "ab", scheduler))


def test_local_tasks_run_in_other_processes_on_one_thread():
    def look(_):
        import numpy  # noqa: F401

        return os.getpid(), {pool["num_threads"] for pool in threadpool_info()}

    for process, threads in map_tasks(look, range(4)):
        assert process != os.getpid()
        assert threads == {1}


def test_a_script_without_a_main_guard_runs_once(tmp_path):
    (tmp_path / "script.py").write_text("from faceveil.parallel import map_tasks\nprint(*map_tasks(abs, [-1, -2]))")
    assert subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True) == "1 2\n"


def test_a_killed_local_worker_is_an_error_and_the_next_call_works():
    with pytest.raises(errors.Error, match="worker process was killed"):
        list(map_tasks(lambda _: os.kill(os.getpid(), signal.SIGKILL), [0]))
    assert list(map_tasks(abs, [-1])) == [1]


def test_workers_end_when_their_parent_is_killed():
    script = (
        "import os, time; from faceveil.parallel import map_tasks; parent = os.getpid();"
        "list(map_tasks(lambda _: (os.kill(parent, 9), time.sleep(90)), [0]))"
    )
    # The workers share the pipes, so this returns only once they are gone.
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60).returncode == -9


def test_threads_keep_the_order_too():
    results = list(map_threads(lambda task: (task, threading.current_thread()), range(50)))
    assert [task for task, _ in results] == list(range(50))
    assert threading.current_thread() not in {thread for _, thread in results}


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("faceveil.parallel._CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(errors.StorageError, match=address):
            list(map_tasks(abs, [1], address))
    with pytest.raises(errors.InputError, match="address or a Client"):
        list(map_tasks(abs, [1], 8786))


def test_losing_the_scheduler_is_an_error():
    with loopback_cluster(1) as cluster:
        results = map_tasks(abs, itertools.count(), cluster.scheduler_address)
        next(results)
    with pytest.raises(errors.StorageError, match="Lost the connection"):
        list(results)


def test_an_empty_cluster_says_so_and_waits_for_a_worker(capsys):
    with loopback_cluster(0) as cluster:

        def tasks():
            yield -1
            cluster.scale(1)

        assert list(map_tasks(abs, tasks(), cluster.scheduler_address)) == [1]
    assert "no workers yet" in capsys.readouterr().err


def test_without_dask_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(errors.MissingExtraError, match=r"\[dask\]"):
        list(map_tasks(abs, [1], "unused"))
