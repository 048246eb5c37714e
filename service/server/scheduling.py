"""The server as the loop sees it: a snapshot to solve on, and a commit against what is newer."""

import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from apportion.core.cycle import Outcome
from apportion.core.diagnoses import Diagnosis
from apportion.service.advisor import replay
from apportion.service.server import attempts, budgets, tripwires
from apportion.service.server.desk import PATIENCE, Desk
from apportion.service.server.errors import RequestError
from apportion.service.server.office import Office
from apportion.service.server.runs import job_of
from apportion.spec.cluster import Cluster
from apportion.spec.plan import PendingReason
from apportion.spec.policy import Policy

_Answer = TypeVar("_Answer")
_LEAST_GAP = 0.03  # Between looks, so that a flood's requests are seen many at a time.


class Scheduling:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._looked_at = 0.0

    def observe(self, now: int) -> tuple[Cluster, Policy] | None:
        time.sleep(max(0, self._looked_at + _LEAST_GAP - time.monotonic()))
        self._looked_at = time.monotonic()
        return self._ask(_facts)

    def apply(self, outcome: Outcome) -> Outcome | None:
        committed = self._ask(partial(_commit, outcome))
        if committed:
            # Worked out here, as it may take longer than a heartbeat should wait.
            diagnoses = {job_of(job.name): each for job, each in outcome.waiting.items()}
            self._ask(partial(_publish, diagnoses, tripwires.short_of_guarantee(outcome)))
        return committed

    def _ask(self, errand: Callable[[Office], _Answer]) -> _Answer | None:
        with suppress(RequestError, TimeoutError):
            return self._desk.ask("the loop", errand).result(PATIENCE)
        return None


def _facts(office: Office) -> tuple[Cluster, Policy]:
    budgets.refresh(office)
    return office.books.abridged(), office.books.policy


def _commit(outcome: Outcome, office: Office) -> Outcome | None:
    if outcome.before.policy != office.books.policy or office.leader.widen(outcome):
        office.stirred = True
        return None
    if not outcome.events:
        return outcome
    budgets.refresh(office)
    committed = office.leader.decide(office.now, *replay(outcome), abridged=True)
    attempts.follow(office, committed)
    tripwires.note_promises(office, committed)
    return committed


def _publish(by_job: dict[str, Diagnosis], short: set[str], office: Office) -> None:
    """A job behind its equals is in no cycle. It waits for the same reason as the last."""
    diagnoses: dict[Hashable, Diagnosis] = {}
    for name, diagnosis in by_job.items():
        if (run := office.runs.live.get(name)) and not run.attempt:
            diagnoses[name] = diagnosis
            if diagnosis.start_by is None and diagnosis.reason is not PendingReason.BACKOFF:
                diagnoses[run.kind] = diagnosis
    office.diagnoses = diagnoses
    office.short_since = {tenant: office.short_since.get(tenant, office.now) for tenant in short}
