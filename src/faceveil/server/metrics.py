"""Prometheus metrics: counts and times by operation, never by subject or token."""

import os
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        requests = Counter("faceveil_requests", "Requests.", ["operation", "outcome"], registry=self._registry)
        seconds = Histogram(
            "faceveil_request_seconds", "Time to answer.", ["operation"], registry=self._registry, buckets=_BUCKETS
        )
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:  # workers add up their figures through files in that folder
            self._registry = CollectorRegistry()
            MultiProcessCollector(self._registry)

    def count(self, operation: str, outcome: str, seconds: float) -> None:
        self._requests(operation, outcome).inc()
        self._seconds(operation).observe(seconds)

    def text(self) -> bytes:
        return generate_latest(self._registry)
