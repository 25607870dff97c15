"""Against a Dask scheduler and two worker processes on loopback."""

import os
import signal

import numpy as np
import pytest

import faceveil as fv
from faceveil.embedders import load_model, tasks

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, **settings) as cluster, cluster.get_client() as client:
        yield client


def test_the_command_on_a_cluster_writes_the_local_vectors(client, cli, toy, photos, tmp_path):
    folder, table = photos(2), tmp_path / "people.npz"
    toy.draw().save(folder / "000" / "wall.png")
    result = cli("embed", folder, "--model", toy.folder, "-o", table, "--scheduler", client.scheduler.address)
    assert "No face found" in result.err
    np.testing.assert_array_equal(fv.read(table).vectors, fv.embed(folder, toy.folder).vectors)


def test_dlib_gives_the_same_bits_on_a_cluster(client, london):
    paths = [london / "001" / "neutral.jpg"]
    np.testing.assert_array_equal(fv.embed(paths, "dlib", scheduler=client).vectors, fv.embed(paths, "dlib").vectors)


def test_a_worker_with_other_weights_is_refused(client, toy, picture, tmp_path):
    model = load_model(toy.model(tmp_path / "arcface.onnx"))
    toy.model(tmp_path / "arcface.onnx", seed=1)
    with pytest.raises(fv.ModelMismatchError, match="On a worker"):
        fv.embed([picture], model, scheduler=client)


def test_losing_a_worker_loses_nothing(client, toy, photos, monkeypatch):
    folder = photos(5)
    expected = fv.embed(folder, toy.folder)
    workers, read = client.run(os.getpid), tasks.read_capture
    address, process = next(iter(workers.items()))
    os.kill(process, signal.SIGSTOP)  # so that it dies holding tasks

    def kill_before_the_last_file(path):
        if path == folder / "004" / "2.png":
            distributed.wait(client.submit(abs, 0, workers=list(workers)[1:], pure=False))
            assert client.processing()[address]
            os.kill(process, signal.SIGKILL)
        return read(path)

    monkeypatch.setattr(tasks, "read_capture", kill_before_the_last_file)
    people = fv.embed(folder, toy.folder, scheduler=client)
    assert address not in client.nthreads()
    np.testing.assert_array_equal(people.vectors, expected.vectors)
    np.testing.assert_array_equal(people.subjects, expected.subjects)
