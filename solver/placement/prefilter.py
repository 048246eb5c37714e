"""In a long queue few jobs have any chance at a given moment. This finds them all at once."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NOWHERE
from apportion.core.state.rights import seniority
from apportion.solver.placement.greedy import Greedy
from apportion.solver.problem.node_arrays import distinct
from apportion.solver.problem.node_table import (
    IS_FIRST,
    JOB,
    LARGEST,
    PRIORITY,
    READY,
    REQUEST,
    RIGHTS,
    Ints,
    Mask,
)
from apportion.solver.problem.rights import possible_guarantors
from apportion.spec.model.amounts import is_device, split_pool
from apportion.spec.model.tenants import Tenant

_MOST_RIGHTS = 64  # Beyond that, jobs are judged with the rights of all tenants together.
_CELLS_AT_ONCE = 2**18
_UNLIMITED = 2**62


class Prefilter:
    """A job has a chance if its first task would fit a node, were all that it may evict gone.

    Equal jobs form a group. A *row* is a group at one standing, and a *view* is the room on each
    node for the rows that have the same rights.
    """

    def __init__(self, greedy: Greedy) -> None:
        self._greedy, state, tasks = greedy, greedy.state, greedy.arrays.waiting
        begins = tasks[:, IS_FIRST].nonzero()[0]
        self._guarantors: list[Tenant | None] = []  # By view. None stands for any.
        self._reach: dict[int, Mask] = {}  # By view: the candidates that it may evict.
        self._relief: dict[int, Mask] = {}  # Those of them that take up its guarantor's guarantee.
        examples, rights = distinct(tasks[begins, RIGHTS])
        views = self._add_views([state.waiting[index] for index in examples.tolist()])[rights]
        examples, self._group_of = distinct(
            tasks[begins, JOB] * len(self._guarantors) + views[:, 0]
        )
        self._group, standing = (views[examples] >= 0).nonzero()
        jobs = examples[self._group]
        self._view, self._requests = views[jobs, standing], tasks[begins[jobs], REQUEST]
        if self._relief:
            self._totals = np.add.reduceat(tasks[:, REQUEST], begins)[jobs]
        self._ready = tasks[begins, READY] > 0
        self._freed = np.zeros((len(self._guarantors), *greedy.arrays.free.shape), dtype=np.int64)
        for view, among in self._reach.items():
            self._present = greedy.candidates.present.copy()
            self._freed[view] = greedy.candidates.freed(among & self._present)
        self._rooms = np.full_like(self._freed, -1)
        self._places = np.full(len(jobs), NOWHERE)  # For each row, a node that it last fitted.
        self._open = np.zeros(len(jobs), dtype=np.bool_)
        self._chances = np.zeros(len(begins), dtype=np.bool_)
        self._indexes: dict[Job, int] = {}  # Among the waiting, of those that have had a chance.

    def _add_views(self, jobs: list[Job]) -> Ints:
        """Returns the views of each of these jobs, which differ in their rights; then -1s."""
        greedy, state = self._greedy, self._greedy.state
        reclaims = bool(state.guarantees.keys)
        by_tenant = reclaims and len(jobs) <= _MOST_RIGHTS and not state.shares
        by_age = any(job.tenant.terms.preempts_own == "lower_or_newer" for job in jobs)
        lowest = greedy.arrays.running[:, PRIORITY].min(initial=_UNLIMITED)
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for index, job in enumerate(jobs):
            alike[
                by_tenant and job.tenant, job.priority, job.preempts, by_tenant and seniority(job)
            ].append(index)
        views = np.full((len(jobs), 1 + max(job.tenant.depth for job in jobs)), -1)
        for indexes in alike.values():
            job = jobs[indexes[0]]
            guarantors: Sequence[Tenant | None] = possible_guarantors(job) if by_tenant else [None]
            for standing, guarantor in enumerate(guarantors):
                view = views[indexes, standing] = len(self._guarantors)
                self._guarantors.append(guarantor)
                if guarantor:
                    among = self._reach[view] = greedy.candidates.legal(
                        state.evictions.rights(job, guarantor)
                    )
                    if guarantor.depth:
                        self._relief[view] = among & greedy.candidates.held_under(guarantor)
                elif state.shares:  # Jobs of one tenant and priority differ in what they are owed.
                    self._reach[view] = greedy.candidates.within_reach(state.waiting)
                elif not reclaims and not by_age and state.policy.priority_scope == "global":
                    if job.priority > lowest and job.preempts:
                        self._reach[view] = greedy.candidates.priorities < job.priority
                else:
                    self._reach[view] = greedy.candidates.within_reach(jobs[i] for i in indexes)
        return views

    def refresh(self) -> tuple[list[Job], list[Job]]:
        """The jobs that have gained a chance since the last call, and those that have lost it."""
        self._find_places()
        self._open = self._places != NOWHERE
        if self._relief and self._open.any():
            self._open &= self._fit_their_guarantees()
        groups = np.zeros_like(self._chances)
        groups[self._group[self._open]] = True
        had, self._chances = self._chances, groups[self._group_of] & self._ready
        waiting = self._greedy.state.waiting
        gained = {waiting[index]: index for index in (self._chances > had).nonzero()[0].tolist()}
        self._indexes |= gained
        return list(gained), [
            waiting[index] for index in (had > self._chances).nonzero()[0].tolist()
        ]

    def guarantors(self, job: Job) -> list[Tenant]:
        """The standings at which evicting could start the job, as of the last refresh."""
        group = self._group_of[self._indexes[job]] if job in self._indexes else -1
        views = self._view[(self._group == group) & self._open].tolist()
        guarantors = [self._guarantors[view] for view in views if view in self._reach]
        return possible_guarantors(job) if None in guarantors else list(filter(None, guarantors))

    def _find_places(self) -> None:
        """A row keeps a place that still fits. One without any tries only rooms that have grown."""
        if self._reach:
            candidates = self._greedy.candidates
            for index in (candidates.present != self._present).nonzero()[0].tolist():
                views = [view for view, among in self._reach.items() if among[index]]
                change = candidates.sizes[index] * (1 if candidates.present[index] else -1)
                self._freed[views, candidates.nodes[index]] += change
            self._present = candidates.present.copy()
        before, self._rooms = self._rooms, np.maximum(self._freed + self._greedy.arrays.free, 0)
        placed = self._places != NOWHERE
        if len(rows := placed.nonzero()[0]):
            full = self._rooms[self._view[rows], self._places[rows]] < self._requests[rows]
            self._look(rows[full.any(axis=1)], np.arange(before.shape[1]))
        self._look((~placed).nonzero()[0], np.flatnonzero((self._rooms > before).any(axis=(0, 2))))

    def _look(self, rows: Ints, nodes: Ints) -> None:
        if not len(rows) or not len(nodes):
            return
        rooms, step = (
            self._rooms[:, nodes].transpose(2, 0, 1).copy(),
            _CELLS_AT_ONCE // len(nodes) + 1,
        )
        for begin in range(0, len(rows), step):
            part = rows[begin : begin + step]
            views, fitting = self._view[part], np.ones((len(part), len(nodes)), dtype=np.bool_)
            for asked, room in zip(self._requests[part].T, rooms, strict=True):
                fitting &= asked[:, None] <= room.take(views, 0)
            self._places[part] = np.where(
                fitting.any(axis=1), nodes[fitting.argmax(axis=1)], NOWHERE
            )

    def _fit_their_guarantees(self) -> Mask:
        """For each row, whether its guarantor could have room, were all that it may evict gone."""
        arrays, candidates = self._greedy.arrays, self._greedy.candidates
        rooms = np.full((len(self._guarantors), len(arrays.table.resources)), _UNLIMITED)
        listed = np.ones(rooms.shape, dtype=np.bool_)
        listed[list(self._relief)] = False
        guarantees: dict[Tenant | None, dict[int, int]] = {}
        for view, among in self._relief.items():
            if (guarantor := self._guarantors[view]) and guarantor not in guarantees:
                guarantees[guarantor] = self._left_in(guarantor)
            relief = candidates.requests[among & candidates.present].sum(axis=0)
            for column, left in guarantees[guarantor].items():
                listed[view, column] = True
                rooms[view, column] = left + relief[column] if left < LARGEST else _UNLIMITED
        asked = self._totals
        is_listed = ((asked > 0) & listed[self._view]).any(axis=1)
        return np.asarray(is_listed & (asked <= rooms[self._view]).all(axis=1))

    def _left_in(self, vertex: Tenant) -> dict[int, int]:
        """By column. A device is held only in the listed pools; other resources, anywhere."""
        arrays, taken = self._greedy.arrays, self._greedy.draft.guarantees.taken
        left: dict[int, int] = defaultdict(int)
        for key, most in vertex.guarantee.items():
            resource, pool = split_pool(key)
            if resource in arrays.table.resources:
                column = arrays.table.resources.index(resource)
                room = (
                    max(0, most - taken(vertex, key))
                    if not pool or is_device(resource)
                    else _UNLIMITED
                )
                left[column] += arrays.table.in_units(room, column)
        return left
