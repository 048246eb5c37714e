"""Whose turn it is to have room held, outside the lanes of a policy that sets `aging`."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction
from functools import cached_property, reduce
from itertools import accumulate, chain
from operator import or_
from typing import NamedTuple

from apportion.core.memo import memoized
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet, node_set
from apportion.core.state.rooms import Rooms
from apportion.core.state.state import State
from apportion.spec.model.amounts import total
from apportion.spec.model.tenants import Tenant
from apportion.spec.rules import reservations

MOST_OPEN = 32  # Of claims on nodes, and as many on limits alone.
_NODES_FOR_EACH = 4  # Drains idle GPUs, so beyond the first they get a quarter of the nodes.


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
        """Smaller jobs would take the room as it comes free."""
        return sum(work.share for work in job.tasks) > self._smallest

    @cached_property
    def _smallest(self) -> int:
        jobs = chain(self._state.waiting, self._state.running)
        return min(sum(work.share for work in job.tasks) for job in jobs)


class _Claim(NamedTuple):
    claimant: reservations.Claimant
    is_large: bool
    nodes: NodeSet


class Turns:
    """The claims that are open."""

    def __init__(self, state: State) -> None:
        self._state, self._empty = state, _empty(state)
        self._on_nodes: dict[Job, _Claim] = {}
        self._on_limits: dict[Job, reservations.Claimant] = {}

    def take(self, job: Job, nodes: Iterable[str]) -> None:
        """Without nodes, the claim is on limits alone."""
        if held := node_set(self._state.nodes.index[name] for name in nodes):
            self._on_nodes[job] = self._claim(job, held)
        else:
            self._on_limits[job] = self._claimant(job)

    def fits_nowhere(self, job: Job) -> bool:
        return not all(self._suitable(job))

    def _suitable(self, job: Job) -> list[NodeSet]:
        return [self._state.permitted(w) & self._empty.fitting(w.request) for w, *_ in job.roles]

    def is_open_on_limits(self, job: Job) -> bool:
        own, claims = self._claimant(job), self._on_limits.items()
        ahead = [other.tenant for other, its in claims if reservations.takes_turn_from(its, own)]
        return len(ahead) < MOST_OPEN and job.tenant not in ahead

    def is_open_on_nodes(self, job: Job) -> bool:
        suitable, held = reduce(or_, self._suitable(job)), 0
        own = self._claim(job, suitable)
        for other in self._on_nodes.values():
            is_ahead = reservations.takes_turn_from(other.claimant, own.claimant)
            if is_ahead and other.is_large == own.is_large:
                held |= other.nodes & suitable
        wanted = (held.bit_count() + len(job.tasks)) * _NODES_FOR_EACH
        has_room = len(self._on_nodes) < MOST_OPEN and wanted <= suitable.bit_count()
        return not held or (has_room and own.is_large and self._is_within_share(job))

    def _claim(self, job: Job, nodes: NodeSet) -> _Claim:
        return _Claim(self._claimant(job), self._is_large(job, nodes), nodes)

    def _claimant(self, job: Job) -> reservations.Claimant:
        state = self._state
        priority = job.priority * (state.policy.priority_scope == "global")
        is_guaranteed = state.guarantees.best_guarantor(job)[0].depth > 0
        return reservations.Claimant(is_guaranteed, priority, job.since)

    def _is_large(self, job: Job, nodes: NodeSet) -> bool:
        """No node could take it twice. Such jobs have turns of their own."""
        return not self._empty.fitting({r: 2 * n for r, n in job.request.items()}) & nodes

    def _is_within_share(self, job: Job) -> bool:
        """Whether its tenant's large jobs would take no more than its weight gives it."""
        state, fair = self._state, Fraction(self._state.whole_share)
        for vertex in job.tenant.path:
            siblings = (vertex.parent or vertex).children
            fair *= vertex.weight / sum(each.weight for each in siblings if each in self._active)
        own = (each for each in chain(state.running, self._on_nodes) if each.tenant is job.tenant)
        large = (each.request for each in own if self._is_large(each, state.nodes.everything))
        return fair == state.whole_share or state.share(total([job.request, *large])) <= fair

    @cached_property
    def _active(self) -> set[Tenant]:
        tenants = {job.tenant for job in chain(self._state.waiting, self._state.running)}
        return {vertex for tenant in tenants for vertex in tenant.path}


@memoized
def _empty(state: State) -> Rooms:
    return Rooms(state, {})
