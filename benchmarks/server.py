"""The server under load, beside a bare FastAPI endpoint that compares unprotected vectors from the same database.

A verification is two requests: the ticket, then the probe. Under load, probes are protected beforehand, since that is
work for the clients' machines. The baseline's table holds only the people who are probed, which favours it.
To measure PostgreSQL, put the URLs of two empty databases in FACEVEIL_BENCHMARK_VAULTS.
"""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path

import httpx2
import numpy as np
import psutil
from sqlalchemy import create_engine

import faceveil as fv
from benchmarks import bare_server, load
from benchmarks.harness import FACEVEIL, Cost, Result, Size, measure, measure_command
from faceveil.api.template import Template
from faceveil.api.wire import encode
from faceveil.keys.expansion import byte_rows
from faceveil.keys.site_key import KeyWrapper
from faceveil.server import tokens
from faceveil.vault.scan import records_by_id

DIMENSION = 512
FEW = 1000
RATE = 500
CONNECTIONS = 64
# Enrolled people, verifications in each turn, and turns. Servers take turns, so that a disturbance hits them alike.
SIZES = {"small": (3000, 100, 1), "usual": (1_000_000, 1000, 4), "large": (10_000_000, 1000, 20)}

_STEP = 50_000
_CLIENT_SCRIPT = """
import sys, httpx2, numpy
body = {"subject": sys.argv[2], "vector": numpy.load("probe.npy").tolist()}
sys.exit(not httpx2.post(sys.argv[1], json=body, trust_env=False).json()["matched"])
"""


