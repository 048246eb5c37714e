"""Which of the tasks that have reached their maximum runtime on a cluster are stopped now."""

from collections import defaultdict

from apportion.core.cycle import Outcome
from apportion.core.state.observed.facts import Facts
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.cluster import real_budgets
from apportion.spec.model.events import TimedOut
from apportion.spec.model.tenants import common_depth


def spared(facts: Facts, outcome: Outcome) -> set[str]:
    """A disruption budget loses one task, or one gang, at a time."""
    state, left = outcome.before, set()
    units: dict[object, list[Work]] = defaultdict(list)
    for work in (state.works[e.task] for e in outcome.events if isinstance(e, TimedOut)):
        # The cluster enforces a task's own deadline, and leaves the task to be looked at.
        if (
            work.task.max_runtime == work.max_runtime
            or state.now < facts.tracked[work.name].left_until
        ):
            left.add(work.name)
        else:
            gang = state.job_of[work].gang
            units[gang if gang and gang.is_joint else work].append(work)
    queues: dict[str, list[list[Work]]] = defaultdict(list)
    for works in sorted(units.values(), key=lambda works: (_latest(state, works), works[0].name)):
        if budgets := [budget for work in works for budget in real_budgets(work.task.budgets)]:
            queues[min(budgets)].append(works)
    for budget, queue in queues.items():
        for works in queue[_is_due(facts, state, budget, queue) :]:
            if state.now < _latest(state, works) and not _is_awaited(state, works):
                left.update(work.name for work in works)
    return left


def _latest(state: State, works: list[Work]) -> int:
    """A budget delays a stop no longer than it delays a reclaim."""
    return min(w.started + (w.max_runtime or 0) for w in works) + state.policy.reclaim_delay


def _is_due(facts: Facts, state: State, budget: str, queue: list[list[Work]]) -> bool:
    """Once the budget has recovered from the last stop, or else at even intervals."""
    if not (last := facts.last_time_outs.get(budget)):
        return True
    is_gone = not (last.task in facts.tasks and facts.tasks[last.task].terminating)
    if is_gone and state.cluster.budgets.get(budget):
        return True
    return state.now >= last.at + (_latest(state, queue[0]) - last.at) // len(queue)


def _is_awaited(state: State, works: list[Work]) -> bool:
    """Whether a promise may count on their nodes or their limits before they would be gone."""
    nodes, tenant = {work.task.node for work in works}, works[0].tenant
    end = _latest(state, works) + max(work.grace for work in works) + state.policy.tick
    return any(
        promise.due <= end
        and (
            not nodes.isdisjoint(promise.nodes.values())
            or common_depth(job.tenant, tenant) > 0
            or job.tenant is tenant
        )
        for job, promise in state.promises.items()
    )
