"""The parts of a running server, and the work that is nobody's request."""

import asyncio
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from apportion.adapters.ledger import Ledger
from apportion.service.server import access
from apportion.service.server.clock import Clock
from apportion.service.server.display.gauges import ServerMetrics
from apportion.service.server.display.reasons import ReasonWorker
from apportion.service.server.errors import RequestError
from apportion.service.server.leader import attempts, nodes, policies, rollout_guards, submissions
from apportion.service.server.leader.leader_thread import PATIENCE, LeaderThread
from apportion.service.server.leader.long_poll import LongPolls
from apportion.service.server.leader.server_state import ServerState
from apportion.service.server.logs import Logs
from apportion.service.server.result_bridge import ResultBridge
from apportion.service.server.scheduling import Scheduling, WatchedLoop
from apportion.service.server.workers import Workers
from apportion.spec.output.plan import Plan, Story

_Answer = TypeVar("_Answer")
_DROPPED_AT_ONCE = 500
_PRESSING_SECONDS = 2
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Settings:
    logs: Path
    policy: str | None  # A policy file's text.
    lease: int
    keep: int
    rate: int
    time_limit: float
    # Those of `apportion.api`, which is a layer above this one.
    plan: Callable[..., Plan]
    explain: Callable[..., Story]


class Backend:
    """Make it on the event loop's thread."""

    def __init__(self, ledger: Ledger, settings: Settings, first_token: str) -> None:
        self.settings, self.first_digest = settings, access.digest(first_token)
        self.long_polls, self.logs, self.metrics = LongPolls(), Logs(settings.logs), ServerMetrics()
        self.workers = Workers(settings.plan.__module__, "apportion.service.server.application")
        self.explaining = asyncio.Semaphore()
        clock = Clock()
        self.leader_thread = LeaderThread(ledger, clock, settings.lease, self)
        self.reasons = ReasonWorker(self.leader_thread)
        scheduling = Scheduling(self.leader_thread, self.reasons)
        self.loop = WatchedLoop(
            scheduling, self.metrics, time_limit=settings.time_limit, clock=clock
        )
        self._events = asyncio.get_running_loop()
        self._results = ResultBridge()
        self._stale_logs: list[str] = []

    async def ask(self, caller: str, operation: Callable[[ServerState], _Answer]) -> _Answer:
        """Whatever it has read or changed is durable by the time that this returns."""
        try:
            return await self._results.result(self.leader_thread.ask(caller, operation), PATIENCE)
        except TimeoutError:
            raise RequestError("unavailable", "the ledger does not answer; try again") from None

    def is_pressed(self, server: ServerState) -> bool:
        """Whether a cycle is under way that a newcomer may be waiting for."""
        return self.loop.in_turn and server.now <= server.newcomer_at + _PRESSING_SECONDS

    def begin(self, server: ServerState) -> None:
        self._stale_logs = []
        policies.begin(server, self.settings.policy)

    def tick(self, server: ServerState) -> None:
        attempts.expire_leases(server)
        nodes.tick(server)
        rollout_guards.note_delays(server)
        submissions.forget_ended_tasks(server)
        dropped = server.runs.drop_ended(server.now - self.settings.keep, _DROPPED_AT_ONCE)
        self._stale_logs += [run.key for run in dropped]

    def close_batch(self, server: ServerState) -> None:
        for trigger, cause in server.violations:
            if trigger == "duplicate_execution":
                self.metrics.duplicates.inc()
                _log.error("an attempt has outlived its lease: %r", cause)
        if policies.enforce_guard(server):
            self.metrics.rollbacks.inc()

    def stored(self, server: ServerState) -> None:
        if changed := server.changed:
            server.changed = set()
            self._events.call_soon_threadsafe(self.long_polls.notify, changed)
        if server.needs_cycle or (server.queue_grew and self.loop.is_rested):
            server.needs_cycle = server.queue_grew = False
            self.loop.wake()
        if keys := self._stale_logs:
            self._stale_logs = []
            threading.Thread(target=self.logs.drop, args=[keys], daemon=True).start()
