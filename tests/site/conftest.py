from tests.vault.rig import faces, new_location, postgres  # noqa: F401
