"""The client's side of the network."""

import socket
from contextlib import closing

import httpcore2
import pytest

import faceveil as fv
from faceveil.api import link
from faceveil.api.remote import RemoteVault
from faceveil.vault.payloads import Probe
from tests.server.tools import Relay, read_call_id, reply_bytes, scripted
from tests.vault.postgres import free_port
from tests.vault.rig import vault_of


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(link, "_PAUSES", (0, 0))


@pytest.fixture
def relay(rig):
    relay = rig.stack.enter_context(closing(Relay(rig.url)))
    rig.url = relay.url
    return relay


@pytest.fixture
def no_network(monkeypatch):
    """Whatever gets past the checks stops here, before any look-up or connection."""

    def stop(**_):
        raise NotImplementedError

    monkeypatch.setattr(httpcore2, "ConnectionPool", stop)


@pytest.mark.parametrize(
    "host", ["faces.invalid", "192.0.2.1", "[2001:db8::1]", "localhost.invalid", "127.0.0.1.invalid", "0.0.0.0"]
)
def test_plain_http_is_refused_beyond_this_machine(no_network, host):
    with pytest.raises(fv.InputError, match="https"):
        RemoteVault(f"HTTP://{host}:1", "token")
    with pytest.raises(NotImplementedError):
        RemoteVault(f"https://{host}:1", "token")


def test_unusable_addresses_and_tokens_are_refused_and_not_quoted(no_network):
    logins = ("https://me:s3cr3t@faces.invalid", "http://localhost@faces.invalid")
    for url in ("http://", "https://host:port", "https://faces..invalid", *logins):
        with pytest.raises(fv.InputError) as caught:
            RemoteVault(url, "token")
        assert "s3cr3t" not in str(caught.value)
    for token in (None, " ", "s3cr3t\r\nHost: x", "s3cr3té"):
        with pytest.raises(fv.AccessError) as caught:
            RemoteVault("http://localhost:1", token)
        assert "s3cr3t" not in str(caught.value)


def test_a_proxy_in_the_environment_never_gets_plain_http(rig, faces, monkeypatch):
    with closing(Relay(rig.url)) as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        assert rig.client().verify("alice", faces[0, 1])
        assert proxy.streams == []


def test_a_lost_reply_neither_fails_nor_duplicates(rig, relay, faces):
    client = rig.client()
    for call, *arguments in [
        (client.enroll, "carol", faces[2, 0]),
        (client.renew, "alice", faces[3, 0]),
        (client.delete, "bob"),
        (client.enroll_many, fv.Embeddings(faces[4:6, 0], ["dave", "erin"])),
    ]:
        relay.lose = 2
        outcome = call(*arguments)
        assert relay.lose == 0
    assert (outcome.enrolled, outcome.already_enrolled) == (2, [])
    assert [one.subject for one in client.enrolments()] == ["carol", "alice", "dave", "erin"]
    assert len(rig.sql("SELECT * FROM faceveil_events WHERE action = 'enroll' AND token_id != 'direct'")) == 3
    assert client.verify("carol", faces[2, 1])


def test_a_server_that_stops_answering_is_an_error_and_never_no_match(rig, relay, faces):
    client = rig.client()
    relay.lose = 3
    with pytest.raises(fv.StorageError, match="Cannot reach"):
        client.verify("alice", faces[0, 1])
    assert client.verify("alice", faces[0, 1])


def test_a_closed_port_and_a_silent_server_are_errors(monkeypatch):
    with pytest.raises(fv.StorageError, match="refused"):
        RemoteVault(f"http://127.0.0.1:{free_port()}", "token")
    monkeypatch.setenv("FACEVEIL_TIMEOUT", "0.05")
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(fv.StorageError, match=r"no answer in 0\.05"):
        RemoteVault(f"http://127.0.0.1:{silent.getsockname()[1]}", "token")


def answering(status, body):
    return scripted(lambda line: line.sendall(reply_bytes(status, body, read_call_id(line), "Location: /other\r\n")))


def test_what_is_not_a_servers_reply_is_no_decision_and_no_acknowledgement(rig, faces):
    vault = vault_of(rig.client())
    replies = [(200, b"<html>Log in</html>"), (200, b'{"matched": "false", "threshold": 1}'), (200, b"[]")]
    for reply in [*replies, (307, b""), (404, b"Not found"), (502, b"Bad gateway"), (500, b'{"error": "require"}')]:
        with answering(*reply) as vault._link._name:
            with pytest.raises(fv.StorageError):
                vault.verify("alice", Probe(bytes(8), bytes(512)), 0.5)
            with pytest.raises(fv.StorageError):
                vault.revoke("alice")
