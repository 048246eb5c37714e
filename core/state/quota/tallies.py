"""When something happened lately, and what a rate still allows."""

from bisect import bisect_left, bisect_right

from apportion.spec.model.cluster import Tally
from apportion.spec.model.policy import Rate
from apportion.spec.rules import rates


def recent(tally: Tally, rate: Rate, now: int) -> Tally:
    return tally[bisect_left(tally, True, key=lambda at: rates.is_recent(at, now, rate.per)) :]


def allowance(tally: Tally, rate: Rate, now: int) -> int:
    return rates.allowance(len(recent(tally, rate, now)), rate.count)


def next_slot(tally: Tally, rate: Rate, now: int, wanted: int = 1) -> int:
    """When the rate has room for `wanted` more, which is at most its count."""
    displaced = len(tally) + wanted - 1 - rate.count
    return now if displaced < 0 else rates.next_slot(now, tally[displaced], rate.per)


def slot_among(tally: Tally, rate: Rate, earliest: int) -> int:
    """`earliest` if it has room, and else a later time to try. Far later bookings do not count."""
    near = bisect_left(tally, True, key=lambda at: not rates.is_recent(earliest, at, rate.per))
    first = near - rate.count
    if first < 0 or (slot := rates.next_slot(earliest, tally[first], rate.per)) == earliest:
        return earliest
    # A backlog fills window after window, and is passed in one step.
    starts = tally[first :: rate.count]
    full = bisect_right(range(len(starts)), starts[0], key=lambda n: starts[n] - n * rate.per)
    return max(slot, starts[full - 1])


def marked(tally: Tally, rate: Rate, now: int, at: int) -> Tally:
    """With one more, kept in order, and without those that no longer count."""
    kept = recent(tally, rate, now)
    place = bisect_right(kept, at)
    return (*kept[:place], at, *kept[place:])
