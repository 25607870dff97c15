import base64

import numpy as np
import pytest

import faceveil as fv


@pytest.fixture
def folder(people, profile, tmp_path, monkeypatch):
    """The working folder holds a site, alice's and josé's templates, and a probe of each."""
    monkeypatch.chdir(tmp_path)
    site = fv.Site("site")
    site.create(profile)
    with site.client() as client:
        client.enroll("alice", people.vectors[:2])
        client.enroll("josé", people.vectors[4:6])
    np.save("alice.npy", people.vectors[2])
    np.save("jose.npy", people.vectors[6])
    return tmp_path


@pytest.fixture(scope="session")
def contents(people, tmp_path_factory):
    """What people give in place of a name -> (its text, a part of it that must never be shown)."""
    vector = np.round(people.vectors[0].astype(float), 4)
    vector[5] = -0.7312
    numbers = list(map(str, vector))
    encoded = base64.b64encode(people.vectors[0].tobytes()).decode()
    key = fv.Key(b"\xff\xff\xff" + bytes(range(29)))  # its base64 starts with slashes, which Path() collapses
    key.save(file := tmp_path_factory.mktemp("key") / "site.key")
    secret = base64.b64encode(key.reveal()).decode()
    return {
        "json": (str(vector.tolist()), "7312"),
        "short": ("[0.1,-0.7312,...]", "7312"),
        "bare": (",".join(numbers[1:]), "7312"),
        "printed": (repr(vector), "7312"),
        "base64": (encoded, max(encoded.split("/"), key=len)[:16]),
        "url": ("postgresql://ann:hunter2@db.invalid/faces", "hunter2"),
        "query": ("postgresql://db.invalid/faces?user=ann&password=hunter2", "hunter2"),
        "keywords": ("host=db.invalid user=ann password=hunter2", "hunter2"),
        "key file": (file.read_text(), secret[8:24]),
        "key": (secret, secret[8:24]),
        "pem": (f"-----BEGIN PRIVATE KEY-----\n{secret}\n-----END PRIVATE KEY-----", secret[8:24]),
        "token": ("fv1_0123456789ab_" + "c4" * 32, "c4c4c4"),
    }
