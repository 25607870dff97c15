"""uvicorn's fast HTTP parser, with the limit on a request's head that it lacks."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from faceveil.vault.wire import MAX_HEAD_BYTES


class BoundedProtocol(HttpToolsProtocol):
    _outside_body = 0  # bytes since the last complete head or piece of a body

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

    def on_headers_complete(self) -> None:
        self._outside_body = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._outside_body = 0
        super().on_body(body)
