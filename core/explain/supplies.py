"""Room as amounts that come free at known times, which a queue takes in turn."""

from bisect import bisect_right, insort
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from apportion.spec.model.cluster import FOREVER


class Supply:
    """One resource of one limit, or of some nodes together."""

    def __init__(self, now: int, size: int, held: Iterable[tuple[int, int]]) -> None:
        """Each of `held` is (until, amount). They may add up to more than the `size`."""
        self._parts: list[tuple[int, int]] = []
        self.total = 0  # Of what will ever be free.
        ends = sorted(held)
        excess = sum(amount for _, amount in ends) - size
        self.give(now, -excess)
        for until, amount in ends:
            self.give(until, amount - max(0, excess))
            excess -= amount

    @property
    def first(self) -> int:
        return self._parts[0][0] if self._parts else FOREVER

    def give(self, time: int, amount: int) -> None:
        if amount > 0 and time < FOREVER:
            insort(self._parts, (time, amount))
            self.total += amount

    def take(self, by: int, most: int) -> "Part":
        """The last part to be free by then, which leaves earlier ones to others; or the first."""
        time, amount = self._parts.pop(max(0, bisect_right(self._parts, (by, FOREVER)) - 1))
        self.total -= amount
        self.give(time, amount - most)
        return Part(self, time, min(amount, most))


class Part(NamedTuple):
    supply: Supply
    time: int
    amount: int


class Need(NamedTuple):
    """An amount from any of these supplies."""

    supplies: Sequence[Supply]
    amount: int
    opens: Callable[[Supply, int], int] | None = None  # When one can next be used, from a time.

    @property
    def can_be_met(self) -> bool:
        return sum(supply.total for supply in self.supplies) >= self.amount

    def usable(self, supply: Supply, time: int) -> int:
        return self.opens(supply, time) if self.opens else time


def take(needs: Sequence[Need], start: int) -> tuple[int, list[Part]]:
    """The first time from `start` at which all are met, or FOREVER, and the parts taken."""
    taken: list[tuple[Need, Part]] = []
    for need in needs:
        if not need.can_be_met:
            return FOREVER, [part for _, part in taken]
        lacking = need.amount
        while lacking > 0:
            supply = need.supplies[0]
            if len(need.supplies) > 1:
                supply = min(need.supplies, key=lambda s: need.usable(s, max(start, s.first)))
            taken.append((need, part := supply.take(start, lacking)))
            start, lacking = need.usable(supply, max(start, part.time)), lacking - part.amount
    # Waiting for its last part can take it into a window that closes its first.
    while (later := max((n.usable(p.supply, start) for n, p in taken), default=start)) > start:
        start = later
    return start, [part for _, part in taken]
