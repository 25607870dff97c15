import pytest

from tests.vault.rig import faces, new_location, new_rig, postgres  # noqa: F401


@pytest.fixture(params=["sqlite", "postgresql", "http"])
def rig(request, new_rig):  # noqa: F811
    rig = new_rig("postgresql" if request.param == "postgresql" else "sqlite")
    if request.param == "http":
        rig.serve()
    return rig


@pytest.fixture
def client(rig):
    return rig.client()
