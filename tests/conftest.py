import os
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import settings

import faceveil as fv

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

REAL_DATA = Path(os.environ.get("FACEVEIL_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(autouse=True)
def config_folder(tmp_path, monkeypatch):
    """Keeps keys out of the developer's own config folder."""
    monkeypatch.setenv("FACEVEIL_CONFIG", str(tmp_path / "config"))
    for name in ("SITE", "KEY", "STORAGE_KEY", "VAULT", "TOKEN", "TIMEOUT"):
        monkeypatch.delenv(f"FACEVEIL_{name}", raising=False)
    return tmp_path / "config"


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA.is_dir():
        pytest.skip("needs real biometric data, which is not in the repository: set FACEVEIL_DATA")
    return REAL_DATA


@pytest.fixture(scope="session")
def real_faces(real_data):
    """real_faces("lfw_dlib128") gives that file's Embeddings."""

    @cache
    def load(name):
        with np.load(real_data / "faces" / f"{name}.npz") as file:
            labels = {label: file[label] for label in ("sex", "age", "ethnicity") if label in file}
            return fv.Embeddings(file["embeddings"], file["subject"], labels)

    return load


@pytest.fixture(scope="session")
def people():
    """400 synthetic people, 4 samples each, 128-d."""
    return fv.synthetic_people(400, samples=4, dimension=128, seed=0)


@pytest.fixture(scope="session")
def profile(people):
    return fv.fit(people)


@pytest.fixture
def cli(capsys):
    """cli("verify", "alice", path) runs a command in this process and gives .code, .out and .err."""
    from faceveil.cli.app import run

    def invoke(*words):
        capsys.readouterr()
        code = run([str(word) for word in words])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err)

    return invoke
