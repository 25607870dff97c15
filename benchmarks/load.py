"""A load generator light enough to share two cores with the server: ready-made requests over open connections."""

import asyncio
import gc
import json
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

Visit = list[bytes]  # the requests of one verification, in order


class Load(NamedTuple):
    seconds: float
    latencies: list[float]  # of whole visits


def request(path: str, body: dict, token: str = "") -> bytes:
    content = json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
    return f"{head}Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n".encode() + content


def generate(port: int, visits: Iterator[Visit], count: int, connections: int, rate: float | None = None) -> Load:
    """`count` visits, each of which must end in a match.

    With a `rate`, visits arrive at random whatever the server does, and time spent queueing counts as latency.
    Without, each connection starts its next visit as soon as one ends.
    """
    import uvloop

    gc.disable()  # a pause here would count against the server
    try:
        return uvloop.run(_generate(port, visits, count, connections, rate))
    finally:
        gc.enable()


async def _generate(port: int, visits: Iterator[Visit], count: int, connections: int, rate: float | None) -> Load:
    lines = [await asyncio.open_connection("127.0.0.1", port) for _ in range(connections)]
    gaps = np.random.default_rng(0).exponential(1 / rate, count) if rate else np.zeros(count)
    start, latencies = time.perf_counter(), []
    arrivals = iter((start + gaps.cumsum()).tolist())

    async def work(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        for arrival in arrivals:
            if rate:
                await asyncio.sleep(arrival - time.perf_counter())
            began = min(arrival, time.perf_counter()) if rate else time.perf_counter()
            for message in next(visits):
                writer.write(message)
                head = await reader.readuntil(b"\r\n\r\n")
                reply = await reader.readexactly(int(head.partition(b"content-length:")[2].partition(b"\r")[0]))
            if b'"matched":true' not in reply:
                raise RuntimeError(f"Expected a match, and got {reply!r}")
            latencies.append(time.perf_counter() - began)
        writer.close()

    await asyncio.gather(*(work(*line) for line in lines))
    return Load(time.perf_counter() - start, latencies)
