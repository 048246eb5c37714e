"""In a long queue few jobs have any chance at a given moment. This finds them all at once."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NOWHERE
from apportion.core.state.state import Rights
from apportion.solver.placement.greedy import Greedy
from apportion.solver.problem.candidates import possible_holders
from apportion.solver.problem.node_arrays import Floats, Ints, Mask, fit_table
from apportion.spec.model.amounts import Amounts, add_to, total
from apportion.spec.model.tenants import Tenant

_MOST_GROUPS = 64  # Beyond that, tenants are sifted together, each with the rights of all.


class _Prey:
    """What the targets within some reach hold. Few of them go between two looks."""

    def __init__(self, greedy: Greedy, reach: Mask, guaranteed: Mapping[int, Amounts]) -> None:
        """`guaranteed` has the request of each target that takes up one guarantee, by index."""
        self._targets, self._reach, self._guaranteed = greedy.targets, reach, guaranteed
        self._counted = reach & self._targets.present
        self._freed: Ints | None = None
        self._relief = total(each for index, each in guaranteed.items() if self._counted[index])

    def by_node(self) -> Ints:
        self._update()
        if self._freed is None:
            self._freed = self._targets.freed(self._counted)
        return self._freed

    def of_guarantee(self) -> Amounts:
        self._update()
        return self._relief

    def _update(self) -> None:
        targets, present = self._targets, self._reach & self._targets.present
        for index in (present != self._counted).nonzero()[0].tolist():
            times = 1 if present[index] else -1
            add_to(self._relief, self._guaranteed.get(index, {}), times)
            if self._freed is not None:  # One that is on no node has no size.
                self._freed[targets.nodes[index]] += times * targets.sizes[index]
        self._counted = present


@dataclass(slots=True)
class _Group:
    jobs: list[Job]
    requests: Ints
    holder: Tenant | None  # With whose rights they evict; None for the best that any might have.
    places: Ints  # For each job, a node that it fitted at the last sifting.
    rooms: Ints | None = None  # At that sifting.
    prey: _Prey | None = None
    asked: dict[str, Floats] = field(default_factory=dict)  # By whole jobs.


class Sieve:
    """A ready job has a chance if its first task would fit a node, were all it may evict gone."""

    def __init__(self, greedy: Greedy) -> None:
        self._greedy, state = greedy, greedy.state
        self._reclaims = bool(state.guarantees.keys)
        self._by_tenant = self._reclaims or state.policy.priority_scope == "tenant"
        self._lowest = min([job.priority for job in state.running], default=None)
        self._below: dict[int, Ints] = {}  # What the work below each priority holds.
        groups = _grouped(state.waiting, by_tenant=self._by_tenant)
        by_holder = self._reclaims and not state.guarantees.names_pools
        if len(groups) > _MOST_GROUPS:
            groups, by_holder = _grouped(state.waiting, by_tenant=False), False
        self._peers: list[list[_Group]] = []  # The same jobs, at each standing.
        for jobs in groups:
            requests = greedy.board.vectors([job.tasks[0] for job in jobs])
            holders = possible_holders(jobs[0]) if by_holder else [None]
            self._peers.append(
                [_Group(jobs, requests, each, np.full(len(jobs), NOWHERE)) for each in holders]
            )
        self._chances = [np.zeros(len(jobs), dtype=np.bool_) for jobs in groups]

    def may_evict(self, job: Job) -> bool:
        if self._lowest is None:
            return False
        return self._reclaims or (job.priority > self._lowest and job.preempts)

    def sift(self) -> dict[Job, bool]:
        """Whether it has a chance, for each job of which that has changed since the last call."""
        changed = {}
        for number, groups in enumerate(self._peers):
            had, has = self._chances[number], self._placed(groups[0])
            for group in groups[1:]:
                has |= self._placed(group)
            self._chances[number] = has
            for index in np.flatnonzero(had != has).tolist():
                if (job := groups[0].jobs[index]).ready:
                    changed[job] = not had[index]
        return changed

    def _placed(self, group: _Group) -> Mask:
        held = self._could_hold(group, group.holder) if group.holder else None
        if held is not None and not held.any():
            return held
        self._find_places(group)
        placed: Mask = group.places != NOWHERE
        return placed if held is None else placed & held

    def _could_hold(self, group: _Group, vertex: Tenant) -> Mask | None:
        """For which jobs a guarantee would have room, were all that they may evict gone."""
        if not vertex.depth:
            return None
        relief = self._prey(group).of_guarantee()
        fits = np.ones(len(group.jobs), dtype=np.bool_)
        listed = ~fits
        for key, most in vertex.guarantee.items():
            if key not in group.asked:  # Rounding keeps the order of amounts, so it hides no job.
                asked = [sum([w.request.get(key, 0) for w in job.tasks]) for job in group.jobs]
                group.asked[key] = np.array(asked, dtype=np.float64)
            room = most - self._greedy.draft.guarantees.taken(vertex, key) + relief.get(key, 0)
            fits &= group.asked[key] <= float(max(0, room))
            listed |= group.asked[key] > 0
        return fits & listed

    @cached_property
    def _guaranteed(self) -> dict[Tenant | None, dict[int, Amounts]]:
        """The targets that take up each guarantee, by index, with their requests."""
        state = self._greedy.state
        held: dict[Tenant | None, dict[int, Amounts]] = defaultdict(dict)
        for index, work in enumerate(self._greedy.targets.works if self._reclaims else ()):
            for vertex in state.exposures[work].holder.path:
                held[vertex][index] = work.request
        return held

    def _find_places(self, group: _Group) -> None:
        """A job keeps a place that still fits. One without any tries only rooms that have grown."""
        free = self._greedy.board.free
        rooms = np.maximum(
            free + self._freeable(group) if self.may_evict(group.jobs[0]) else free, 0
        )
        before, group.rooms, placed = group.rooms, rooms, group.places != NOWHERE
        everywhere = np.arange(len(rooms))
        if before is None:
            _look(group, ~placed, rooms, everywhere)
        else:
            too_small = (rooms.take(group.places, 0) < group.requests).any(axis=1)
            _look(group, placed & too_small, rooms, everywhere)
            _look(group, ~placed, rooms, (rooms > before).nonzero()[0])

    def _freeable(self, group: _Group) -> Ints:
        """No less than what any of the jobs could free on each node."""
        greedy, priority = self._greedy, group.jobs[0].priority
        if self._by_tenant or greedy.draft.gone:
            return self._prey(group).by_node()
        if priority not in self._below:
            lower = [work for work in greedy.state.staying if work.priority < priority]
            self._below[priority] = greedy.board.held(filter(greedy.state.is_evictable, lower))
        return self._below[priority]

    def _prey(self, group: _Group) -> _Prey:
        if group.prey is None:
            targets, jobs = self._greedy.targets, group.jobs
            if group.holder:
                reach = targets.legal(Rights.of(jobs[0], group.holder))
            else:
                reach = targets.within_reach(jobs if self._by_tenant else jobs[:1])
            group.prey = _Prey(self._greedy, reach, self._guaranteed[group.holder])
        return group.prey


def _grouped(jobs: list[Job], *, by_tenant: bool) -> list[list[Job]]:
    by_rights: dict[Hashable, list[Job]] = defaultdict(list)
    for job in jobs:
        by_rights[by_tenant and job.tenant, job.priority, job.preempts].append(job)
    return list(by_rights.values())


def _look(group: _Group, seekers: Mask, rooms: Ints, nodes: Ints) -> None:
    if len(nodes) and len(rows := seekers.nonzero()[0]):
        fitting = fit_table(group.requests.take(rows, 0), rooms.take(nodes, 0))
        group.places[rows] = np.where(fitting.any(axis=1), nodes[fitting.argmax(axis=1)], NOWHERE)
