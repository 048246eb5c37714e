"""The time limit, spent as counted work so that the same input gives the same plan."""

import time


class Effort:
    """Work is counted in estimated seconds. The clock is only a backstop for slow machines."""

    def __init__(self, seconds: float, parent: "Effort | None" = None) -> None:
        self._work, self._parent = seconds, parent
        self._deadline: float = parent._deadline if parent else time.monotonic() + seconds

    def part(self, fraction: float, at_most: float = float("inf")) -> "Effort":
        return Effort(min(self.work_left * fraction, at_most), self)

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
