"""Whose turn it is to have room held, outside the lanes of a policy that sets `aging`."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate

from apportion.core.memo import memoized
from apportion.core.queue.order import Queue
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet, node_set
from apportion.core.state.rooms import Rooms
from apportion.core.state.state import State
from apportion.spec.model.tenants import Tenant
from apportion.spec.rules import reservations

MOST_OPEN = 32  # Of claims on nodes, and as many on limits alone.
_NODES_FOR_EACH = 20  # Drains idle GPUs, so beyond the first they get a twentieth of the nodes.


@memoized
def pace_of(state: State) -> "Pace":
    return Pace(state)


class Pace:
    """Were every old job of a long queue to claim room, age would replace the fair shares."""

    def __init__(self, state: State) -> None:
        self._state = state

    def comes_at(self, job: Job) -> int | None:
        """From when a job may claim room; None if it never may."""
        if (aging := job.aging) is None:
            return None
        waits, starts = self._starts.get(job.tenant, ((), ()))
        older = bisect_right(waits, job.since)
        at = reservations.turn_comes_at(job.since, starts[older - 1] if older else job.since, aging)
        aged_at = job.since + aging
        return aged_at if aged_at <= self._state.now < at and self._is_overtaken(job) else at

    @cached_property
    def _starts(self) -> dict[Tenant, tuple[list[int], list[int]]]:
        """By tenant: since when its latest starters had waited, and the last start up to each."""
        state, recent = self._state, defaultdict[Tenant, list[tuple[int, int]]](list)
        for work in state.staying:
            if work.aging is not None and work.started + work.aging > state.now:
                recent[work.tenant].append((max(work.created, work.task.since or 0), work.started))
        ordered = {tenant: sorted(each) for tenant, each in recent.items()}
        return {
            tenant: ([since for since, _ in each], list(accumulate((at for _, at in each), max)))
            for tenant, each in ordered.items()
        }

    def _is_overtaken(self, job: Job) -> bool:
        """It is its tenant's turn, and smaller jobs would take the room as it comes free."""
        return sum(work.share for work in job.tasks) > self._smallest and job.tenant is self._next

    @cached_property
    def _smallest(self) -> int:
        return min(sum(work.share for work in job.tasks) for job in self._state.waiting)

    @cached_property
    def _next(self) -> Tenant | None:
        if len(tenants := {job.tenant for job in self._state.waiting}) == 1:
            return tenants.pop()
        first = Queue(self._state).pop()
        return first.tenant if first else None


class Turns:
    """The claims that are open. One takes the turn only from jobs that are no more urgent."""

    def __init__(self, state: State) -> None:
        self._state, self._empty = state, _empty(state)
        self._nodes: dict[Job, tuple[tuple[bool, int], NodeSet]] = {}
        self._limits: list[Job] = []

    def take(self, job: Job, nodes: Iterable[str]) -> None:
        """Without nodes, the claim is on limits alone."""
        if held := node_set(self._state.nodes.index[name] for name in nodes):
            self._nodes[job] = self._rank(job), held
        else:
            self._limits.append(job)

    def is_open_on_limits(self, job: Job) -> bool:
        own = (other for other in self._limits if other.tenant is job.tenant)
        return len(self._limits) < MOST_OPEN and all(other.priority < job.priority for other in own)

    def is_open_on_nodes(self, job: Job) -> bool:
        suitable, held, rank = 0, 0, self._rank(job)
        for work, *_ in job.roles:
            suitable |= self._state.permitted(work) & self._empty.fitting(work.request)
        for others_rank, nodes in self._nodes.values():
            held |= nodes & suitable if others_rank >= rank else 0
        wanted = (held.bit_count() + len(job.tasks)) * _NODES_FOR_EACH
        return not held or (len(self._nodes) < MOST_OPEN and wanted <= suitable.bit_count())

    def _rank(self, job: Job) -> tuple[bool, int]:
        is_global = self._state.policy.priority_scope == "global"
        return self._state.guarantees.best_guarantor(job)[0].depth > 0, job.priority * is_global


@memoized
def _empty(state: State) -> Rooms:
    return Rooms(state, {})
