"""Ledger stores that last as long as their process."""

import threading
from collections.abc import Sequence

from apportion.spec.model.events import Event


class MemoryStore:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._epoch = 0
        self._events: list[Event] = []

    def take_over(self) -> int:
        with self._lock:
            self._epoch += 1
            return self._epoch

    def append(self, epoch: int, length: int, events: Sequence[Event]) -> bool:
        with self._lock:
            allowed = (epoch, length) == (self._epoch, len(self._events))
            if allowed:
                self._events += events
            return allowed

    def read(self, start: int = 0) -> Sequence[Event]:
        with self._lock:
            return self._events[start:]


class NullStore:
    """A ledger for one leader that never restarts, and so never reads."""

    def take_over(self) -> int:
        return 1

    def append(self, epoch: int, length: int, events: Sequence[Event]) -> bool:
        return True

    def read(self, start: int = 0) -> Sequence[Event]:
        return ()