@dataclass
class Target:
    port: int
    process: psutil.Process
    visits: Iterator[load.Visit]
    alone: list[float] = field(default_factory=list)
    steady: list[float] = field(default_factory=list)
    flat_out: list[float] = field(default_factory=list)  # seconds for each verification
    cpu: list[float] = field(default_factory=list)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def take_turn(self, count: int) -> None:
        load.generate(self.port, self.visits, CONNECTIONS, CONNECTIONS)
        self.alone += load.generate(self.port, self.visits, count // 4, 1).latencies
        self.steady += load.generate(self.port, self.visits, count, CONNECTIONS, RATE).latencies
        before = sum(self.process.cpu_times()[:2])
        self.flat_out.append(load.generate(self.port, self.visits, count, CONNECTIONS).seconds / count)
        self.cpu.append((sum(self.process.cpu_times()[:2]) - before) / count)

    def cost(self, seconds: float) -> Cost:
        return Cost(float(seconds), self.process.memory_info().rss / 1e6)

    def __str__(self) -> str:
        median, p99 = 1000 * np.percentile(self.steady, [50, 99])
        return (
            f"{1 / np.mean(self.flat_out):,.0f} a second at most, for {1000 * np.mean(self.cpu):.2f} ms of CPU each; "
            f"at {RATE} a second, median {median:.1f} ms and p99 {p99:.1f} ms"
        )


class Vault:
    """A site with `people` enrolled, of whom `probed`, spread over the whole vault, can be verified."""

    def __init__(self, folder: Path, location: str | None, profile: fv.Profile, people: int, probed: int) -> None:
        self.site, self.faces = fv.Site(folder, key=folder.with_suffix(".key"), vault=location), {}
        self.site.create(profile)
        draw, every = np.random.default_rng(0), max(people // probed, 1)
        with self.site.client() as client:
            for start in range(0, people, _STEP):
                vectors = draw.random((min(_STEP, people - start), DIMENSION), np.float32) - 0.5
                client.enroll_many(fv.Embeddings(vectors, range(start, start + len(vectors))))
                self.faces |= {str(start + row): vectors[row].copy() for row in range(0, len(vectors), every)}
        with closing(self.site.store()) as store:
            self.token = tokens.create(store, "enrol")
            self.engine_url = store._database.engine.url.render_as_string(hide_password=False)
            pages = records_by_id(store, [int(subject) + 1 for subject in self.faces])
            stored = [(one.subject, Template.unpack(one.payload)) for page in pages for one in page.records]
        stored = [stored[place] for place in draw.permutation(len(stored))]
        wrapper = KeyWrapper(self.site.site_key())
        keys = byte_rows([wrapper.unwrap(template.wrapped_key, subject) for subject, template in stored])
        probes = profile.protect([self.faces[subject] for subject, _ in stored], keys)
        self.visits = [
            [
                load.request("/v1/ticket", {"subject": subject}, self.token),
                load.request("/v1/verify", _probe(subject, template.key_id, probe), self.token),
            ]
            for (subject, template), probe in zip(stored, probes, strict=True)
        ]

    @contextmanager
    def served(self) -> Iterator[Target]:
        options = ["--vault", self.site.vault, "--storage-key", self.site.storage_key_file, "--port"]
        with _running([*FACEVEIL, "serve", *options], self.visits) as target:
            yield target

    @contextmanager
    def served_bare(self) -> Iterator[Target]:
        engine = create_engine(self.engine_url)
        with engine.begin() as connection:
            bare_server.vectors.create(connection)
            rows = [{"subject": subject, "vector": face.tobytes()} for subject, face in self.faces.items()]
            connection.execute(bare_server.vectors.insert(), rows)
        engine.dispose()
        visits = [[load.request("/verify", _face(*pair))] for pair in list(self.faces.items())[:FEW]]
        with _running([sys.executable, bare_server.__file__, self.engine_url], visits) as target:
            yield target


def run(size: Size, folder: Path) -> Iterator[Result]:
    people, count, turns = SIZES[size]
    profile = fv.fit(fv.synthetic_people(400, dimension=DIMENSION))
    locations = os.environ.get("FACEVEIL_BENCHMARK_VAULTS", "").split() or [None, None]
    with ExitStack() as stack:
        few = Vault(folder / "few", locations[0], profile, FEW, FEW)
        many = Vault(folder / "many", locations[1], profile, people, 10_000)
        small, ours, bare = map(stack.enter_context, (few.served(), many.served(), many.served_bare()))
        for _ in range(turns):
            for target in (small, ours, bare):
                target.take_turn(count)

        gallery, peer = f"{people:,} enrolled, {DIMENSION}-d", "bare FastAPI, unprotected"
        costs = [target.cost(1000 * np.mean(target.flat_out)) for target in (ours, bare)]
        crowd = f"1,000 verifications from {CONNECTIONS} connections; {gallery}"
        yield Result("serve", "HTTP", crowd, costs[0], peer, costs[1], f"Ours: {ours}. Bare: {bare}.")
        medians = [np.median(target.alone) for target in (ours, small, bare)]
        note = f"{medians[0] / medians[1]:.2f} times the {1000 * medians[1]:.2f} ms with {FEW:,} enrolled ({small})."
        alone = f"one verification on an idle server; {gallery}"
        yield Result("serve", "HTTP", alone, ours.cost(medians[0]), peer, bare.cost(medians[2]), note)
        yield from _through_clients(many, ours, bare, count, peer, folder)


def _through_clients(vault: Vault, ours: Target, bare: Target, count: int, peer: str, folder: Path) -> Iterator[Result]:
    site = fv.Site(vault.site.folder, vault=ours.url, token=vault.token)
    subject, face = next(iter(vault.faces.items()))
    names = [f"new {number}" for number in range(10 * count)]
    newcomers = fv.Embeddings(np.random.default_rng(1).normal(size=(len(names), DIMENSION)).astype("f4"), names)
    with site.client() as client, httpx2.Client(base_url=bare.url, trust_env=False, timeout=60) as http:
        mine = measure(lambda: client.verify(subject, face), repeats=count // 5)
        theirs = measure(lambda: http.post("/verify", json=_face(subject, face)).raise_for_status(), repeats=count // 5)
        yield Result("verify over HTTP", "API", "one vector, its protection included", mine, peer, theirs)

        batch = zip(names[:FEW], newcomers.vectors, strict=False)
        mine = measure(lambda: client.enroll_many(newcomers))
        theirs = measure(
            lambda: http.post("/enroll", json=[_face(*pair) for pair in batch]).raise_for_status(),
            scale=len(names) / FEW,
        )
        yield Result("enroll_many over HTTP", "API", f"{len(names):,} people, {DIMENSION}-d", mine, peer, theirs)

    np.save(folder / "probe.npy", face)
    options = ["--site", site.folder, "--vault", ours.url, "--token", vault.token]
    repeats = 1 + 2 * (count >= FEW)
    mine = measure_command(*FACEVEIL, "verify", subject, "probe.npy", *options, folder=folder, repeats=repeats)
    script = [sys.executable, "-c", _CLIENT_SCRIPT, f"{bare.url}/verify", subject]
    theirs = measure_command(*script, folder=folder, repeats=repeats)
    yield Result("verify over HTTP", "CLI", "one vector file", mine, f"a script that posts to {peer}", theirs)


def _probe(subject: str, key_id: bytes, probe: np.ndarray) -> dict:
    return {"subject": subject, "key_id": encode(key_id), "probe": encode(probe.astype("<f4").tobytes())}


def _face(subject: str, vector: np.ndarray) -> dict:
    return {"subject": subject, "vector": vector.tolist()}


@contextmanager
def _running(words: list, visits: list[load.Visit]) -> Iterator[Target]:
    """A server whose command ends in its port."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with subprocess.Popen([*map(str, words), str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            watched = psutil.Process(process.pid)
            while not any(line.status == psutil.CONN_LISTEN for line in watched.net_connections()):
                if process.poll() is not None:
                    raise RuntimeError("The server did not start.")
                time.sleep(0.05)
            yield Target(port, watched, cycle(visits))
        finally:
            process.terminate()
