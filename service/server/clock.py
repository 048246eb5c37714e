"""The time of day, from a clock that cannot jump."""

import time


def elapsed() -> float:
    """It counts the time for which the machine sleeps, where it can, as the watchdogs' does."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Clock:
    def __init__(self) -> None:
        self._offset = time.time() - elapsed()

    def __call__(self) -> float:
        return elapsed() + self._offset

    def catch_up(self, latest: int) -> None:
        """Only as a leader begins, since every lease then counts afresh. It never goes back."""
        self._offset = max(self._offset, max(time.time(), latest) - elapsed())
