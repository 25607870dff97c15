import numpy as np
import pytest

from faceveil.embedders.mesh import load_model
from faceveil.embedders.mesh.formats.ply import write_ply
from faceveil.fitting.mesh.morphable import load_morphable
from faceveil.fitting.mesh.simulator import Conditions, scans_of


@pytest.fixture(scope="session")
def model():
    return load_model()


@pytest.fixture(scope="session")
def morphable():
    return load_morphable(None)


@pytest.fixture(scope="session")
def scan(morphable):
    """A raw range scan in mm, without holes."""
    return next(scans_of(morphable, 0, 1, seed=7, conditions=Conditions(holes=0)))[0]


@pytest.fixture(scope="session")
def face(model):
    """A clean face in face coordinates."""
    reference = model.reference
    return reference.mesh(
        reference.mean + np.random.default_rng(4).standard_normal(len(reference.modes), np.float32) @ reference.modes
    )


@pytest.fixture(scope="session")
def embed(model):
    return lambda mesh, units=None: model.embed(write_ply(mesh), "scan.ply", units)
