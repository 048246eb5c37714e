"""The server as the loop sees it: a snapshot to solve on, and a commit against what is newer."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from typing import TypeVar

from apportion.core.cycle import Outcome
from apportion.core.state.state import State
from apportion.service.advisor import is_undecided, replay
from apportion.service.loop import Loop
from apportion.service.server.display.reasons import ReasonWorker
from apportion.service.server.errors import RequestError
from apportion.service.server.leader import attempts, budgets, rollout_guards
from apportion.service.server.leader.leader_thread import PATIENCE, LeaderThread
from apportion.service.server.leader.server_state import ServerState

_Answer = TypeVar("_Answer")
_LEAST_GAP = 0.03  # Between looks, so that a flood's requests are seen many at a time.
_REST, _MOST_REST = 5, 5.0  # Times as long as the last cycle took, and seconds.


class WatchedLoop(Loop):
    in_turn = False
    _rested_at = 0.0

    @property
    def is_rested(self) -> bool:
        """Whether a cycle may be spent on jobs that have only lengthened a long queue."""
        return not self.in_turn and time.monotonic() >= self._rested_at

    def turn(self) -> float:
        began, self.in_turn = time.monotonic(), True
        try:
            return super().turn()
        finally:
            now = time.monotonic()
            self._rested_at, self.in_turn = now + min(_REST * (now - began), _MOST_REST), False


class Scheduling:
    def __init__(self, leader_thread: LeaderThread, reasons: ReasonWorker) -> None:
        self._leader_thread, self._reasons = leader_thread, reasons
        self._looked_at = 0.0

    def observe(self, now: int) -> State | None:
        time.sleep(max(0, self._looked_at + _LEAST_GAP - time.monotonic()))
        self._looked_at = time.monotonic()
        return self._ask(partial(_state, now))

    def apply(self, outcome: Outcome) -> Outcome | None:
        committed = self._ask(partial(_commit, outcome))
        if committed and not is_undecided(outcome):
            self._reasons.offer(outcome)
        if len(outcome.before.waiting) > len(outcome.draft.entries):
            _load_the_search()
        return committed

    def _ask(self, operation: Callable[[ServerState], _Answer]) -> _Answer | None:
        with suppress(RequestError, TimeoutError):
            return self._leader_thread.ask("the loop", operation).result(PATIENCE)
        return None


@cache
def _load_the_search() -> None:
    """Once jobs wait, an urgent one may need it. Importing it takes longer than most searches."""
    threading.Thread(
        target=import_module, args=["apportion.solver.cpsat.queries"], daemon=True
    ).start()


def _state(now: int, server: ServerState) -> State:
    budgets.refresh(server)
    return server.books.state_at(now, abridged=True)


def _commit(outcome: Outcome, server: ServerState) -> Outcome | None:
    if outcome.before.policy != server.books.policy or server.leader.widen(outcome):
        server.needs_cycle = True
        return None
    if not outcome.events:
        return outcome
    leader, before = server.leader, outcome.before
    if before.has_same_facts(_state(server.now, server)) and before.now == server.now:
        committed = leader.commit(outcome)
    else:
        committed = leader.decide(server.now, *replay(outcome), abridged=True)
    attempts.follow(server, committed)
    rollout_guards.note_promises(server, committed)
    return committed
