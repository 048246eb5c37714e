"""The time limit, spent as counted work so that the same input gives the same plan."""

import time


class Effort:
    """Work is counted in estimated seconds. The clock is only a backstop for slow machines."""

    def __init__(self, work: float, seconds: float, parent: "Effort | None" = None) -> None:
        self._work, self._parent = work, parent
        self._deadline = time.monotonic() + seconds

    def part(self, fraction: float, at_most: float = float("inf")) -> "Effort":
        """A share of the work left. It gets more than its share of the clock, to spare."""
        seconds = self.seconds_left * (1 + fraction) / 2
        return Effort(min(self.work_left * fraction, at_most), seconds, self)

    def spend(self, work: float) -> None:
        self._work -= work
        if self._parent:
            self._parent.spend(work)

    @property
    def work_left(self) -> float:
        return max(0.0, self._work)

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    @property
    def spent(self) -> bool:
        return self._work <= 0 or not self.seconds_left
