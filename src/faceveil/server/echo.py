"""Each reply repeats its request's id, so that a client can tell it from the reply to another."""

import re

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from faceveil.api.wire import CALL_ID_HEADER

_HEADER = CALL_ID_HEADER.lower().encode()
_HARMLESS_ID = re.compile(rb"[A-Za-z0-9_-]{1,64}")


class EchoCallId:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call_id = dict(scope.get("headers", ())).get(_HEADER, b"")
        if not _HARMLESS_ID.fullmatch(call_id):
            return await self._app(scope, receive, send)

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (_HEADER, call_id), (b"cache-control", b"no-store")]
            await send(message)

        return await self._app(scope, receive, send_with_id)
