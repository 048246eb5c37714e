"""Why jobs wait, worked out on a thread of its own so that no start waits for it."""

import logging
import time
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from apportion.core.cycle import Outcome
from apportion.core.explain.diagnoses import Diagnosis
from apportion.core.explain.waiting import diagnose
from apportion.core.state.jobs import Job
from apportion.service.server.errors import RequestError
from apportion.service.server.leader import rollout_guards
from apportion.service.server.leader.leader_thread import LeaderThread
from apportion.service.server.leader.runs import job_of
from apportion.service.server.leader.server_state import ServerState
from apportion.spec.model.tenants import Tenant
from apportion.spec.output.phrases import Say
from apportion.spec.output.plan import PendingReason

MOST_DIAGNOSED = 200  # Of each tenant, in a cycle.

_BEHIND = Diagnosis(PendingReason.DEFERRED, Say.BEHIND(count=MOST_DIAGNOSED), Say.WAIT())
_REST = 9  # Times as long as the work took, so that it takes a tenth of the processor at most.
_log = logging.getLogger(__name__)


class ReasonWorker:
    def __init__(self, leader_thread: LeaderThread) -> None:
        self._leader_thread = leader_thread
        self._latest: SimpleQueue[Outcome] = SimpleQueue()

    def offer(self, outcome: Outcome) -> None:
        """It replaces any that has not been looked at."""
        with suppress(Empty):
            self._latest.get_nowait()
        self._latest.put(outcome)

    def run(self) -> None:
        while True:
            began = time.thread_time()
            try:
                self._work_out(self._latest.get())
            except RequestError:  # It no longer leads, and will run a cycle when it does.
                pass
            except Exception:
                _log.exception("why jobs wait could not be worked out; please report this")
            time.sleep(_REST * (time.thread_time() - began))

    def _work_out(self, outcome: Outcome) -> None:
        front, behind = _split(outcome)
        waiting = diagnose(outcome, front)
        by_job = {job_of(job.name): each for job, each in waiting.items()}
        by_job |= {job_of(job.name): _BEHIND for job in behind}
        short = rollout_guards.short_of_guarantee(outcome, waiting)
        self._leader_thread.ask("the reasons", partial(_publish, by_job, short))


def _split(outcome: Outcome) -> tuple[list[Job], list[Job]]:
    """The jobs that get a reason of their own, and the rest."""
    seen: Counter[Tenant] = Counter()
    front: list[Job] = []
    behind: list[Job] = []
    for job in outcome.left():
        seen[job.tenant] += 1
        is_front = seen[job.tenant] <= MOST_DIAGNOSED or job in outcome.draft.state.promises
        (front if is_front else behind).append(job)
    return front, behind


def _publish(by_job: dict[str, Diagnosis], short: set[str], server: ServerState) -> None:
    """A job behind its equals is in no cycle. It waits for the same reason as the last."""
    diagnoses: dict[Hashable, Diagnosis] = {}
    for name, diagnosis in by_job.items():
        if (run := server.runs.live.get(name)) and not run.attempt:
            diagnoses[name] = diagnosis
            if diagnosis is _BEHIND:
                diagnoses.setdefault(run.kind, diagnosis)
            elif diagnosis.start_by is None and diagnosis.reason is not PendingReason.BACKOFF:
                diagnoses[run.kind] = diagnosis
    server.diagnoses = diagnoses
    server.short_since = {tenant: server.short_since.get(tenant, server.now) for tenant in short}
