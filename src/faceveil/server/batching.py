"""Answering concurrent requests together. A lone request waits for nothing; a crowd shares one transaction."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

Question = TypeVar("Question")
Answer = TypeVar("Answer")

_MAX_BATCH = 256


class Batcher(Generic[Question, Answer]):
    """`answer` gets all that arrived while it was last busy. It runs on one thread, and returns an answer for each."""

    def __init__(self, answer: Callable[[Sequence[Question]], Sequence[Answer]]) -> None:
        self._answer = answer
        self._thread = ThreadPoolExecutor(1)
        self._waiting: list[tuple[Question, asyncio.Future[Answer]]] = []
        self._draining: asyncio.Task[None] | None = None

    def ask(self, question: Question) -> asyncio.Future[Answer]:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Answer] = loop.create_future()
        self._waiting.append((question, future))
        self._draining = self._draining or loop.create_task(self._drain())
        return future

    def close(self) -> None:
        self._thread.shutdown()

    async def _drain(self) -> None:
        loop = asyncio.get_running_loop()
        while batch := self._waiting[:_MAX_BATCH]:
            del self._waiting[:_MAX_BATCH]
            work = loop.run_in_executor(self._thread, self._answer, [question for question, _ in batch])
            try:
                answers = await work
            except Exception as error:
                for _, future in batch:
                    if not future.cancelled():
                        future.set_exception(error)
            else:
                for (_, future), answer in zip(batch, answers, strict=True):
                    if not future.cancelled():
                        future.set_result(answer)
        self._draining = None
