"""A reply counts only for the request that it answers."""

import pytest

import faceveil as fv
from faceveil.api import link
from faceveil.api.wire import CALL_ID_HEADER
from faceveil.server.metrics import Metrics
from faceveil.vault.payloads import Probe
from tests.server.tools import raw, read_call_id, reply_bytes, scripted
from tests.vault.rig import vault_of

MATCH = b'{"matched": true, "threshold": 1}'
UNKNOWN = b'{"error": "UnknownSubjectError", "message": "Nobody."}'


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(link, "_PAUSES", (0, 0))


@pytest.mark.parametrize("echo", [None, "0" * 32])
def test_no_decision_acknowledgement_or_refusal_is_taken_without_the_id(rig, faces, echo):
    vault = vault_of(rig.client())

    def script(line):
        read_call_id(line)
        line.sendall(reply_bytes(status, body, echo))

    with scripted(script) as vault._link._name:
        for status, body, call in [  # noqa: B007
            (200, MATCH, lambda: vault.verify("alice", Probe(bytes(8), bytes(512)), 0.5)),
            (200, b"{}", lambda: vault.revoke("alice")),
            (404, UNKNOWN, lambda: vault.ticket("alice")),
        ]:
            with pytest.raises(fv.StorageError, match=r"lacks this call's id.*cache or proxy.*older"):
                call()


def test_each_try_has_its_own_id_so_a_late_reply_completes_no_deletion(rig):
    vault, seen = vault_of(rig.client()), []

    def script(line):
        seen.append(read_call_id(line))
        if len(seen) == 3:
            line.sendall(reply_bytes(404, UNKNOWN, seen[0]))

    with scripted(script) as vault._link._name, pytest.raises(fv.StorageError, match="may have taken effect"):
        vault.delete("alice")
    assert len(set(seen)) == 3


def test_a_connection_that_is_out_of_step_is_not_used_again():
    lines = []

    def script(line):
        lines.append(line)
        while call_id := read_call_id(line):
            line.sendall(reply_bytes(200, b"{}", "stale" if line is lines[0] else call_id))

    with scripted(script) as url:
        server = link.Link(url, "token")
        with pytest.raises(fv.StorageError):
            server.call("vault", None, dict)
        assert server.call("vault", None, dict) == {}
        server.close()


def test_every_kind_of_reply_has_the_id(rig, monkeypatch):
    http, sent = raw(rig, rig.token()), {CALL_ID_HEADER: "a-Z_9"}
    replies = [
        http.get("/v1/vault", headers=sent),
        raw(rig).get("/v1/vault", headers=sent),
        http.get("/v1/nothing", headers=sent),
        http.get("/v1/verify", headers=sent),
        http.post("/v1/verify", headers=sent, content=b"{"),
    ]
    monkeypatch.setattr(Metrics, "count", None)
    replies.append(http.get("/v1/vault", headers=sent))
    assert [reply.status_code for reply in replies] == [200, 401, 404, 405, 422, 500]
    assert {(one.headers[CALL_ID_HEADER], one.headers["Cache-Control"]) for one in replies} == {("a-Z_9", "no-store")}


def test_a_missing_long_or_odd_id_is_not_echoed_and_stops_nothing(rig):
    http = raw(rig, rig.token())
    for headers in ({}, *({CALL_ID_HEADER: text} for text in (b"", b"x" * 65, b"<b>", b"a b", b"\xe9"))):
        reply = http.get("/v1/vault", headers=headers)
        assert (reply.status_code, CALL_ID_HEADER in reply.headers) == (200, False)
