"""Looks for the earliest promise that a job could be given."""

from bisect import bisect_left

from apportion.core.accounts import NODE
from apportion.core.bookings import FOREVER
from apportion.core.calendar import Calendar
from apportion.core.draft import Start
from apportion.core.jobs import Job
from apportion.core.witness import find_place
from apportion.solver.effort import Effort
from apportion.spec.amounts import is_device
from apportion.spec.proposal import Offer

_MOST_TRIED_IN_TURN = 40
_SECONDS_PER_NODE = 8e-6


class EarliestScout:
    def __init__(self, seconds: float) -> None:
        self._effort = Effort(seconds, seconds)

    def __call__(self, calendar: Calendar, job: Job) -> Offer | None:
        """Room appears only when a booking ends, so those are the times to try.

        With many, it bisects. Other promises can make it miss an earlier gap then.
        """
        state = calendar.state
        ends = {span.until for span in calendar.spans() if span.until < FOREVER}
        times = sorted({state.now, *ends})
        found: dict[int, Start] = {}

        def fits_at(due: int) -> bool:
            if self._effort.spent:
                return False
            self._effort.spend(len(state.nodes.all) * _SECONDS_PER_NODE)
            if start := find_place(
                calendar, job, due, lambda node: _roominess(calendar, node, due)
            ):
                found[due] = start
            return start is not None

        if len(times) <= _MOST_TRIED_IN_TURN:
            any(map(fits_at, times))
        elif not fits_at(state.now):
            bisect_left(times, True, lo=1, key=fits_at)
        return Offer(min(found), found[min(found)].by_name(state).nodes) if found else None


def _roominess(calendar: Calendar, node: int, due: int) -> int:
    """Tight nodes come first, which leaves the roomy ones to larger jobs."""
    host = calendar.state.nodes.all[node]
    return sum(
        size - calendar.timeline((NODE, host.name, resource)).level(due)
        for resource, size in host.allocatable.items()
        if is_device(resource)
    )
