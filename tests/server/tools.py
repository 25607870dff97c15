"""Raw calls to a server, a relay that records and loses replies, and commands as processes of their own."""

import multiprocessing
import os
import socket
import sys
import threading
from contextlib import contextmanager, suppress

import httpx2
import numpy as np
import pytest

from faceveil.vault.wire import decode, encode
from tests.vault.postgres import free_port, wait_for

both_databases = pytest.mark.parametrize("rig", ["sqlite", "postgresql"], indirect=True)

# Forking from a process that has made the imports saves a second for each server.
_PROCESSES = multiprocessing.get_context("forkserver")
_OWN = [f"faceveil.{name}" for name in ("server.app", "server.process", "cli.app", "cli.serve", "cli.upkeep")]
_DRIVERS = ["psycopg", "sqlalchemy.dialects.postgresql", "sqlalchemy.dialects.sqlite", "uvloop"]
_PROCESSES.set_forkserver_preload(["pytest", "httpx2", *_OWN, *_DRIVERS])


def plain_http(url, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx2.Client(base_url=url, headers=headers, trust_env=False, verify=False, timeout=60)


def raw(rig, token=None):
    return rig.stack.enter_context(plain_http(rig.url, token))


def vector_text(vector):
    return encode(np.asarray(vector, "<f4").tobytes())


def probe_body(rig, subject, face):
    """The body of a verification, as a client makes it."""
    ticket = rig.direct._vault.ticket(subject)
    protected = rig.profile.protect(face, rig.direct._protector.record_key(subject, ticket, None))[0]
    return {"subject": subject, "key_id": encode(ticket.key_id), "probe": vector_text(protected)}


def person_body(rig, subject, face):
    template = rig.direct._template(subject, face, None)
    texts = {name: encode(getattr(template, name)) for name in ("key_id", "wrapped_key", "values")}
    return {"vault_key_id": rig.direct._vault.key_id, "subject": subject, "weight": 1.0, **texts}


def scaled(text, factor):
    return vector_text(factor * np.frombuffer(decode(text), "<f4"))


class Relay:
    """Passes bytes to a server on loopback, and keeps them. It cuts the line in place of the next `lose` replies."""

    def __init__(self, url):
        self.streams, self.lose = [], 0
        self._target = ("127.0.0.1", httpx2.URL(url).port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                caller, server = self._listener.accept()[0], socket.create_connection(self._target)
                for ends in ((caller, server, False), (server, caller, True)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, is_reply):
        self.streams.append(stream := bytearray())
        with source, suppress(OSError):
            while chunk := source.recv(65536):
                if is_reply and self.lose:
                    self.lose -= 1
                    break
                stream += chunk
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_RDWR)


@contextmanager
def command(log, *words):
    """`faceveil WORDS` as a process, which is killed at the end if it still runs. Its output is added to `log`."""
    process = _PROCESSES.Process(target=_run, args=(list(map(str, words)), dict(os.environ), log))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


@contextmanager
def server_process(log, *options):
    """Yields the process and its port."""
    port = free_port()
    with command(log, "serve", "--port", port, *options) as process:
        wait_for(lambda: listens(port) or not process.is_alive())
        assert process.is_alive(), log.read_text()
        yield process, port


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _run(words, environment, log):
    from faceveil.cli.app import run

    os.environ.clear()
    os.environ.update(environment)
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.exit(run(words))
