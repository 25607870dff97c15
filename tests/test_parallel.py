import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import pytest
from threadpoolctl import threadpool_info

from faceveil import errors
from faceveil._runtime.parallel import cores, map_tasks, map_threads, quota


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
        raise errors.CaptureError(f"No face in {task}.", "no_face")

    with pytest.raises(errors.CaptureError, match="No face in a") as refusal:
        list(map_tasks(refuse, "ab", scheduler))
    assert refusal.value.code == "no_face"


def test_local_tasks_run_in_other_processes_on_one_thread():
    def look(_):
        import numpy  # noqa: F401

        return os.getpid(), {pool["num_threads"] for pool in threadpool_info()}

    for process, threads in map_tasks(look, range(4)):
        assert process != os.getpid()
        assert threads == {1}


def test_a_script_without_a_main_guard_runs_once(tmp_path):
    (tmp_path / "script.py").write_text(
        "from faceveil._runtime.parallel import map_tasks\nprint(*map_tasks(abs, [-1, -2]))"
    )
    assert subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True) == "1 2\n"


def test_a_killed_local_worker_is_an_error_and_the_next_call_works():
    with pytest.raises(errors.Error, match="worker process was killed"):
        list(map_tasks(lambda _: os.kill(os.getpid(), signal.SIGKILL), [0]))
    assert list(map_tasks(abs, [-1])) == [1]


def test_workers_end_when_their_parent_is_killed():
    script = (
        "import os, time; from faceveil._runtime.parallel import map_tasks; parent = os.getpid();"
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
    monkeypatch.setattr("faceveil._runtime.parallel._CONNECT_SECONDS", 0.2)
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


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_children_get_workers_of_their_own_and_leave_the_parents_alone():
    script = """if True:
        import multiprocessing, os, sys
        from faceveil._runtime.parallel import map_tasks

        def work():
            assert set(map_tasks(lambda _: os.getppid(), range(4))) == {os.getpid()}

        def work_in_a_daemon():
            assert list(map_tasks(abs, [-1, -2])) == [1, 2]

        work()
        for job in (work, int):
            if not (child := os.fork()):
                job()
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0
        for job in (work, work_in_a_daemon):
            child = multiprocessing.get_context("fork").Process(target=job, daemon=job is work_in_a_daemon)
            child.start()
            child.join()
            assert child.exitcode == 0
        work()
    """
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.fixture
def container(tmp_path, monkeypatch):
    """container(memberships, files) stands in for the control groups of a host with 64 cores."""

    def describe(memberships, files):
        for name, text in {"memberships": memberships, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(quota, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(quota, "_CGROUPS", tmp_path)
    monkeypatch.setattr(quota, "_visible_cores", lambda: 64)
    quota._quota.cache_clear()
    yield describe
    quota._quota.cache_clear()


def version_1(folder, allowed):
    return {f"{folder}/cpu.cfs_quota_us": allowed, f"{folder}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "500000 100000", "c/cpu.max": "1 1"}, 3),
        ("0::/a:b", {"a:b/cpu.max": "300000 100000"}, 3),
        ("3:cpu,cpuacct:/docker/host-name\n0::/", version_1("cpu,cpuacct", 400_000), 4),
        ("3:cpuacct,cpu:/job", version_1("cpu/job", 400_000), 4),
        ("3:cpuset:/job\n2:cpu:/", version_1("cpu", -1) | version_1("cpu/job", 100_000), 64),
        *(("0::/", {"cpu.max": text}, 64) for text in ("", "junk", "100 0", "1 2 3")),
        ("junk", {}, 64),
    ],
)
def test_cores_keep_within_the_cpu_quota(container, memberships, files, expected):
    container(memberships, files)
    assert cores() == expected


def test_without_control_groups_every_visible_core_counts(container):
    assert cores() == 64


def test_the_quota_is_read_once_and_sizes_the_pools(container):
    container("0::/", {"cpu.max": "100000 100000"})
    assert len(set(map_threads(lambda _: threading.get_ident(), range(99)))) == 1
    container("0::/", {"cpu.max": "max 100000"})
    source = itertools.count()
    next(map_tasks(abs, source))
    assert (cores(), next(source)) == (1, 4)


@pytest.mark.parametrize(
    ("limit", "before", "after", "threads"),
    [("max", None, None, 64), (3, None, "3", 3), (3, "1", "1", 1), (3, "8", "8", 3), (3, "4,2", "4,2", 3)],
)
def test_native_pools_follow_the_quota_and_the_users_setting(container, monkeypatch, limit, before, after, threads):
    container("0::/", {"cpu.max": f"{limit} 1"})
    monkeypatch.setattr(os, "environ", {"OMP_NUM_THREADS": before} if before else {})
    quota.limit_native_pools()
    assert (os.environ.get("OMP_NUM_THREADS"), quota.native_threads()) == (after, threads)


def test_the_command_limits_blas_and_arrow_before_they_load():
    script = """if True:
        from faceveil.cli import app
        from faceveil._runtime.parallel import quota

        def report(_):
            import numpy, pyarrow, threadpoolctl
            print([pyarrow.cpu_count(), *(pool["num_threads"] for pool in threadpoolctl.threadpool_info())])

        quota._quota, app.run = lambda: 1, report
        app.main()
    """
    unlimited = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    assert set(json.loads(subprocess.check_output([sys.executable, "-c", script], env=unlimited))) == {1}


def test_opencv_has_one_thread_in_a_worker(tmp_path):
    pytest.importorskip("cv2")

    def look(_):
        import cv2

        from faceveil.embedders.photo.yunet import Yunet

        cv2.setNumThreads(8)
        with suppress(errors.FormatError):  # the pool is sized before the weights are read
            Yunet(b"junk", tmp_path)
        return cv2.getNumThreads()

    assert list(map_tasks(look, [0])) == [1]
