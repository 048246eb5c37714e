"""A queue whose callers take turns, so that a flood delays only whoever sends it."""

import threading
from collections import deque
from typing import Generic, TypeVar

_Item = TypeVar("_Item")


class Lanes(Generic[_Item]):
    def __init__(self) -> None:
        self._lanes: dict[str, deque[_Item]] = {}  # The next to be served is first.
        self._filled = threading.Condition()

    def length(self, lane: str) -> int:
        return len(self._lanes.get(lane, ()))

    def put(self, lane: str, item: _Item) -> None:
        with self._filled:
            self._lanes.setdefault(lane, deque()).append(item)
            self._filled.notify()

    def wait(self, seconds: float) -> None:
        with self._filled:
            self._filled.wait_for(lambda: self._lanes, seconds)

    def take(self) -> _Item | None:
        with self._filled:
            if (lane := next(iter(self._lanes), None)) is None:
                return None
            items = self._lanes.pop(lane)
            if len(items) > 1:
                self._lanes[lane] = items
            return items.popleft()
