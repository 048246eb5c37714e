"""Which of the tasks that have reached their maximum runtime on a cluster are stopped now."""

from collections import defaultdict
from collections.abc import Iterator

from apportion.core.cycle import Outcome
from apportion.core.reservations.calendar import Calendar
from apportion.core.state.draft import Start
from apportion.core.state.nodes import NOWHERE, contains
from apportion.core.state.observed.facts import Facts
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.cluster import FOREVER, real_budgets
from apportion.spec.model.events import TimedOut
from apportion.spec.model.observations import DeadlineLifted
from apportion.spec.model.tenants import common_depth
from apportion.spec.rules.reservations import booking_end


def spared(facts: Facts, outcome: Outcome) -> set[str]:
    """A disruption budget loses one task, or one gang, at a time."""
    state = outcome.before
    left = {work.name for work in _left_to_the_cluster(facts, outcome)}
    units: dict[object, list[Work]] = defaultdict(list)
    for work in _overdue(outcome):
        if work.name in left or state.now < facts.tracked[work.name].left_until:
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


def lifted(facts: Facts, outcome: Outcome) -> Iterator[DeadlineLifted]:
    """A raised deadline holds from the end of the old one, if nothing counts on that."""
    if any(_is_raised(facts, work) for work in _overdue(outcome)):
        for work in _left_to_the_cluster(facts, outcome):
            if _is_raised(facts, work):
                yield DeadlineLifted(at=outcome.before.now, task=work.name)


def is_past_its_class(work: Work, now: int) -> bool:
    limit = None if work.system else work.terms.max_runtime
    return limit is not None and work.runtime(now) >= limit


def _overdue(outcome: Outcome) -> list[Work]:
    return [outcome.before.works[e.task] for e in outcome.events if isinstance(e, TimedOut)]


def _left_to_the_cluster(facts: Facts, outcome: Outcome) -> Iterator[Work]:
    """Those that are past only their own deadline, unless they overstay in room counted on."""
    state, overstaying = outcome.before, {}
    for work in _overdue(outcome):
        if is_past_its_class(work, state.now):
            continue
        end = _reported_end(facts, state, work)
        # The cluster has its time to stop it, which leaves the task to be looked at.
        is_in_time = state.now < end and not _is_raised(facts, work)
        if is_in_time or work.system or work.known_runtime is None or work.node == NOWHERE:
            yield work
        elif not _is_in_the_pool_by_its_deadline(state, work):
            overstaying[work] = end if state.now < end else FOREVER
    if overstaying:
        yield from _unclaimed(outcome, overstaying)


def _is_raised(facts: Facts, work: Work) -> bool:
    return facts.tracked[work.name].seen.task.max_runtime != work.task.max_runtime


def _reported_end(facts: Facts, state: State, work: Work) -> int:
    """When it would be gone, by the deadline that it has now."""
    if (runtime := facts.tracked[work.name].seen.task.max_runtime) is None:
        return FOREVER
    return booking_end(work.started, runtime, state.bookings.pace(work))


def _is_in_the_pool_by_its_deadline(state: State, work: Work) -> bool:
    yields = state.bookings.yields(work) and not work.task.budgets
    return contains(state.bounded_nodes, work.node) and not (work.terms.max_runtime or yields)


def _unclaimed(outcome: Outcome, ends: dict[Work, int]) -> Iterator[Work]:
    """Those that can run until their new ends, and take no room that is promised."""
    state = outcome.before.after([e for e in outcome.events if not isinstance(e, TimedOut)])
    if not state.promises:
        yield from ends
        return
    calendar = Calendar(state)
    for job, promise in state.promises.items():
        start = Start(job, state.promised_nodes(job, promise))
        calendar.book(calendar.promised_spans(start, promise.due), promise=True)
    for work in ends:
        calendar.rebook(state.works[work.name], state.now)
    for work, end in ends.items():
        claim = calendar.next_claim(state.works[work.name])
        if claim is None or claim.begin >= end:
            calendar.rebook(state.works[work.name], end)
            yield work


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
