"""A full run, with everything that the server's side could see written down and searched."""

import base64
import re
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import faceveil as fv
from faceveil.keys.secret import derive
from faceveil.keys.site_key import storage_key
from tests.server.tools import Relay, server_process
from tests.vault.rig import record_key


def readings(content):
    """The bytes, and whatever base64 or hex in them stands for."""
    found = [content]
    for text in re.findall(rb"[A-Za-z0-9+/]{24,}", content):
        found += [base64.b64decode(text[skip:] + b"A" * ((skip - len(text)) % 4)) for skip in range(4)]
    found += [bytes.fromhex(text[: len(text) // 2 * 2].decode()) for text in re.findall(rb"[0-9a-f]{32,}", content)]
    return b"\0".join(found)


def best_likeness(content, faces):
    """The highest cosine between a face and any run of numbers in the content, at any offset and scale."""
    decimals = np.array(re.findall(rb"-?\d+\.\d+(?:e-?\d+)?", content), float)
    runs = [decimals] + [
        np.frombuffer(content, kind, (len(content) - skip) // size, skip)
        for kind, size in (("<f2", 2), ("<f4", 4), (">f4", 4), ("<f8", 8))
        for skip in range(size)
    ]
    best, dimension = 0.0, faces.shape[1]
    for numbers in runs:
        with np.errstate(all="ignore"):
            plausible = (np.abs(numbers) < 1e3) & (np.abs(numbers) > 1e-12)
        full = np.flatnonzero(
            np.cumsum(plausible)[dimension - 1 :] - np.r_[0, np.cumsum(plausible)][:-dimension] == dimension
        )
        if full.size:
            windows = sliding_window_view(numbers, dimension)[full].astype(np.float32)
            best = max(best, float((windows @ faces.T / np.linalg.norm(windows, axis=1, keepdims=True)).max()))
    return best


def database_files(rig, request):
    if "://" not in rig.location:
        return sorted(Path(rig.location).parent.glob(f"{Path(rig.location).name}*"))
    rig.sql("CHECKPOINT")
    paths = rig.sql(
        "SELECT pg_relation_filepath(oid) FROM pg_class WHERE relnamespace = current_schema()::regnamespace"
    )
    (journal,) = rig.sql("SELECT 'pg_wal/' || pg_walfile_name(pg_current_wal_lsn())")
    return [request.getfixturevalue("postgres").folder / "data" / path for (path,) in [*paths, journal]]


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_no_embedding_or_unwrapped_key_is_in_the_traffic_the_log_or_the_database(
    kind, new_rig, faces, tmp_path, request
):
    rig, held, log, faces = new_rig(kind), fv.Key.generate(), tmp_path / "server.log", faces[:12]
    names, token = [f"someone {number:02d}" for number in range(len(faces))], rig.token(scores=True)
    storage_key(rig.key).save(tmp_path / "storage.key")
    keys = [rig.key.reveal(), held.reveal(), derive(rig.key.reveal(), b"wrap record keys")]
    keys.append(storage_key(rig.key).reveal())
    with server_process(log, "--vault", rig.location, "--storage-key", tmp_path / "storage.key") as (_, port):
        with closing(Relay(f"http://127.0.0.1:{port}")) as relay:
            rig.url = relay.url
            client = rig.client(token=token)
            client.enroll(names[0], faces[0, 0], record_key=held)
            client.enroll(names[1], faces[1])
            client.enroll_many(fv.Embeddings(faces[2:, 0], names[2:]))
            assert client.verify(names[0], faces[0, 1], record_key=held)
            for name, face in zip(names[1:], faces[1:], strict=True):
                keys.append(record_key(client, name).reveal())
                assert client.verify(name, face[1])
                assert not client.verify(name, faces[0, 1])
            client.renew(names[1], faces[1, 1])
            keys.append(record_key(client, names[1]).reveal())
            client.revoke(names[2])
            client.delete(names[3])
            for name in names[2:4]:
                with suppress(fv.Error):
                    client.verify(name, faces[0, 0])
            assert len(list(client.enrolments())) == len(names) - 1
        stored = b"".join(file.read_bytes() for file in database_files(rig, request))
    traffic, at_rest = readings(b"".join(relay.streams)), readings(stored + log.read_bytes())
    assert rig.rows()[-1].sealed in at_rest
    assert b"startup complete" in at_rest
    assert names[5].encode() in traffic

    raw = faces.reshape(-1, faces.shape[-1])
    secrets = np.vstack([raw, rig.profile.prepare(raw)])
    for seen in (traffic, at_rest):
        assert not any(key in seen for key in keys)
        assert best_likeness(seen, secrets) < 0.6  # chance reaches about 0.45 in this many tries
    assert b"someone" not in at_rest
    assert token.split("_")[2].encode() not in at_rest


def test_the_search_finds_faces_and_keys_that_are_not_protected(faces):
    face, key = 23 * faces[0, 0], fv.Key.generate().reveal()
    forms = [face.astype(kind).tobytes() for kind in ("<f2", "<f4", ">f4", "<f8")]
    for form in [*forms, base64.b64encode(forms[1]), forms[1].hex().encode(), str(face.round(4).tolist()).encode()]:
        assert best_likeness(readings(b'{"x": "' + form + b'"}'), faces[:, 0]) > 0.99
    for form in (key, key.hex().encode(), base64.b64encode(b"x" + key + b"xyz")):
        assert key in readings(b'{"x": "' + form + b'"}')
