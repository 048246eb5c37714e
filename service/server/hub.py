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
from apportion.service.server.display.reasons import Reasons
from apportion.service.server.errors import RequestError
from apportion.service.server.http.handover import Handover
from apportion.service.server.leader import attempts, nodes, policies, rollout_guards, submissions
from apportion.service.server.leader.leader_thread import PATIENCE, Desk
from apportion.service.server.leader.long_poll import Bells
from apportion.service.server.leader.office import Office
from apportion.service.server.logs import Logs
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


class Hub:
    """Make it on the event loop's thread."""

    def __init__(self, ledger: Ledger, settings: Settings, first_token: str) -> None:
        self.settings, self.first_digest = settings, access.digest(first_token)
        self.bells, self.logs, self.metrics = Bells(), Logs(settings.logs), ServerMetrics()
        self.workers = Workers(
            settings.plan.__module__, "apportion.service.server.http.application"
        )
        self.explaining = asyncio.Semaphore()
        clock = Clock()
        self.desk = Desk(ledger, clock, settings.lease, self)
        self.reasons = Reasons(self.desk)
        scheduling = Scheduling(self.desk, self.reasons)
        self.loop = WatchedLoop(
            scheduling, self.metrics, time_limit=settings.time_limit, clock=clock
        )
        self._events = asyncio.get_running_loop()
        self._handover = Handover()
        self._stale_logs: list[str] = []

    async def ask(self, lane: str, errand: Callable[[Office], _Answer]) -> _Answer:
        """Whatever it has read or changed is durable by the time that this returns."""
        try:
            return await self._handover.result(self.desk.ask(lane, errand), PATIENCE)
        except TimeoutError:
            raise RequestError("unavailable", "the ledger does not answer; try again") from None

    def is_pressed(self, office: Office) -> bool:
        """Whether a cycle is under way that a newcomer may be waiting for."""
        return self.loop.in_turn and office.now <= office.newcomer_at + _PRESSING_SECONDS

    def begin(self, office: Office) -> None:
        self._stale_logs = []
        policies.begin(office, self.settings.policy)

    def tend(self, office: Office) -> None:
        attempts.expire_leases(office)
        nodes.tend(office)
        rollout_guards.note_delays(office)
        submissions.forget_ended_tasks(office)
        dropped = office.runs.drop_ended(office.now - self.settings.keep, _DROPPED_AT_ONCE)
        self._stale_logs += [run.key for run in dropped]

    def close_batch(self, office: Office) -> None:
        for wire, cause in office.trips:
            if wire == "duplicate_execution":
                self.metrics.duplicates.inc()
                _log.error("an attempt has outlived its lease: %r", cause)
        if policies.enforce_guard(office):
            self.metrics.rollbacks.inc()

    def stored(self, office: Office) -> None:
        if news := office.news:
            office.news = set()
            self._events.call_soon_threadsafe(self.bells.ring, news)
        if office.stirred or (office.lengthened and self.loop.is_rested):
            office.stirred = office.lengthened = False
            self.loop.wake()
        if keys := self._stale_logs:
            self._stale_logs = []
            threading.Thread(target=self.logs.drop, args=[keys], daemon=True).start()
