"""What a set of victims costs (rule 6)."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy

from apportion.core.memo import memoized
from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.core.state.rights import Exposure
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.tenants import Tenant

Cost = tuple[int, ...]
"""One figure for each objective, the most important first."""

TIER = 2**40
"""A victim's level is its priority, plus this for each tier: more than priorities differ by."""


@memoized
def tiers_of(state: State) -> Mapping[Work, int]:
    """Expired loans go first (-1). Guest daemons and jobs that opt out go last (1)."""
    tiers = {work: -1 for job in state.loans.expired for work in job.tasks}
    last = (w for w in state.staying if w.task.opts_out or (w.guest and w.task.immovable))
    marked = {state.job_of[work] for work in last}
    return tiers | {work: 1 for job in marked if state.is_preemptible(job) for work in job.tasks}


class Costs:
    """Whose work is `own` depends on the jobs that start: `starting` names them."""

    def __init__(self, state: State) -> None:
        self._state, self.by_work = state, state.policy.victim_cost == "work"
        self.strangers_weight = state.policy.own_victim_weight
        self._tiers = tiers_of(state)
        self._highest: dict[Tenant, int] = {}  # The priority of each tenant's best starting job.
        levels: dict[int, set[int]] = {1: set(), 0: set(), -1: set()}
        levels[0] = {work.priority for work in state.staying if work not in self._tiers}
        for work, tier in self._tiers.items():
            levels[tier].add(self.level(work))
        # An objective is a level's tasks, or None for lost work.
        objectives: list[int | None] = []
        self._work_at: dict[int, int] = {}  # By tier.
        for tier, own in levels.items():
            if self.by_work and (own or not tier):
                self._work_at[tier] = len(objectives)
                objectives.append(None)
            objectives += sorted(own, reverse=True)
        if not self.by_work:
            self._work_at = dict.fromkeys(levels, len(objectives))
            objectives.append(None)
        self._size = len(objectives)
        self._tasks_at = {level: at for at, level in enumerate(objectives) if level is not None}
        # How many of the objectives `optimal` speaks of.
        self.decisive = max(self._work_at.values()) + self.by_work

    @property
    def counts_plainly(self) -> bool:
        """Whether the cheapest victims are also the fewest, priority by priority."""
        if self.by_work or self._tiers:
            return False
        return self.strangers_weight == 1 or len(set(map(self.weight, self._state.running))) < 2

    def starting(self, jobs: Iterable[Job]) -> "Costs":
        """The costs in a plan that starts just these jobs."""
        if self.strangers_weight == 1:
            return self
        costs = copy(self)
        costs._highest = {}
        for job in jobs:
            costs._highest[job.tenant] = max(
                job.priority, costs._highest.get(job.tenant, job.priority)
            )
        return costs

    def weight(self, running: Job | Exposure) -> int:
        own = self._highest.get(running.tenant, running.priority) > running.priority
        return 1 if own else self.strangers_weight

    def level(self, work: Work) -> int:
        return work.priority + TIER * self._tiers.get(work, 0)

    def rank(self, work: Work) -> int:
        """No number of victims of lower ranks costs as much as one of this rank."""
        return self._tiers.get(work, 0) if self.by_work else self.level(work)

    def of(self, victims: Iterable[Work]) -> Cost:
        state, cost = self._state, [0] * self._size
        for work in victims:
            weight = self.weight(state.job_of[work])
            cost[self._tasks_at[self.level(work)]] += weight
            cost[self._work_at[self._tiers.get(work, 0)]] += weight * state.lost_work(work)
        return tuple(cost)

    def of_plan(self, starts: Sequence[Start]) -> Cost:
        return self.starting(start.job for start in starts).of(victims_of(starts))


def victims_of(starts: Iterable[Start]) -> list[Work]:
    return [victim for start in starts for victim in start.victims]
