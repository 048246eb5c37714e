"""In a long queue few jobs have any chance at a given moment. This finds them all at once."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property

import numpy as np

from apportion.core.jobs import Job
from apportion.core.state import Rights
from apportion.core.tenants import Tenant
from apportion.solver.board import Board, Floats, Ints, Mask
from apportion.solver.greedy import Greedy
from apportion.solver.targets import possible_holders
from apportion.spec.amounts import Amounts, total


class _Peers:
    """Waiting jobs that have the same rights."""

    def __init__(self, jobs: list[Job], board: Board) -> None:
        self.jobs = jobs
        self._requests = board.vectors([job.tasks[0] for job in jobs]).T
        self._asked: dict[str, Floats] = {}

    def fit(self, rooms: Ints) -> Mask:
        """Whose first task fits one of the rooms."""
        fitting = np.ones((len(self.jobs), len(rooms)), dtype=np.bool_)
        for asked, room in zip(self._requests, np.maximum(rooms, 0).T, strict=True):
            fitting &= asked[:, None] <= room
        return np.asarray(fitting.any(axis=1))

    def asked(self, resource: str) -> Floats:
        """Rounding keeps the order of amounts, so it never hides a job that fits."""
        if resource not in self._asked:
            amounts = [sum(w.request.get(resource, 0) for w in job.tasks) for job in self.jobs]
            self._asked[resource] = np.array(amounts, dtype=np.float64)
        return self._asked[resource]


class Sieve:
    def __init__(self, greedy: Greedy) -> None:
        self._greedy, state = greedy, greedy.state
        self._reclaims = bool(state.guarantees.keys)
        self._by_tenant = self._reclaims or state.policy.priority_scope == "tenant"
        self._lowest = min([job.priority for job in state.running], default=None)
        self._below: dict[int, Ints] = {}  # What the work below each priority holds.
        by_rights: dict[Hashable, list[Job]] = defaultdict(list)
        for job in state.waiting:
            by_rights[self._by_tenant and job.tenant, job.priority, job.preempts].append(job)
        self._groups = [_Peers(jobs, greedy.board) for jobs in by_rights.values()]

    def may_evict(self, job: Job) -> bool:
        if self._lowest is None:
            return False
        return self._reclaims or (job.priority > self._lowest and job.preempts)

    def hopeful(self) -> Iterator[Job]:
        """The ready jobs whose first task would fit a node, were all that they may evict gone."""
        for peers in self._groups:
            for index in np.flatnonzero(self._chances(peers)).tolist():
                if peers.jobs[index].ready:
                    yield peers.jobs[index]

    def _chances(self, peers: _Peers) -> Mask:
        greedy, job = self._greedy, peers.jobs[0]
        if not self.may_evict(job):
            return peers.fit(greedy.board.free)
        if not self._by_tenant and not greedy.draft.gone:
            return peers.fit(greedy.board.free + self._held_below(job.priority))
        chances, targets = np.zeros(len(peers.jobs), dtype=np.bool_), greedy.targets
        for holder in possible_holders(job):
            prey = targets.legal(Rights.of(job, holder)) & targets.present
            if (held := self._could_hold(holder, peers, prey)).any():
                chances |= held & peers.fit(greedy.board.free + targets.freed(prey))
        return chances

    def _held_below(self, priority: int) -> Ints:
        if priority not in self._below:
            state = self._greedy.state
            lower = [work for work in state.staying if work.priority < priority]
            self._below[priority] = self._greedy.board.held(filter(state.is_evictable, lower))
        return self._below[priority]

    def _could_hold(self, vertex: Tenant, peers: _Peers, prey: Mask) -> Mask:
        """For which jobs the guarantee would have room, were their prey gone."""
        guarantees = self._greedy.draft.guarantees
        fits = np.ones(len(peers.jobs), dtype=np.bool_)
        if not vertex.depth or guarantees.names_pools:
            return fits
        relief = total(load for index, load in self._guaranteed[vertex] if prey[index])
        listed = ~fits
        for key, most in vertex.guarantee.items():
            room = most - guarantees.taken(vertex, key) + relief.get(key, 0)
            fits &= peers.asked(key) <= float(max(0, room))
            listed |= peers.asked(key) > 0
        return fits & listed

    @cached_property
    def _guaranteed(self) -> dict[Tenant, list[tuple[int, Amounts]]]:
        """The targets that take up each guarantee, by index, with their requests."""
        state, held = self._greedy.state, defaultdict(list)
        for index, work in enumerate(self._greedy.targets.works):
            for vertex in state.holders[state.job_of[work]].path:
                held[vertex].append((index, work.request))
        return held
