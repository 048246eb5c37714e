"""In a long queue few jobs have any chance at a given moment. This finds them all at once."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from apportion.core.jobs import Job
from apportion.core.nodes import NOWHERE
from apportion.solver.board import Ints, Mask, fit_table
from apportion.solver.greedy import Greedy

_MOST_GROUPS = 64  # Beyond that, tenants are sifted together, each with the rights of all.


@dataclass(slots=True)
class _Group:
    jobs: list[Job]
    requests: Ints
    places: Ints  # For each job, a node that it fitted at the last sifting.
    rooms: Ints | None = None  # At that sifting.
    reach: Mask | None = None


class Sieve:
    """A ready job has a chance if its first task would fit a node, were all it may evict gone."""

    def __init__(self, greedy: Greedy) -> None:
        self._greedy, state = greedy, greedy.state
        self._reclaims = bool(state.guarantees.keys)
        self._by_tenant = self._reclaims or state.policy.priority_scope == "tenant"
        self._lowest = min([job.priority for job in state.running], default=None)
        self._below: dict[int, Ints] = {}  # What the work below each priority holds.
        groups = _grouped(state.waiting, by_tenant=self._by_tenant)
        if len(groups) > _MOST_GROUPS:
            groups = _grouped(state.waiting, by_tenant=False)
        self._groups = [
            _Group(
                jobs,
                greedy.board.vectors([job.tasks[0] for job in jobs]),
                np.full(len(jobs), NOWHERE),
            )
            for jobs in groups
        ]

    def may_evict(self, job: Job) -> bool:
        if self._lowest is None:
            return False
        return self._reclaims or (job.priority > self._lowest and job.preempts)

    def sift(self) -> dict[Job, bool]:
        """Whether it has a chance, for each job of which that has changed since the last call."""
        changed = {}
        for group in self._groups:
            had = group.places != NOWHERE
            self._find_places(group)
            for index in np.flatnonzero(had != (group.places != NOWHERE)).tolist():
                if group.jobs[index].ready:
                    changed[group.jobs[index]] = not had[index]
        return changed

    def _find_places(self, group: _Group) -> None:
        """A job keeps a place that still fits. One without any tries only rooms that have grown."""
        free = self._greedy.board.free
        rooms = np.maximum(free + self._prey(group) if self.may_evict(group.jobs[0]) else free, 0)
        before, group.rooms, placed = group.rooms, rooms, group.places != NOWHERE
        everywhere = np.arange(len(rooms))
        if before is None:
            _look(group, ~placed, rooms, everywhere)
        else:
            too_small = (rooms.take(group.places, 0) < group.requests).any(axis=1)
            _look(group, placed & too_small, rooms, everywhere)
            _look(group, ~placed, rooms, (rooms > before).nonzero()[0])

    def _prey(self, group: _Group) -> Ints:
        """No less than what any of the jobs could free on each node."""
        greedy, priority = self._greedy, group.jobs[0].priority
        if self._by_tenant or greedy.draft.gone:
            if group.reach is None:
                alike = group.jobs if self._by_tenant else group.jobs[:1]
                group.reach = greedy.targets.within_reach(alike)
            return greedy.targets.freed(group.reach & greedy.targets.present)
        if priority not in self._below:
            lower = [work for work in greedy.state.staying if work.priority < priority]
            self._below[priority] = greedy.board.held(filter(greedy.state.is_evictable, lower))
        return self._below[priority]


def _grouped(jobs: list[Job], *, by_tenant: bool) -> list[list[Job]]:
    by_rights: dict[Hashable, list[Job]] = defaultdict(list)
    for job in jobs:
        by_rights[by_tenant and job.tenant, job.priority, job.preempts].append(job)
    return list(by_rights.values())


def _look(group: _Group, seekers: Mask, rooms: Ints, nodes: Ints) -> None:
    if len(nodes) and len(rows := seekers.nonzero()[0]):
        fitting = fit_table(group.requests.take(rows, 0), rooms.take(nodes, 0))
        group.places[rows] = np.where(fitting.any(axis=1), nodes[fitting.argmax(axis=1)], NOWHERE)
