"""Brings the leader's answers to the event loop, which is woken once for each batch of them."""

import asyncio
from collections import deque
from concurrent.futures import Future
from typing import Any, TypeVar

_Answer = TypeVar("_Answer")


class ResultBridge:
    """`asyncio.wrap_future` would wake it for each, and the leader would wait each time."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._ready: deque[asyncio.Future[None]] = deque()
        self._is_called = False

    async def result(self, answer: Future[_Answer], seconds: float) -> _Answer:
        """Raises TimeoutError. What has not begun by then never will."""
        over = self._loop.create_future()

        def note(_: Future[Any]) -> None:
            self._ready.append(over)
            if not self._is_called and not self._loop.is_closed():
                self._is_called = True
                self._loop.call_soon_threadsafe(self._hand_over)

        answer.add_done_callback(note)
        timer = self._loop.call_later(seconds, _end, over)
        try:
            await over
            return answer.result(0)
        finally:
            timer.cancel()
            answer.cancel()

    def _hand_over(self) -> None:
        self._is_called = False
        while self._ready:
            _end(self._ready.popleft())


def _end(wait: asyncio.Future[None]) -> None:
    if not wait.done():
        wait.set_result(None)
