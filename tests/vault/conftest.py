import pytest

from tests.vault.rig import faces, new_location, new_rig, postgres  # noqa: F401


@pytest.fixture
def changes():
    """Fields in which a test's profile differs from the usual one."""
    return {}


@pytest.fixture(params=["sqlite", "postgresql", "http"])
def rig(request, new_rig, changes):  # noqa: F811
    rig = new_rig("postgresql" if request.param == "postgresql" else "sqlite", changes)
    if request.param == "http":
        rig.serve()
    return rig


@pytest.fixture
def client(rig):
    return rig.client()
