"""The status of the whole cluster."""

from collections import Counter
from heapq import nsmallest
from itertools import islice
from typing import get_args

from msgspec.structs import replace

from apportion.core.cycle import run_cycle
from apportion.core.explain.report import tenant_uses
from apportion.core.state.state import State
from apportion.service.server.display.views import Viewer
from apportion.service.server.leader.runs import Run
from apportion.service.server.leader.server_state import ServerState
from apportion.service.wire.jobs import JobState
from apportion.service.wire.status import Preempted, Share, Status
from apportion.spec.model.amounts import SLOTS, total
from apportion.spec.output.units import show_time

_QUEUE_SHOWN, _PREEMPTIONS_SHOWN = 200, 50


def count_jobs(server: ServerState) -> Counter[tuple[str, JobState]]:
    """By tenant and state."""
    return server.runs.results + Counter(
        (run.tenant, run.state) for run in server.runs.live.values()
    )


class Summary:
    """Taken on the leader's thread, and finished elsewhere, since shares need a cycle's work."""

    def __init__(self, server: ServerState, tenant: str | None) -> None:
        books, viewer, self._now = server.books, Viewer(server, tenant), server.now
        bound = {name: books.tasks[name] for name in books.leased()}
        self._cluster, self._policy = replace(books.cluster_of(bound), promises={}), books.policy
        self._counts, self._class_of = count_jobs(server), server.class_of
        jobs = dict.fromkeys(get_args(JobState), 0)
        for (owner, state), count in self._counts.items():
            jobs[state] += count if tenant in (None, owner) else 0
        own = (run for run in server.runs.live.values() if tenant in (None, run.tenant))
        queue = nsmallest(_QUEUE_SHOWN, (run for run in own if not run.attempt), key=self._place)
        preemptions = (
            Preempted(
                at=show_time(eviction.at),
                tenant=run.tenant,
                job=run.submission.name,
                nodes=tuple(dict.fromkeys(member.node for member in attempt.members)),
                reason=eviction.reason,
                for_job=eviction.for_job and viewer.text(eviction.for_job),
            )
            for run, attempt in reversed(server.evictions)
            if (eviction := attempt.eviction) and tenant in (None, run.tenant)
        )
        self._status = Status(
            now=show_time(server.now),
            policy_version=server.version.version,
            jobs=jobs,
            capacity=total(node.resources for node in server.nodes.values()),
            shares=(),
            queue=tuple(map(viewer.job, queue)),
            nodes=viewer.nodes(),
            preemptions=tuple(islice(preemptions, _PREEMPTIONS_SHOWN)),
        )

    def _place(self, run: Run) -> tuple[int, int]:
        terms = self._policy.classes.get(self._class_of(run))
        return -(terms.priority or 0) if terms else 0, run.record.serial

    def finish(self) -> Status:
        state = State(self._cluster, self._policy, self._now)
        running: Counter[str] = Counter()
        waiting: Counter[str] = Counter()
        for (owner, job_state), count in self._counts.items():
            if job_state in ("pending", "running", "stopping"):
                for vertex in state.tenants.find((owner, owner, None)).path:
                    (waiting if job_state == "pending" else running)[vertex.name] += count
        shares = (
            Share(
                tenant=use.tenant,
                parent=use.parent,
                held={key: amount for key, amount in use.before.items() if key != SLOTS},
                guarantee=dict(use.guarantee),
                limit=dict(use.limit),
                running=running[use.tenant],
                waiting=waiting[use.tenant],
            )
            for use in tenant_uses(run_cycle(state, None))
        )
        return replace(self._status, shares=tuple(shares))
