"""Looks for the earliest promise that a job could be given."""

import time
from bisect import bisect_left
from functools import partial

from apportion.core.reservations.calendar import Calendar
from apportion.core.reservations.witness import find_place, promisable
from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import members
from apportion.core.state.quota.accounts import NODE
from apportion.core.state.work import Work
from apportion.solver.problem.effort import Effort
from apportion.spec.model.amounts import is_device
from apportion.spec.model.cluster import FOREVER
from apportion.spec.model.proposal import Offer
from apportion.spec.model.tenants import Tenant

SCOUT_SHARE = 0.25  # Of a cycle's time limit.

_MOST_TRIED_IN_TURN = 40
_SECONDS_PER_NODE = 8e-6


class EarliestScout:
    """Its seconds are shared by all the jobs that it is asked about."""

    def __init__(self, seconds: float, *, clocked: bool = True) -> None:
        self._work, self._seconds = seconds, seconds if clocked else float("inf")

    def __call__(self, calendar: Calendar, job: Job) -> Offer | None:
        begin, effort = time.monotonic(), Effort(self._work, self._seconds)
        first, *others = job.tasks
        if others or first in calendar.state.ties or job.permanent:
            offer = _by_trial(calendar, job, effort)
        else:
            offer = _for_one_task(calendar, first, effort)
        self._work, self._seconds = effort.work_left, self._seconds - (time.monotonic() - begin)
        return offer


def _for_one_task(calendar: Calendar, work: Work, effort: Effort) -> Offer | None:
    """The first gap on any node. Out of time, it looks only until it has found one."""
    state = calendar.state
    length = state.bookings.end_if_promised(work, 0)
    best: tuple[int, int, int] | None = None
    for node in members(promisable(state, work)):
        if best and effort.spent:
            break
        effort.spend(_SECONDS_PER_NODE)
        postings = state.plain_accounts.postings(work, node)
        due, settled = state.now, False
        while not settled and due <= (best[0] if best else FOREVER - 1):
            earlier = due
            due = state.windows.opens(work, node, due, state.policy.tick)
            for account, amount in postings.items():
                most = state.plain_accounts.ceiling(account) - amount
                due = calendar.timeline(account).first_gap(due, length, most, never=FOREVER)
            settled = due == earlier
        if settled:
            option = (due, _dislike(calendar, work.tenant, due, node), node)
            best = min(best or option, option)
    return Offer(best[0], {work.name: state.nodes.all[best[2]].name}) if best else None


def _by_trial(calendar: Calendar, job: Job, effort: Effort) -> Offer | None:
    """Room appears only when a booking ends, so those are the times to try.

    With many, it bisects. Other promises can make it miss an earlier gap then.
    """
    state = calendar.state
    ends = (span.until for span in calendar.spans() if span.until < FOREVER)
    times = sorted({state.now, *state.windows.ends(), *ends})
    found: dict[int, Start] = {}

    def fits_at(due: int) -> bool:
        if effort.spent:
            return False
        effort.spend(len(state.nodes.all) * _SECONDS_PER_NODE)
        if start := find_place(calendar, job, due, partial(_dislike, calendar, job.tenant, due)):
            found[due] = start
        return start is not None

    if len(times) <= _MOST_TRIED_IN_TURN:
        any(map(fits_at, times))
    elif not fits_at(state.now):
        bisect_left(times, True, lo=1, key=fits_at)
    return Offer(min(found), found[min(found)].by_name(state).nodes) if found else None


def _dislike(calendar: Calendar, tenant: Tenant, due: int, node: int) -> int:
    """The order of the tenant's pools outweighs any roominess."""
    return calendar.state.nodes.rank(tenant.pools, node) * FOREVER + _roominess(calendar, node, due)


def _roominess(calendar: Calendar, node: int, due: int) -> int:
    """Nodes that are busy now and tight then come first, which leaves idle ones to others."""
    host = calendar.state.nodes.all[node]
    return sum(
        size - calendar.timeline((NODE, host.name, resource)).level(instant)
        for resource, size in host.allocatable.items()
        for instant in (calendar.state.now, due)
        if is_device(resource)
    )
