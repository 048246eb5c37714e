"""The rules that slow things down: windows, cooldowns, retries, loans and fading use.

Each is loop-free and about one tenant or one job. Times are seconds.
"""


def is_recent(at: int, now: int, per: int) -> bool:
    """Whether something lies in the window (now - per, now], or is booked for later."""
    return at + per > now


def allowance(recent: int, count: int) -> int:
    return max(0, count - recent)


def next_slot(now: int, displaced: int, per: int) -> int:
    """A full window has room again once the oldest in it, `displaced`, is out."""
    return max(now, displaced + per)


def may_queue(waiting: int, arriving: int, most: int) -> bool:
    return waiting + arriving <= most


def cooldown_end(since: int, cooldown: int, aging: int) -> int:
    """A job that has waited for `aging` may be promised room, so no cooldown outlasts that."""
    return since + min(cooldown, aging)


def is_resting(now: int, until: int) -> bool:
    return now < until


def may_retry(repeatable: bool, evicted: bool, retried: int, retries: int) -> bool:
    """An eviction spends no retry."""
    return repeatable and (evicted or retried < retries)


def next_delay(previous: int, first: int, longest: int) -> int:
    return min(longest, max(first, previous + previous))


def retry_time(slot: int, delay: int, jitter: int) -> int:
    """Jitter only shortens a delay, so that the cap on it holds."""
    return slot + max(0, delay - jitter)


def loan_has_expired(now: int, since: int, borrow_for: int) -> bool:
    return now >= since + borrow_for


def frozen_ceiling(held: int, taken: int, guarantee: int) -> int:
    """A tenant that may borrow no more keeps what it holds, and the room left in its guarantee."""
    return held + max(0, guarantee - taken)


def blended(past: int, held: int, kept: int, whole: int) -> int:
    """`whole` times the new mean use, after a time over which the past fades to kept / whole."""
    return past * kept + held * (whole - kept)
