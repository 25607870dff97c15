"""FACEVEIL_TIMEOUT bounds a whole call. Without that bound, each call here would end in another way."""

import socket
import threading
import time
from contextlib import closing

import pytest

import faceveil as fv
from faceveil.api import link
from faceveil.api.wire import MAX_REPLY_BYTES
from tests.server.tools import read_call_id, reply_bytes, scripted, trusted_certificate


@pytest.fixture(autouse=True)
def short_timeout(monkeypatch):
    monkeypatch.setenv("FACEVEIL_TIMEOUT", "0.2")
    monkeypatch.setattr(link, "_PAUSES", (0, 0))


def call(url, body=None):
    with closing(link.Link(url, "token")) as server:
        return server.call("vault", body, dict)


def times_out():
    return pytest.raises(fv.StorageError, match=r"no answer in 0\.2 s")


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("start", [b"Padding", b"{"], ids=["head", "body"])
def test_a_dripping_reply_times_out(start, secure, tmp_path, monkeypatch):
    def script(line):
        reply = reply_bytes(200, b"{}".ljust(100), read_call_id(line), f"Padding: {'x' * 100}\r\n")
        line.sendall(reply[: reply.index(start)])
        for byte in reply[reply.index(start) :]:
            line.sendall(bytes([byte]))
            time.sleep(0.01)

    with scripted(script, secure and trusted_certificate(tmp_path, monkeypatch)) as url, times_out():
        call(url)


def test_sending_to_a_slow_reader_stops_at_the_time_out():
    size, parts = 64_000_000, []

    def script(line):
        while part := line.recv(1024 * 1024):
            parts.append(len(part))
            time.sleep(0.01)

    with scripted(script) as url, times_out():
        call(url, {"people": "x" * size})
    assert sum(parts) < size * 0.6


def test_repeats_share_the_time_out():
    statuses = iter([502, 502, 200])

    def script(line):
        call_id = read_call_id(line)
        time.sleep(0.09)
        line.sendall(reply_bytes(next(statuses), b"{}", call_id))

    with scripted(script) as url, pytest.raises(fv.StorageError, match="Cannot reach"):
        call(url)


def test_a_look_up_that_hangs_times_out(monkeypatch):
    given_up = threading.Event()

    def look_up(*_):
        given_up.wait(5)
        raise socket.gaierror("Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    with times_out():
        call("http://localhost:1")
    given_up.set()


def test_an_oversized_reply_is_refused(monkeypatch):
    monkeypatch.delenv("FACEVEIL_TIMEOUT")

    def script(line):
        line.sendall(reply_bytes(200, b"{}".ljust(next(sizes)), read_call_id(line)))

    sizes = iter([MAX_REPLY_BYTES, MAX_REPLY_BYTES + 1])
    with scripted(script) as url:
        assert call(url) == {}
        with pytest.raises(fv.StorageError, match="over the limit"):
            call(url)
