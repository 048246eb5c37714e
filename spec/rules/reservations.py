"""The rules of time: bookings, terms, lanes, promises and reservations (rules 9 and 10).

Each is loop-free and about one booking or one lane. A booking is the half-open
span [begin, until). Times are seconds, and the kernel makes a pass at least every `tick`.
"""

from msgspec import Struct


class Pace(Struct, frozen=True):
    """What lies between the end of a task's runtime and its being gone."""

    tick: int
    grace: int


def booking_end(begin: int, runtime: int, pace: Pace) -> int:
    """A booking covers the runtime, the wait for the pass that ends it, and the grace."""
    return begin + runtime + pace.tick + pace.grace


def outlasts(until: int, instant: int) -> bool:
    return until > instant


def term_is_over(now: int, until: int, pace: Pace) -> bool:
    """Whether this pass must renew the booking or stop the task."""
    return now + pace.tick + pace.grace >= until


def stopped_end(now: int, until: int, pace: Pace) -> int:
    return min(until, now + pace.grace)


def renewed_end(now: int, runtime: int, blocked_at: int, pace: Pace) -> int:
    """A term is cut short where a promise needs the room."""
    return min(booking_end(now, runtime, pace), blocked_at)


def may_starve(yields: bool, evictable: bool, term_over: bool) -> bool:
    return yields and evictable and term_over


def has_aged(now: int, since: int, aging: int) -> bool:
    return now >= since + aging


def lane_is_free(now: int, taken_until: int) -> bool:
    return now >= taken_until


def lane_taken_until(taken_until: int, due: int) -> int:
    """Nothing frees a lane before its promise is due, not even a cancellation."""
    return max(taken_until, due)


def extended_horizon(horizon: int, until: int) -> int:
    """The horizon is the first instant, from now on, by which every finite booking has ended."""
    return max(horizon, until)


def may_promise(now: int, due: int, horizon: int) -> bool:
    return now <= due <= horizon


def is_due(now: int, due: int) -> bool:
    return now >= due


def start_by(due: int, tick: int) -> int:
    return due + tick


def promise_end(due: int, runtime: int, pace: Pace) -> int:
    return booking_end(start_by(due, pace.tick), runtime, pace)


def lane_span(runtime: int, pace: Pace) -> int:
    """How far one promise of a lane can push the horizon: w."""
    return promise_end(0, runtime, pace)


def turn_span(span: int, owed_span: int) -> int:
    """The same for a lane's whole turn, in which guaranteed jobs are promised room first."""
    return owed_span + max(span, owed_span)


def wait_bound(
    largest_span: int, largest_grace: int, owed: int, other_turns: int, tick: int
) -> int:
    """B: what each job ahead in a lane can add to the wait of those behind it."""
    return largest_span + largest_grace + owed + other_turns + tick + tick


def latest_start(aged_at: int, lane_free_at: int, ahead: int, bound: int) -> int:
    return max(aged_at, lane_free_at) + (ahead + 1) * bound


class Rivalry(Struct, frozen=True):
    """A waiting job, beside another that holds a reservation or a promise."""

    priority: int
    holders_priority: int
    comparable: bool  # The two priorities are on one scale.
    guaranteed: bool  # Towards the holder.
    holder_is_guaranteed: bool  # Towards the job.


def may_pass(rivalry: Rivalry, has_place: bool, can_reclaim: bool) -> bool:
    """Whether the job may take the holder's room. It has a place if it fits anywhere else."""
    if has_place:
        return False
    if rivalry.holder_is_guaranteed:
        return rivalry.guaranteed and not can_reclaim
    is_higher = rivalry.comparable and rivalry.priority > rivalry.holders_priority
    return rivalry.guaranteed or is_higher


def reserved_level(used: int, reserved: int) -> int:
    """To later jobs, a job with a reservation is already running."""
    return used + reserved


def stalls_at(began: int, progressed: int, patience: int) -> int:
    """A drain gets as long again as it has had, so that in the end it outlasts any task."""
    return progressed + max(patience, progressed - began)


def turn_comes_at(since: int, queue_moved: int, aging: int) -> int:
    """A job is not starving while its tenant's older jobs start."""
    return max(since, queue_moved) + aging


class Claimant(Struct, frozen=True):
    guaranteed: bool
    priority: int
    since: int


def takes_turn_from(holder: Claimant, job: Claimant) -> bool:
    """A later job's claim does not count, or a stream of them would keep a gang from its turn."""
    if holder.guaranteed != job.guaranteed:
        return holder.guaranteed
    if holder.priority != job.priority:
        return holder.priority > job.priority
    return holder.since <= job.since
