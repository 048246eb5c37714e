"""Which running tasks may be evicted so as to start again elsewhere."""

from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from apportion.core.cycle import Outcome
from apportion.core.state.nodes import NOWHERE
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.cluster import Cluster
from apportion.spec.rules import preemption


class Movable:
    """`cluster` is the outcome's aftermath. What the plan itself starts stays where it is."""

    def __init__(self, outcome: Outcome, cluster: Cluster) -> None:
        state = outcome.draft.state
        self.names = [
            work.name
            for work in state.staying
            if work.name in cluster.tasks
            and outcome.before.works[work.name].node != NOWHERE
            and work.task.owner
            and state.is_evictable(work)
            and not state.job_of[work].opts_out  # No right needs the move, so the mark stands.
            and not (work.task.unsupported or state.job_of[work].forbidden_class())
        ]
        self._budgets = State(replace(cluster, tasks={}), state.policy, state.now, state).budgets
        self._spent: Counter[str] = Counter()
        self._members = Counter(t.gang for t in cluster.tasks.values() if t.gang and t.node)
        self._quorums = {name: gang.quorum for name, gang in state.gangs.items()}

    def allows(self, works: Collection[Work]) -> bool:
        """Whether these may all go at once, beside those that are spent."""
        budgets = Counter(budget for work in works for budget in work.budgets)
        gangs = Counter(work.task.gang for work in works if work.task.gang)
        return all(
            preemption.may_disrupt(self._spent[name] + count, self._budgets[name])
            for name, count in budgets.items()
        ) and all(
            (left := self._members[name] - count) and preemption.is_whole(left, self._quorums[name])
            for name, count in gangs.items()
        )

    def spend(self, works: Collection[Work]) -> None:
        self._spent.update(budget for work in works for budget in work.budgets)
        self._members.subtract(work.task.gang for work in works if work.task.gang)
