"""The solver as a long-running loop consults it: never for long, and never trusted to return."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

from msgspec.structs import replace

from apportion.core.commit.holds import holds_of
from apportion.core.commit.kernel import commit
from apportion.core.cycle import Outcome, Proposer
from apportion.core.reservations.calendar import Calendar
from apportion.core.reservations.promises import Scout
from apportion.core.state.jobs import Job
from apportion.core.state.state import State
from apportion.core.wakeups import next_wakeup
from apportion.solver.quick import propose_quickly
from apportion.solver.search import propose
from apportion.spec.model.events import Promised
from apportion.spec.model.proposal import Offer, Proposal, ProposedStart, Refusal

Solver = Callable[[State, float], Proposal]
"""Takes a time limit in seconds."""

LONG_QUEUE = 1000

_SECONDS_PER_TASK = 0.05
_MOST_DROPPED = 8
_STILL_SOLVING = Proposal()
_log = logging.getLogger(__name__)


def solve(state: State, time_limit: float) -> Proposal:
    """One greedy pass, and then a search unless that pass is enough or leaves no time for one."""
    begin, quick = time.monotonic(), propose_quickly(state)
    if not any(start.victims for start in quick.starts):
        if len(quick.starts) == sum(job.ready for job in state.waiting):
            return quick
        if quick.starts and time.monotonic() - begin > time_limit / 2:
            return quick
    if len(state.waiting) > LONG_QUEUE:
        return _search_among_few(state, quick, time_limit)
    return propose(state, time_limit)


def _search_among_few(state: State, quick: Proposal, time_limit: float) -> Proposal:
    """A search would spend its time failing once more to start each plain job of a long queue.

    So it sees only the jobs that the greedy pass started, and those that such a pass can miss.
    """
    started = _started(quick)
    intricate = [
        job
        for job in state.waiting
        if (job.gang or job.tasks[0] in state.ties) and job.ready and job.name not in started
    ]
    at_stake = sum(len(job.tasks) for job in intricate)
    at_stake += sum(len(start.nodes) for start in quick.starts if start.victims)
    if not at_stake:
        return quick
    holds = holds_of(state)
    jobs = [*intricate, *state.promises, *(start.job for start in holds.nominations)]
    jobs += [hold.job for hold in holds.guarantees]
    shown = started | {work.name for job in jobs for work in job.tasks}
    tasks = {n: t for n, t in state.cluster.tasks.items() if t.node or t.gang or n in shown}
    few = State(replace(state.cluster, tasks=tasks), state.policy, state.now, state)
    searched = Proposal(propose(few, min(time_limit, at_stake * _SECONDS_PER_TASK)).starts)
    is_worse = _started(searched) < started or isinstance(commit(state, searched), Refusal)
    return quick if is_worse else searched


def _started(proposal: Proposal) -> set[str]:
    return {name for start in proposal.starts for name in start.nodes}


def is_undecided(outcome: Outcome) -> bool:
    """Whether the solver was still at work. Why jobs wait is then not worth working out."""
    return outcome.proposal is _STILL_SOLVING


class Advisor:
    """A proposer that waits half a tick at most. A later answer serves a later cycle."""

    def __init__(self, solver: Solver, time_limit: float, wake: Callable[[], None]) -> None:
        self._solver, self._time_limit, self._wake = solver, time_limit, wake
        self._late: Future[Proposal] | None = None
        self._asked_of: State | None = None
        self.answered = True  # Whether the last proposal was the solver's, for those very facts.
        self.failures = 0

    def __call__(self, state: State) -> Proposal:
        self.answered = not state.waiting
        if (answer := self._late) is not None:
            if not answer.done():
                return _STILL_SOLVING if state.waiting else Proposal(optimal=True)
            self._late, proposal = None, self._result(answer)
            if self._asked_of and _is_as_good(self._asked_of, state):
                self.answered = answer.exception() is None and not proposal.starts
                return still_valid(state, proposal)
            self._wake()  # To ask about what has changed.
            return Proposal(still_valid(state, proposal).starts)
        if not state.waiting:
            return Proposal(optimal=True)
        answer = self._ask(state)
        if not wait([answer], timeout=state.policy.tick / 2).done:
            self._late, self._asked_of = answer, state
            answer.add_done_callback(lambda _: self._wake())
            return _STILL_SOLVING
        self.answered = answer.exception() is None
        return self._result(answer)

    def _ask(self, state: State) -> Future[Proposal]:
        answer: Future[Proposal] = Future()

        def work() -> None:
            try:
                answer.set_result(self._solver(state, min(self._time_limit, state.policy.tick / 4)))
            except Exception as error:
                answer.set_exception(error)

        # Not an executor's thread, for which the process would wait at its exit.
        threading.Thread(target=work, name="solver", daemon=True).start()
        return answer

    def _result(self, answer: Future[Proposal]) -> Proposal:
        if error := answer.exception():
            self.failures += 1
            _log.error("the solver failed; please report this", exc_info=error)
            return Proposal()
        return answer.result()


def _is_as_good(earlier: State, state: State) -> bool:
    """Whether an answer for the earlier state is one for this."""
    alarm = next_wakeup(earlier)
    in_time = alarm is None or state.now < alarm
    return in_time and earlier.has_same_facts(state)


def still_valid(state: State, proposal: Proposal) -> Proposal:
    """As much of a proposal for an earlier state as the kernel accepts in this one."""
    starts = [start for start in proposal.starts if _is_current(state, start)]
    for _ in range(_MOST_DROPPED):
        whole = len(starts) == len(proposal.starts)
        candidate = proposal if whole else Proposal(tuple(starts))
        if not starts or not isinstance(refusal := commit(state, candidate), Refusal):
            return candidate
        kept = [start for start in starts if refusal.task not in (*start.nodes, *start.victims)]
        starts = kept if len(kept) < len(starts) else []
    return Proposal()


def _is_current(state: State, start: ProposedStart) -> bool:
    tasks = state.cluster.tasks
    return all(name in tasks and not tasks[name].node for name in start.nodes) and all(
        name in tasks and tasks[name].node and not tasks[name].terminating for name in start.victims
    )


def replay(outcome: Outcome) -> tuple[Proposer, Scout]:
    """What the solver said in one cycle, for a cycle on newer state. Neither of them searches."""
    offers = {e.job: Offer(e.due, e.nodes) for e in outcome.events if isinstance(e, Promised)}

    def scout(calendar: Calendar, job: Job) -> Offer | None:
        offer = offers.get(job.name)
        return offer and Offer(max(offer.due, calendar.state.now), offer.nodes)

    return lambda state: still_valid(state, outcome.proposal), scout
