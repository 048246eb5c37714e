"""Victims for the `priority` baseline, chosen as by kube-scheduler's DefaultPreemption."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NOWHERE, NodeSet, contains
from apportion.core.state.quota.accounts import Postings
from apportion.core.state.rights import Exposure, Rights
from apportion.core.state.work import Work
from apportion.solver.placement.greedy import Greedy
from apportion.solver.preemption.victim_sets import spare
from apportion.spec.model.amounts import add_to

_PRIORITY_OFFSET = 2**31  # So that one more victim never lowers the sum of priorities.


@dataclass(frozen=True, slots=True)
class _Unit:
    """What goes together: one task, or all that runs of a gang."""

    tasks: Sequence[Work]
    held: Postings
    priority: int
    runtime: int


_Units = Mapping[int, Sequence[_Unit]]
"""By node, the most important first. A gang is listed on each of its nodes."""


class DefaultPreemption:
    def __init__(self, greedy: Greedy) -> None:
        self._greedy, self._draft, self._state = greedy, greedy.draft, greedy.state
        self._lowest = min((job.priority for job in greedy.state.running), default=None)
        self._known: dict[frozenset[Exposure], _Units] = {}

    def start(self, job: Job) -> bool:
        """Start the job with victims, if that can be done."""
        if self._lowest is None or job.priority <= self._lowest:
            return False
        if not (units := self._units(self._state.evictions.rights(job, self._state.tenants.root))):
            return False
        scopes = self._draft.neighbours.enclosures(job.tasks) or [self._state.nodes.everything]
        options = [option for scope in scopes if (option := self._place(job, scope, units))]
        options.sort(key=lambda option: _harm(option[1]))
        return any(self._greedy.attempt(start) for start, _ in options)

    def _units(self, rights: Rights) -> _Units:
        state = self._state
        if (exposed := frozenset(state.evictions.exposed_to(rights))) not in self._known:
            groups = [job.tasks for job in state.running if not job.gang]
            groups += [tuple(gang.running) for gang in state.gangs.values() if gang.running]
            units = [
                _Unit(
                    tasks,
                    state.accounts.held_by(tasks),
                    max(work.priority for work in tasks),
                    max(work.runtime(state.now) for work in tasks),
                )
                for tasks in groups
                if all(
                    state.evictions.exposures[w] in exposed and state.is_evictable(w) for w in tasks
                )
            ]
            by_node: dict[int, list[_Unit]] = defaultdict(list)
            for unit in sorted(units, key=lambda unit: (-unit.priority, -unit.runtime)):
                for node in {work.node for work in unit.tasks} - {NOWHERE}:
                    by_node[node].append(unit)
            self._known[exposed] = by_node
        return self._known[exposed]

    def _place(self, job: Job, scope: NodeSet, units: _Units) -> tuple[Start, list[_Unit]] | None:
        """Each member takes free room, or else the node of least harm. The draft is kept."""
        greedy, draft = self._greedy, self._draft
        chosen: dict[Work, int] = {}
        taken: list[_Unit] = []
        for work in greedy.largest_first(job):
            if not (choice := self._choose(job, work, scope, units)):
                break
            chosen[work], going = choice
            taken += going
            for victim in _tasks(going):
                draft.evict(victim, job)
                greedy.arrays.evict(victim)
            greedy.place_on_trial(work, chosen[work])
        victims = _tasks(taken)
        for victim in victims:
            greedy.arrays.evict(victim, -1)
        if len(chosen) == len(job.tasks):
            # The kernel refuses a victim that only an earlier member needed, or an elastic
            # gang that could have shrunk.
            posted = self._state.accounts.posted_by(chosen.items())
            spare(draft, victims, posted, chosen, greedy.costs)
        for victim in victims:
            draft.restore(victim)
        nodes = greedy.end_trial(job, chosen)
        return (Start(job, nodes, tuple(victims)), taken) if nodes else None

    def _choose(
        self, job: Job, work: Work, scope: NodeSet, units: _Units
    ) -> tuple[int, list[_Unit]] | None:
        free = self._greedy.best_node(job, work, scope)
        if free is not None and self._victims_on(free, job, work, ()) is not None:
            return free, []
        neighbours = self._draft.neighbours
        scope &= self._state.eligible(work)
        scope &= neighbours.meeting_affinity(work) & neighbours.within_skew(work)
        options = [
            (node, going)
            for node in sorted(units)
            if contains(scope, node)
            and (going := self._victims_on(node, job, work, units[node])) is not None
        ]
        return min(options, key=lambda option: _harm(option[1]), default=None)

    def _victims_on(
        self, node: int, job: Job, work: Work, units: Sequence[_Unit]
    ) -> list[_Unit] | None:
        """Remove them all, then put back each that the task still fits beside, in order."""
        draft, accounts = self._draft, self._state.accounts
        units = [unit for unit in units if self._is_in_play(unit, job)]
        rivals = set(draft.neighbours.clashes(work, node))
        if rivals and not rivals.issubset(_tasks(units)):
            return None
        postings = accounts.postings(work, node)
        used = {account: draft.used.get(account, 0) for account in postings}
        for unit in units:
            add_to(used, unit.held, -1)
        if any(accounts.exceeded(used, postings)):
            return None
        going = []
        for unit in units:
            add_to(used, unit.held)
            if not rivals.isdisjoint(unit.tasks) or any(accounts.exceeded(used, postings)):
                add_to(used, unit.held, -1)
                going.append(unit)
        return going

    def _is_in_play(self, unit: _Unit, job: Job) -> bool:
        """Neither evicted already, nor a gang that this plan adds to."""
        draft, gang = self._draft, self._state.job_of[unit.tasks[0]].gang
        if gang and (gang is job.gang or any(work in draft.placed for work in gang.waiting)):
            return False
        return not any(work in draft.gone for work in unit.tasks)


def _tasks(units: Sequence[_Unit]) -> list[Work]:
    return [work for unit in units for work in unit.tasks]


def _harm(units: Sequence[_Unit]) -> tuple[int, ...]:
    """kube-scheduler's order of nodes: the least is taken."""
    if not units:
        return ()
    highest, longest_run = max((unit.priority, unit.runtime) for unit in units)
    priorities = sum((unit.priority + _PRIORITY_OFFSET) * len(unit.tasks) for unit in units)
    return highest, priorities, len(_tasks(units)), longest_run
