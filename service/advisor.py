"""The solver as a long-running loop consults it: never for long, and never trusted to return."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from apportion.core.commit.kernel import commit
from apportion.core.cycle import Outcome, Proposer
from apportion.core.reservations.calendar import Calendar
from apportion.core.reservations.promises import Scout
from apportion.core.state.jobs import Job
from apportion.core.state.state import State
from apportion.core.wakeups import next_wakeup
from apportion.spec.model.events import Promised
from apportion.spec.model.proposal import Offer, Proposal, ProposedStart, Refusal

Solver = Callable[[State, float], Proposal]
"""Takes a time limit in seconds."""

_MOST_DROPPED = 8
_STILL_SOLVING = Proposal()
_log = logging.getLogger(__name__)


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
        kept = [
            start for start in starts if refusal.task not in (*start.allocations, *start.victims)
        ]
        starts = kept if len(kept) < len(starts) else []
    return Proposal()


def _is_current(state: State, start: ProposedStart) -> bool:
    tasks = state.cluster.tasks
    return all(name in tasks and not tasks[name].node for name in start.allocations) and all(
        name in tasks and tasks[name].node and not tasks[name].terminating for name in start.victims
    )


def replay(outcome: Outcome) -> tuple[Proposer, Scout]:
    """What the solver said in one cycle, for a cycle on newer state. Neither of them searches."""
    offers = {e.job: Offer(e.due, e.nodes) for e in outcome.events if isinstance(e, Promised)}

    def scout(calendar: Calendar, job: Job) -> Offer | None:
        offer = offers.get(job.name)
        return offer and Offer(max(offer.due, calendar.state.now), offer.nodes)

    return lambda state: still_valid(state, outcome.proposal), scout
