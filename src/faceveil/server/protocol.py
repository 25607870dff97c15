"""uvicorn's fast HTTP parser, with the limits that it lacks: on a request's head, and on how long a caller may take.

uvicorn 0.58 has no public setting for them. Its only time-out starts after a reply and ends at the next byte, so it
never closes a silent or dripping connection. Only its h11 parser can limit the head, and with it a verification costs
the server a fifth more processor time (3.15 ms against 2.62 ms with this class, and 2.65 ms with its parent).
"""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from faceveil.api.wire import MAX_HEAD_BYTES

PATIENCE_SECONDS = 10.0  # for each of: a TLS handshake, the first byte, a head, and a pause in a body
_SLOWEST_BODY_BYTES_PER_SECOND = 4096
_CHECKS_PER_PATIENCE = 5

try:
    from uvloop import Loop as _FastestLoop
except ImportError:  # Windows and PyPy
    from asyncio import SelectorEventLoop as _FastestLoop  # type: ignore[assignment]


class BoundedProtocol(HttpToolsProtocol):
    _outside_body = 0  # bytes since the last complete head or piece of a body

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._seconds_left = PATIENCE_SECONDS
        self._count_down(0)

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_check.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # In slices, since the parser keeps whatever it is fed.
        for start in range(0, len(data), MAX_HEAD_BYTES):
            part = data[start : start + MAX_HEAD_BYTES]
            self._outside_body += len(part)
            super().data_received(part)
            if self._outside_body >= MAX_HEAD_BYTES and not self.transport.is_closing():
                self.send_400_response(f"The request's headers are over the limit of {MAX_HEAD_BYTES:,} bytes.")
            if self.transport.is_closing():
                return

    def on_message_begin(self) -> None:
        self._seconds_left = PATIENCE_SECONDS
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._outside_body, self._seconds_left = 0, PATIENCE_SECONDS
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._outside_body = 0
        if not self.cycle.response_complete:  # the rest of a refused request earns no time
            self._seconds_left = min(self._seconds_left + len(body) / _SLOWEST_BODY_BYTES_PER_SECOND, PATIENCE_SECONDS)
        super().on_body(body)

    def on_message_complete(self) -> None:
        # uvicorn closes an idle connection before this, unless a stray byte has stopped its timer or a reply is unread.
        self._seconds_left = self.timeout_keep_alive + PATIENCE_SECONDS
        super().on_message_complete()

    def _count_down(self, seconds: float) -> None:
        """By checks and not by the clock, so a request sets no timer, and a stalled server blames no caller."""
        if self._waits_for_caller():
            self._seconds_left -= seconds
        if self._seconds_left < 0:
            self.transport.abort()  # close() would wait for the caller to read
        step = PATIENCE_SECONDS / _CHECKS_PER_PATIENCE
        self._next_check = self.loop.call_later(step, self._count_down, step)

    def _waits_for_caller(self) -> bool:
        request = self.cycle
        if request is None or request.response_complete or self.flow.write_paused:
            return True
        held_back = self.flow.read_paused or request.waiting_for_100_continue or self.pipeline
        return request.more_body and not held_back


class BoundedLoop(_FastestLoop):
    """A TLS handshake ends before the HTTP protocol gets the connection, so only the loop can limit it."""

    async def create_server(self, *arguments: Any, **options: Any) -> Any:
        if options.get("ssl"):  # uvicorn has no setting for these
            options["ssl_handshake_timeout"] = options["ssl_shutdown_timeout"] = PATIENCE_SECONDS
        return await super().create_server(*arguments, **options)
