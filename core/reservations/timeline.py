"""One account's booked amount over time, kept as a step function."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate


class Timeline:
    def __init__(self, now: int, bookings: Iterable[tuple[int, int]] = ()) -> None:
        """Each of `bookings` is (until, amount), and began by `now`. No time before it is kept."""
        steps: dict[int, int] = defaultdict(int, {now: 0})
        for until, amount in bookings:
            steps[now] += amount
            steps[max(until, now)] -= amount
        self._times = sorted(steps)
        self._levels = list(accumulate(steps[time] for time in self._times))

    def book(self, begin: int, until: int, amount: int) -> None:
        """A negative amount takes a booking back."""
        first = self._split(begin)
        for step in range(first, self._split(until)):
            self._levels[step] += amount

    def level(self, instant: int) -> int:
        return self._levels[self._step(instant)]

    def peak(self, begin: int, until: int) -> int:
        first = self._step(begin)
        return max(self._levels[first : max(first + 1, bisect_left(self._times, until))])

    def first_gap(self, begin: int, length: int, most: int, *, never: int) -> int:
        """The first time from `begin` at which the level stays at most `most` for `length`."""
        for step in range(self._step(begin), len(self._times)):
            if self._times[step] >= begin + length:
                break
            if self._levels[step] > most:
                if step + 1 == len(self._times):
                    return never
                begin = self._times[step + 1]
        return min(begin, never)

    def _step(self, instant: int) -> int:
        return max(0, bisect_right(self._times, instant) - 1)

    def _split(self, instant: int) -> int:
        step = self._step(instant)
        if self._times[step] < instant:
            step += 1
            self._times.insert(step, instant)
            self._levels.insert(step, self._levels[step - 1])
        return step
