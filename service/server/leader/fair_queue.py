"""A queue whose callers take turns, so that a flood delays only whoever sends it."""

import threading
from collections import deque
from typing import Generic, TypeVar

_Item = TypeVar("_Item")


class FairQueue(Generic[_Item]):
    def __init__(self) -> None:
        self._queues: dict[str, deque[_Item]] = {}  # The next to be served is first.
        self._filled = threading.Condition()

    def length(self, caller: str) -> int:
        return len(self._queues.get(caller, ()))

    def put(self, caller: str, item: _Item) -> None:
        with self._filled:
            self._queues.setdefault(caller, deque()).append(item)
            self._filled.notify()

    def wait(self, seconds: float) -> None:
        with self._filled:
            self._filled.wait_for(lambda: self._queues, seconds)

    def take(self) -> _Item | None:
        with self._filled:
            if (caller := next(iter(self._queues), None)) is None:
                return None
            items = self._queues.pop(caller)
            if len(items) > 1:
                self._queues[caller] = items
            return items.popleft()
