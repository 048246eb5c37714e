"""In a long queue few jobs have any chance at a given moment. This finds them all at once."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

import numpy as np

from apportion.core.jobs import Job
from apportion.solver.board import Ints
from apportion.solver.greedy import Greedy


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
        self._groups = [
            (jobs, greedy.board.vectors([job.tasks[0] for job in jobs]).T)
            for jobs in by_rights.values()
        ]

    def may_evict(self, job: Job) -> bool:
        if self._lowest is None:
            return False
        return self._reclaims or (job.priority > self._lowest and job.preempts)

    def hopeful(self) -> Iterator[Job]:
        """The ready jobs whose first task would fit a node, were all that they may evict gone."""
        free = self._greedy.board.free
        for jobs, requests in self._groups:
            rooms = free + self._prey(jobs[0]) if self.may_evict(jobs[0]) else free
            fitting = np.ones((len(jobs), len(free)), dtype=np.bool_)
            for asked, room in zip(requests, np.maximum(rooms, 0).T, strict=True):
                fitting &= asked[:, None] <= room
            for index in np.flatnonzero(fitting.any(axis=1)).tolist():
                if jobs[index].ready:
                    yield jobs[index]

    def _prey(self, job: Job) -> Ints:
        """No less than what the job could free on each node."""
        greedy = self._greedy
        if self._by_tenant or greedy.draft.gone:
            return greedy.targets.freed(greedy.targets.within_reach([job]) & greedy.targets.present)
        if job.priority not in self._below:
            lower = [work for work in greedy.state.staying if work.priority < job.priority]
            self._below[job.priority] = greedy.board.held(filter(greedy.state.is_evictable, lower))
        return self._below[job.priority]
