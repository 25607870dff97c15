"""An event loop that limits a TLS handshake, which ends before the HTTP protocol gets the connection."""

from typing import Any

from faceveil.server import protocol

try:
    from uvloop import Loop as _FastestLoop
except ImportError:  # Windows and PyPy
    from asyncio import SelectorEventLoop as _FastestLoop  # type: ignore[assignment]


class BoundedLoop(_FastestLoop):
    async def create_server(self, *arguments: Any, **options: Any) -> Any:
        if options.get("ssl"):  # uvicorn has no setting for these
            options["ssl_handshake_timeout"] = options["ssl_shutdown_timeout"] = protocol.PATIENCE_SECONDS
        return await super().create_server(*arguments, **options)
