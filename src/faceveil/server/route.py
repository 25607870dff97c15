"""The path of every call that touches data: token, scope, size, form, key, and only then the work."""

import inspect
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from faceveil.api import messages
from faceveil.api.wire import API
from faceveil.errors import Error, InputError, StorageError, UnknownSubjectError
from faceveil.server import refusals
from faceveil.server.attempts import public_name
from faceveil.server.metrics import Metrics
from faceveil.server.operations import Operation
from faceveil.server.service import Call, Service


class GuardedRoute(APIRoute):
    """FastAPI describes the operation, but its own handler would parse a body of any size before seeing a token."""

    def __init__(self, operation: Operation, service: Service, metrics: Metrics) -> None:
        self._operation, self._service, self._metrics = operation, service, metrics
        self._model = operation.run.__annotations__.get("body")
        self._batched = inspect.iscoroutinefunction(operation.run)
        super().__init__(
            f"{API}/{operation.name}",
            operation.run,
            methods=["POST" if self._model else "GET"],
            operation_id=operation.name,
            description=f"{operation.run.__doc__} Scope: {operation.scope}.",
            responses=refusals.DESCRIBED,
        )

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self._answer

    async def _answer(self, request: Request) -> Response:
        start, call = time.perf_counter(), None
        try:
            call = await self._service.admit(_bearer(request), checked_later=self._batched)
            if self._batched:  # those check the token again, and keep the event log, by themselves
                reply = await self._operation.run(call, *self._arguments(await self._read(request, call)))
            else:
                reply = await self._run_logged(request, call)
            outcome = "ok" if not isinstance(reply, messages.VerifyReply) else "match" if reply.matched else "no match"
            response = Response(reply.model_dump_json(exclude_none=True), media_type="application/json")
        except Error as error:
            outcome = public_name(error)
            response = refusals.refuse(error, self._service.store, trusted=call is not None)
        self._metrics.count(self._operation.name, outcome, time.perf_counter() - start)
        return response

    async def _run_logged(self, request: Request, call: Call) -> BaseModel:
        arguments: list[Any] = []
        try:
            arguments = self._arguments(await self._read(request, call))
            return await self._service.run(self._operation.lane, self._operation.run, call, *arguments)
        except Error as error:
            if not isinstance(error, StorageError):
                subject = getattr(arguments[0], "subject", None) if arguments else None
                await self._service.run("write", self._log_refusal, call, subject, error)
            raise

    def _log_refusal(self, call: Call, subject: str | None, error: Error) -> None:
        record_id = None
        with suppress(UnknownSubjectError):
            record_id = None if subject is None else call.vault.record_id(subject)
        call.log(self._operation.name, public_name(error), record_id)

    async def _read(self, request: Request, call: Call) -> bytes:
        call.token.check_scope(self._operation.scope)
        limit, content = self._operation.max_bytes, bytearray()
        if int(request.headers.get("content-length", 0)) > limit:
            raise refusals.TooLargeError(limit)
        try:
            async for chunk in request.stream():
                content += chunk
                if len(content) > limit:
                    raise refusals.TooLargeError(limit)
        except ClientDisconnect:
            raise InputError("The request was cut off. Send it again.") from None
        return bytes(content)

    def _arguments(self, content: bytes) -> list[Any]:
        if self._model is None:
            return []
        body = messages.parse(self._model, content)
        if body.vault_key_id not in (None, own := self._service.store.sealer.key_id):
            raise refusals.ForeignKeyError(own, body.vault_key_id)
        return [body]


def _bearer(request: Request) -> str:
    scheme, _, text = request.headers.get("authorization", "").partition(" ")
    return text.strip() if scheme.lower() == "bearer" else ""
