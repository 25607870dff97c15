"""A real PostgreSQL of the tests' own, on a free loopback port."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path

import pytest

PATIENCE_SECONDS = 120
UNPRIVILEGED = 65534  # PostgreSQL refuses to run as root


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition):
    """The first true value of `condition`."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def programs():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    if not (found := debian[-1] if debian else shutil.which("initdb")):
        pytest.skip("needs PostgreSQL's initdb: apt-get install postgresql, or conda-forge's postgresql on PATH")
    return Path(found).resolve().parent


class Postgres:
    def __init__(self, folder, prefix=()):
        """`prefix` goes before each command."""
        self.psycopg = pytest.importorskip("psycopg", reason="needs the postgres extra")
        self.folder, self.programs, self.prefix = Path(folder), programs(), list(prefix)
        self.port, self.password = free_port(), secrets.token_hex(8)
        self.url = f"postgresql://tester:{self.password}@127.0.0.1:{self.port}/postgres"
        if os.geteuid() == 0:
            self.prefix += ["setpriv", f"--reuid={UNPRIVILEGED}", f"--regid={UNPRIVILEGED}", "--clear-groups"]
        with tempfile.NamedTemporaryFile("w") as password:
            password.write(self.password)
            password.flush()
            Path(password.name).chmod(0o644)
            options = ["--no-sync", "--no-locale", "-E", "UTF8", "-U", "tester", "-A", "md5", "--wal-segsize=1"]
            command = self._command("initdb", *options, "--pwfile", password.name)
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd="/")
        self.start()

    def start(self):
        # Killing a process loses nothing that it wrote, so fsync would only slow the tests.
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off", "shared_buffers=16MB"]
        command = self._command("postgres", "-p", str(self.port), *(f"--{setting}" for setting in settings))
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd="/")
        wait_for(self._answers)

    def stop(self):
        """As in a crash: no checkpoint, and every connection cut."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def new_location(self):
        """An empty schema, which is far quicker to make than a database."""
        schema = f"test_{secrets.token_hex(6)}"
        with self.psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return f"{self.url}?options=-csearch_path%3D{schema}"

    def new_database(self, *settings):
        name = f"test_{secrets.token_hex(6)}"
        with self.psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
            for setting in settings:
                connection.execute(f"ALTER DATABASE {name} SET {setting}")
        return f"{self.url.removesuffix('postgres')}{name}"

    def _command(self, program, *words):
        return [*self.prefix, self.programs / program, "-D", self.folder / "data", *words]

    def _answers(self):
        assert self.process.poll() is None, "PostgreSQL stopped"
        try:
            self.psycopg.connect(self.url).close()
        except self.psycopg.OperationalError:
            return False
        return True


@cache
def shared_postgres(config):
    """One for all the tests of this process."""
    # Not under pytest's own folder, which other users cannot enter.
    folder = tempfile.TemporaryDirectory(prefix="faceveil-postgres-")
    config.add_cleanup(folder.cleanup)
    if os.geteuid() == 0:
        os.chown(folder.name, UNPRIVILEGED, UNPRIVILEGED)
    server = Postgres(folder.name)
    config.add_cleanup(server.stop)
    return server
