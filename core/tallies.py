"""When something happened lately, and what a rate still allows."""

from bisect import bisect_left

from apportion.spec import pacing
from apportion.spec.cluster import Tally
from apportion.spec.policy import Rate


def recent(tally: Tally, rate: Rate, now: int) -> Tally:
    return tally[bisect_left(tally, True, key=lambda at: pacing.is_recent(at, now, rate.per)) :]


def allowance(tally: Tally, rate: Rate, now: int) -> int:
    return pacing.allowance(len(recent(tally, rate, now)), rate.count)


def next_slot(tally: Tally, rate: Rate, now: int, wanted: int = 1) -> int:
    """When the rate has room for `wanted` more, which is at most its count."""
    displaced = len(tally) + wanted - 1 - rate.count
    return now if displaced < 0 else pacing.next_slot(now, tally[displaced], rate.per)


def marked(tally: Tally, rate: Rate, now: int, at: int) -> Tally:
    """With one more, kept in order. Only the latest `count` can ever matter."""
    kept = (*recent(tally, rate, now), max((at, *tally[-1:])))
    return kept[max(0, len(kept) - rate.count) :]
