import pytest

from tests.vault.rig import faces, new_location, new_rig, postgres  # noqa: F401

pytest.importorskip("fastapi", reason="needs the server extra")


@pytest.fixture
def rig(request, new_rig, faces):  # noqa: F811
    """A served vault with alice and bob in it: on SQLite, unless a test asks for both databases."""
    rig = new_rig(getattr(request, "param", "sqlite"))
    rig.direct.enroll("alice", faces[0, 0])
    rig.direct.enroll("bob", faces[1, 0])
    rig.serve()
    return rig
