"""Which running tasks may be evicted so as to start again elsewhere."""

from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from apportion.core.cycle import Outcome
from apportion.core.state.nodes import NOWHERE
from apportion.core.state.quorums import can_spare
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
        self._state, self._gone = state, {work.name for work in outcome.draft.gone}

    def allows(self, works: Collection[Work]) -> bool:
        """Whether these may all go at once, beside those that are spent."""
        budgets = Counter(budget for work in works for budget in work.budgets)
        going = self._gone | {work.name for work in works}
        gangs = {self._state.gangs[work.task.gang] for work in works if work.task.gang}
        return all(
            preemption.may_disrupt(self._spent[name] + count, self._budgets[name])
            for name, count in budgets.items()
        ) and all(
            can_spare(self._state, gang, gang.running, {w for w in gang.running if w.name in going})
            for gang in gangs
        )

    def spend(self, works: Collection[Work]) -> None:
        self._spent.update(budget for work in works for budget in work.budgets)
        self._gone.update(work.name for work in works)
