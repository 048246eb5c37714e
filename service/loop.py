"""The one cycle on the real clock, for whatever meets the Adapter protocol."""

import logging
import math
import threading
import time
from collections.abc import Callable
from typing import Protocol

from apportion.core.alarms import alarms
from apportion.core.cycle import Outcome, run_cycle
from apportion.core.state.state import State
from apportion.core.wakeups import next_wakeup
from apportion.service.advisor import Advisor, Solver, is_undecided
from apportion.service.metrics import Metrics
from apportion.solver.scout import SCOUT_SHARE, EarliestScout
from apportion.solver.search import propose
from apportion.spec.model.events import Event, Placed

DEFAULT_TIME_LIMIT = 1.0

_LONGEST_SLEEP = 10
_PAUSE_AFTER_FAILURE = 1.0
_STALLED_AFTER = 120.0
_ALARMS = {
    "overdue": "was still waiting after the time by which it was promised to start",
    "passed_over": "was next in its lane and fits, but got no promise; please report this",
}
_log = logging.getLogger(__name__)


class Adapter(Protocol):
    """The loop's thread calls both methods. Between the two it solves, and holds no lock."""

    def observe(self, now: int) -> State | None:
        """The state, which must never change once returned; None while another process leads.

        It is called at each wake and at least each tick, even when no cycle follows.
        """

    def apply(self, outcome: Outcome) -> Outcome | None:
        """Store and carry out a cycle. Returns what was committed, or None if nothing could be.

        The facts may have moved on: `advisor.replay` runs the cycle again on newer ones.
        """


class Loop:
    """Runs a cycle when the facts or the time could change its result, and otherwise sleeps."""

    def __init__(
        self,
        adapter: Adapter,
        metrics: Metrics,
        *,
        time_limit: float = DEFAULT_TIME_LIMIT,
        solver: Solver = propose,
        clock: Callable[[], float] = time.time,
        give_way: Callable[[], None] = lambda: None,
    ) -> None:
        """`give_way` is called before each turn, and may hold it up for more pressing work."""
        self._give_way = give_way
        self._adapter, self._metrics, self._clock = adapter, metrics, clock
        self._scout_seconds = time_limit * SCOUT_SHARE
        self._advisor = Advisor(solver, time_limit, self.wake)
        self._woken, self._stopped = threading.Event(), threading.Event()
        self._now = 0
        self._last: State | None = None
        self._idle_until: float = 0  # While the facts stay those of `_last`.
        self._turned_at = time.monotonic()
        self.ready = False  # Whether it leads, and its last turn ended well.

    @property
    def alive(self) -> bool:
        """False once it has stopped, or no turn has ended well for two minutes."""
        return not self._stopped.is_set() and time.monotonic() < self._turned_at + _STALLED_AFTER

    def wake(self) -> None:
        """Say that the facts may have changed. Any thread may, as often as it likes."""
        if not self._woken.is_set():
            self._woken.set()

    def stop(self) -> None:
        """`run` returns once the turn in hand is over."""
        self._stopped.set()
        self._woken.set()

    def run(self) -> None:
        while True:
            self._give_way()
            self._woken.clear()
            if self._stopped.is_set():
                break
            try:
                pause = self.turn()
            except Exception:
                _log.exception("a cycle failed, and will be tried again")
                self.ready, self._idle_until = False, 0
                self._metrics.failed("cycle")
                self._stopped.wait(_PAUSE_AFTER_FAILURE)
            else:
                self._woken.wait(pause)
        self.ready = False

    def turn(self) -> float:
        """Observe, and run a cycle if one is needed. Returns the seconds until the next turn."""
        begin = self._clock()
        now = self._now = max(self._now, int(begin))  # A clock that steps back undoes nothing.
        state = self._adapter.observe(now)
        self._metrics.lead(state is not None)
        self._metrics.chargeback.observe(state)
        pause: float = _LONGEST_SLEEP
        if state is None:
            self._last = None
        else:
            changed = not (self._last and self._last.has_same_facts(state))
            if changed or now >= self._idle_until:
                self._cycle(state, changed=changed)
            self._metrics.passed(begin)
            due = self._idle_until if self._idle_until > now else math.inf
            pause = min(pause, min(due, now + state.policy.tick) - max(now, self._clock()))
        self.ready, self._turned_at = state is not None, time.monotonic()
        return max(0, pause)

    def _cycle(self, state: State, *, changed: bool) -> None:
        begin, self._last, self._idle_until = time.monotonic(), state, 0
        committed = self._adapter.apply(outcome := self._decide(state))
        if refusal := outcome.refusal or (committed and committed.refusal):
            _log.error("a decision was refused, and dropped; please report this: %s", refusal)
            self._metrics.refused()
        if committed is None:
            return
        self._metrics.record(committed, time.monotonic() - begin)
        for alarm in alarms(committed):
            _log.error("%s %s", alarm.job, _ALARMS[alarm.kind])
            self._metrics.alarm(alarm.kind)
        if not is_undecided(outcome):
            self._metrics.show(committed)
        if events := outcome.events + committed.events:
            if changed:  # Or an adapter that loses events would make the loop spin.
                self.wake()
            if self._advisor.answered and all(map(_is_nomination, events)):
                self._idle_until = state.now + state.policy.tick  # Each cycle would repeat them.
        elif self._advisor.answered and not refusal:
            self._idle_until = next_wakeup(state) or math.inf

    def _decide(self, state: State) -> Outcome:
        failures = self._advisor.failures
        try:
            outcome = run_cycle(state, self._advisor, EarliestScout(self._scout_seconds))
        except Exception:
            _log.exception("the cycle failed with the solver, so it is run without")
            self._metrics.failed("solver")
            self._advisor.answered = False
            return run_cycle(state, None)
        if self._advisor.failures > failures:
            self._metrics.failed("solver")
        return outcome


def _is_nomination(event: Event) -> bool:
    return isinstance(event, Placed) and bool(event.after)
