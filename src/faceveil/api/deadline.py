"""Connections on which all the waits of a call share one deadline. httpcore's own time-outs start anew at each byte."""

import socket
import ssl
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import httpcore2

_WRITE_BYTES = 16 * 1024  # httpcore gives each part of a larger write the whole time-out
_deadline: ContextVar[float] = ContextVar("deadline")


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """Sets the deadline, by time.monotonic(), for this thread's use of a DeadlineBackend."""
    earlier = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(earlier)


def _seconds_left(late: type[Exception], at_most: float | None) -> float:
    if (left := _deadline.get() - time.monotonic()) <= 0:
        raise late
    return min(left, at_most or left)


class DeadlineBackend(httpcore2.NetworkBackend):
    def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Any = None,
    ) -> httpcore2.NetworkStream:
        seconds = _seconds_left(httpcore2.ConnectTimeout, timeout)
        connected: Future[httpcore2.NetworkStream] = Future()

        def connect() -> None:
            try:
                # Half, so that a name's second address gets its turn when the first is silent.
                connected.set_result(httpcore2.SyncBackend().connect_tcp(host, port, seconds / 2))
            except Exception as error:
                connected.set_exception(error)

        # On a thread, since the look-up of a name takes no time-out.
        threading.Thread(target=connect, daemon=True).start()
        try:
            return _Stream(connected.result(seconds))
        except TimeoutError:
            connected.add_done_callback(_close_unwanted)
            raise httpcore2.ConnectTimeout from None


def _close_unwanted(connected: Future[httpcore2.NetworkStream]) -> None:
    if connected.exception() is None:
        connected.result().close()


class _Stream(httpcore2.NetworkStream):
    def __init__(self, stream: httpcore2.NetworkStream) -> None:
        self._stream = stream

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._stream.read(max_bytes, _seconds_left(httpcore2.ReadTimeout, timeout))

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), _WRITE_BYTES):
            self._stream.write(buffer[start : start + _WRITE_BYTES], _seconds_left(httpcore2.WriteTimeout, timeout))

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore2.NetworkStream:
        try:
            seconds = _seconds_left(httpcore2.ConnectTimeout, timeout)
            if self.get_extra_info("ssl_object") is None:
                return _Stream(self._stream.start_tls(ssl_context, server_hostname, seconds))
            with _cut_at_deadline(self, httpcore2.ConnectTimeout):
                return _NestedTlsStream(self._stream.start_tls(ssl_context, server_hostname, seconds))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._stream.close()

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)


class _NestedTlsStream(_Stream):
    """Through an https:// proxy, one read waits on the socket again and again until it has a whole TLS record."""

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        with _cut_at_deadline(self, httpcore2.ReadTimeout):
            return super().read(max_bytes, timeout)


@contextmanager
def _cut_at_deadline(stream: httpcore2.NetworkStream, late: type[Exception]) -> Iterator[None]:
    def cut() -> None:
        with suppress(OSError):
            socket.socket.shutdown(stream.get_extra_info("socket"), socket.SHUT_RDWR)  # below its TLS

    timer = threading.Timer(_seconds_left(late, None), cut)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        _seconds_left(late, None)  # so that a cut reads as a time-out
