"""Wakes the requests that are held open, when there is news of their job or node."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress


class LongPoll:
    def __init__(self, seconds: float) -> None:
        self.notified, self._loop = asyncio.Event(), asyncio.get_running_loop()
        self.deadline = self._loop.time() + seconds

    async def again(self) -> bool:
        """Waits for news or the deadline. False only if the deadline had passed already."""
        if self._loop.time() >= self.deadline:
            return False
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self.deadline):
                await self.notified.wait()
        self.notified.clear()
        return True


class LongPolls:
    """For the event loop's thread only."""

    def __init__(self) -> None:
        self._waits: dict[str, set[LongPoll]] = defaultdict(set)
        self._ended = False

    @contextmanager
    def listening(self, topic: str, seconds: float) -> Iterator[LongPoll]:
        """Begin before the first look, so that no news is missed."""
        self._waits[topic].add(wait := LongPoll(0 if self._ended else seconds))
        try:
            yield wait
        finally:
            self._waits[topic].discard(wait)
            if not self._waits[topic]:
                del self._waits[topic]

    def notify(self, topics: Iterable[str]) -> None:
        for topic in topics:
            for wait in self._waits.get(topic, ()):
                wait.notified.set()

    def end_all(self) -> None:
        """Those still to come too: a request may be on its way as the server stops."""
        self._ended = True
        for waits in self._waits.values():
            for wait in waits:
                wait.deadline = 0
                wait.notified.set()
