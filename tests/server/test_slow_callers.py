"""Callers that hold a connection and do not get on with it."""

import asyncio
import select
import socket
import threading
from contextlib import ExitStack, suppress
from functools import partial

import httpx2
import pytest
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

import faceveil as fv
from faceveil.server import protocol
from tests.server.tools import plain_http, read_head, restrict, self_signed, server_process
from tests.vault.postgres import wait_for
from tests.vault.rig import serving

GET = b"GET / HTTP/1.1\r\n\r\n"


def post(path, length, more=""):
    return f"POST {path} HTTP/1.1\r\n{more}Content-Length: {length}\r\n\r\n".encode()


@pytest.fixture
def released():
    return threading.Event()


@pytest.fixture
def serve(monkeypatch, released):
    """Starts the server's connection handling around a toy application, and gives a function that connects to it."""

    async def app(scope, receive, send):
        if scope["path"] == "/slow":
            await asyncio.to_thread(released.wait, 60)
        with suppress(ClientDisconnect):
            if scope["path"] != "/refused":
                await Request(scope, receive).body()
            await Response(bytes(2**24) if scope["path"] == "/large" else b"")(scope, receive, send)

    def start(**settings):
        port = httpx2.URL(stack.enter_context(serving(None, None, lifespan="off", **settings))).port
        return lambda: stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=30))

    monkeypatch.setattr("faceveil.server.app.create_app", lambda *_: app)
    monkeypatch.setattr(protocol, "PATIENCE_SECONDS", 0.3)
    with ExitStack() as stack:
        yield start
        released.set()


def is_cut(line, drip=b""):
    try:
        line.sendall(drip)
        return bool(select.select([line], [], [], 0)[0]) and not line.recv(65536)
    except ConnectionError:
        return True


def outlast_patience(connect):
    for _ in range(2):
        assert connect().recv(1) == b""


def test_silent_and_dripping_callers_are_cut(serve):
    connect, callers = serve(), []
    for start, drip in [
        (b"", b""),
        (b"", b"\r\n"),
        (b"GET / HTTP/1.1\r\nEndless: ", b"x"),
        (GET + b"GET /", b"x"),
        (post("/", 10**9), b""),
        (post("/", 10**9), b"x"),
        (post("/refused", 10**12), b"x" * 4096),
        (post("/", 1, "Expect: 100-continue\r\n"), b""),
    ]:
        (line := connect()).sendall(start)
        callers.append((line, drip))
    wait_for(lambda: all([is_cut(*caller) for caller in callers]))  # noqa: C419  (each must drip in each round)


def test_a_byte_after_a_reply_does_not_keep_a_connection_for_ever(serve):
    connect = serve(timeout_keep_alive=0.3)
    for request, late in ((GET, b"\r\n"), (post("/refused", 1), b"x")):
        (line := connect()).sendall(request)
        read_head(line)
        with suppress(ConnectionError):
            line.sendall(late)
            assert line.recv(1) == b""


def test_a_caller_that_reads_no_reply_is_cut(serve):
    line = serve(timeout_keep_alive=0.1)()
    line.sendall(b"GET /large HTTP/1.1\r\n\r\n" * 2)
    with pytest.raises(ConnectionError):
        wait_for(lambda: line.sendall(b"\r\n"))


def test_a_tls_handshake_that_stalls_is_cut(serve, tmp_path):
    connect = serve(**self_signed(tmp_path))
    silent, dripping = connect(), connect()
    dripping.sendall(b"\x16\x03\x01\x3f\xff")  # the start of a long record
    assert silent.recv(1) == b""
    wait_for(lambda: is_cut(dripping, b"\0"))


def test_neither_a_slow_handler_nor_a_pause_between_requests_is_cut(serve, released):
    connect, lines, large = serve(), [], 100_000
    expecting = post("/slow", 1, "Expect: 100-continue\r\n")
    for start in (post("/slow", 1) + b"x", post("/slow", large + 1) + bytes(large), expecting, GET):
        lines.append(connect())
        lines[-1].sendall(start)
    outlast_patience(connect)
    released.set()
    whole, held_back, asking, idle = lines
    for line, rest in ((held_back, b"x"), (asking, b"x"), (idle, GET), (whole, b"")):
        if line in (asking, idle):
            read_head(line)
        line.sendall(rest)
        assert " 200 " in read_head(line)


def test_a_long_upload_that_keeps_moving_is_not_cut(serve):
    connect = serve()
    (line := connect()).sendall(post("/", 0).replace(b"Content-Length: 0", b"Transfer-Encoding: chunked"))
    for _ in range(2):
        silent = connect()
        wait_for(lambda: line.sendall(b"1000\r\n" + bytes(4096) + b"\r\n") or is_cut(silent))  # noqa: B023
    line.sendall(b"0\r\n\r\n")
    assert " 200 " in read_head(line)


@pytest.mark.parametrize(("hard_limit", "patience"), [(512, 600), (100, 0.3)], ids=["meanwhile", "afterwards"])
def test_more_silent_callers_than_descriptors_do_not_stop_the_server(hard_limit, patience, tmp_path, profile):
    pytest.importorskip("resource")
    fv.Site(tmp_path / "site").create(profile)
    limits = partial(restrict, (100, hard_limit), patience)

    def healthy():
        with suppress(httpx2.TransportError), plain_http(f"http://127.0.0.1:{port}") as http:
            return http.get("/health").status_code == 200

    with server_process(tmp_path / "log", "--site", tmp_path / "site", first=limits) as (_, port), ExitStack() as lines:
        for _ in range(150):
            lines.enter_context(socket.create_connection(("127.0.0.1", port)))
        wait_for(healthy)
