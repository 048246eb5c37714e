"""When time alone will next change what a cycle decides, so that idle passes can be skipped."""

from collections.abc import Iterator

from apportion.core.reservations.turns import pace_of
from apportion.core.state.quota.history import NO_PAST
from apportion.core.state.quota.tallies import recent
from apportion.core.state.state import State


def next_wakeup(state: State) -> int | None:
    """For a state whose cycle did nothing. It holds until any fact changes.

    While nobody waits, terms ring no alarm: the next pass renews those that have run out.
    """
    return min((time for time in _alarms(state) if time > state.now), default=None)


def _alarms(state: State) -> Iterator[int]:
    for work in state.staying:
        if work.max_runtime is not None:
            yield work.started + work.max_runtime
    if not state.waiting:
        return
    yield from _closings(state)
    tick = state.policy.tick
    for work in state.staying:
        yield state.now + work.min_runtime - state.tenure(work)
        if work.task.until is not None and work.may_yield and state.ages:
            yield work.task.until - tick - work.grace
    for job in state.waiting:
        if job.aging is not None:
            yield job.since + job.aging
            yield pace_of(state).comes_at(job) or 0
        yield job.since + state.policy.reclaim_delay if state.cluster.budgets else 0
        yield from (work.rests_until for work in job.tasks if work.rests_until is not None)
    yield from (promise.due for promise in state.promises.values())
    yield from (each.review_at for each in state.cluster.reservations.values())
    yield from state.cluster.lanes.values()
    yield from map(sum, state.loans.expiry.values())
    for name, vertex in state.tenants.named.items():
        if rate := vertex.terms.eviction_budget:
            tally = state.cluster.history.get(name, NO_PAST).evicted
            yield from (time + rate.per for time in recent(tally, rate, state.now)[:1])


def _closings(state: State) -> Iterator[int]:
    """Each window's lead time, start and end, and when it closes its nodes to each waiting task."""
    windows = state.windows
    kinds = {windows.kind(w): w for job in state.waiting for w in job.tasks} if windows else {}
    for window, _ in windows.all:
        yield from (window.start - window.lead_time, window.start, window.end)
        yield from (windows.closes_at(window, work) for work in kinds.values())
