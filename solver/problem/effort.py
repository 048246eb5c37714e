"""The time limit, spent as counted work so that the same input gives the same plan."""

import time

AMPLE = 0.3
"""The least work for which proofs are tried. CP-SAT takes this long to load."""


class Effort:
    """Work is counted in estimated seconds. The clock is only a backstop for slow machines."""

    def __init__(self, work: float, seconds: float, parent: "Effort | None" = None) -> None:
        self._work, self._parent = work, parent
        self._deadline = time.monotonic() + seconds

    def part(self, fraction: float, at_most: float = float("inf"), reserve: float = 0) -> "Effort":
        """A share of what is left beyond a reserve. Of the clock it gets more, to spare."""
        work, seconds = max(0.0, self.work_left - reserve), max(0.0, self.seconds_left - reserve)
        return Effort(min(work * fraction, at_most), seconds * (1 + fraction) / 2, self)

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
