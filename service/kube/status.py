"""The status page of `apportion kube`, drawn from the last cycle."""

import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from itertools import islice

from apportion.core.cycle import Outcome
from apportion.core.explain.report import tenant_uses
from apportion.core.explain.waiting import why_waiting
from apportion.core.state.state import State
from apportion.service import status_page
from apportion.service.advisor import is_undecided
from apportion.service.kube.probes import Answer
from apportion.service.loop import Adapter
from apportion.service.wire.jobs import Job
from apportion.service.wire.nodes import NodeState, NodeView
from apportion.service.wire.status import Preempted, Share, Status
from apportion.spec.model.amounts import SLOTS, Amounts, total
from apportion.spec.model.cluster import Node
from apportion.spec.model.constraints import CORDON
from apportion.spec.output.phrases import show
from apportion.spec.output.units import show_time
from apportion.spec.output.vocabulary import KUBE

_QUEUE_SHOWN, _PREEMPTIONS_SHOWN = 200, 50
_FRESH_SECONDS = 2.0  # However often it is asked for, drawing must leave time to schedule.
_STATES: dict[str, NodeState] = {
    "node.kubernetes.io/unreachable": "silent",
    "node.kubernetes.io/not-ready": "silent",
    CORDON.key: "cordoned",
    "node.kubernetes.io/memory-pressure": "pressure",
    "node.kubernetes.io/disk-pressure": "pressure",
    "node.kubernetes.io/pid-pressure": "pressure",
}


class StatusPage:
    """Stands between the loop and its adapter, and keeps what the page shows."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._recent: deque[Preempted] = deque(maxlen=_PREEMPTIONS_SHOWN)
        self._shown: tuple[Outcome, tuple[Preempted, ...]] | None = None
        self._drawing = threading.Lock()
        self._page, self._fresh_until = b"", 0.0

    def observe(self, now: int) -> State | None:
        if (facts := self._adapter.observe(now)) is None:
            self._shown = None
        return facts

    def apply(self, outcome: Outcome) -> Outcome | None:
        if committed := self._adapter.apply(outcome):
            self._recent.extendleft(_preemptions(committed))
            if not is_undecided(outcome):
                self._shown = committed, tuple(self._recent)
        return committed

    def page(self) -> Answer:
        with self._drawing:
            if (shown := self._shown) is None:
                return Answer(b"this replica is not scheduling; ask the leader\n", status=503)
            if time.monotonic() >= self._fresh_until:
                self._page = status_page.render(status_of(*shown, int(time.time()))).encode()
                self._fresh_until = time.monotonic() + _FRESH_SECONDS
            return Answer(self._page, "text/html; charset=utf-8")


def status_of(outcome: Outcome, preemptions: tuple[Preempted, ...], now: int) -> Status:
    """The cluster as the cycle found it. A job runs once it is bound, so a nominee waits."""
    state = outcome.before
    running = Counter(vertex.name for job in state.running for vertex in job.tenant.path)
    waiting = Counter(vertex.name for job in state.waiting for vertex in job.tenant.path)
    requests: defaultdict[str | None, list[Amounts]] = defaultdict(list)
    for task in state.cluster.tasks.values():
        requests[task.node].append(task.request)
    shares = (
        Share(
            tenant=use.tenant,
            parent=use.parent,
            held=_without_slots(use.before),
            guarantee=dict(use.guarantee),
            limit=dict(use.limit),
            running=running[use.tenant],
            waiting=waiting[use.tenant],
        )
        for use in tenant_uses(outcome)
    )
    return Status(
        now=show_time(now),
        policy_version=0,
        jobs={"running": len(state.running), "pending": len(state.waiting)},
        capacity=dict(state.nodes.totals),
        shares=tuple(shares),
        queue=tuple(islice(_queue(outcome), _QUEUE_SHOWN)),
        nodes=tuple(_node(node, requests[node.name]) for node in state.nodes.all),
        preemptions=preemptions,
    )


def _queue(outcome: Outcome) -> Iterator[Job]:
    diagnoses = {job.name: diagnosis for job, diagnosis in why_waiting(outcome).items()}
    for job in sorted(outcome.before.waiting, key=lambda j: (-j.priority, j.created, j.name)):
        first, why = job.tasks[0], diagnoses.get(job.name)
        placed = outcome.placed.get(first)
        yield Job(
            name=(job.gang.name if job.gang and job.tasks[1:] else job.name).partition("/")[2],
            tenant=first.task.namespace,  # The page writes it before the name, as kubectl would.
            run=1,
            state="pending",
            attempt=0,
            generation=1,
            observed_generation=1,
            class_name=first.class_name or None,
            tasks=len(job.tasks),
            request=_without_slots(first.request),
            submitted=show_time(job.since),
            reason=why.reason if why else None,
            message=show(why.cause, KUBE)
            if why
            else f"Room is held on {placed.node}."
            if placed
            else "",
            start_by=show_time(why.start_by) if why and why.start_by else None,
        )


def _node(node: Node, requests: list[Amounts]) -> NodeView:
    taints = {taint.key for taint in node.taints}
    key = next((key for key in _STATES if key in taints), "")
    return NodeView(
        name=node.name,
        state=_STATES.get(key, "ready"),
        cordoned=CORDON.key in taints,
        resources=dict(node.allocatable),
        used=total(requests),
        tasks=len(requests),
        message="" if key == CORDON.key else key,
    )


def _preemptions(outcome: Outcome) -> Iterator[Preempted]:
    for event in outcome.evicted.values():
        namespace, _, name = event.task.partition("/")
        yield Preempted(
            at=show_time(event.at),
            tenant=namespace,
            job=name,
            nodes=(event.node,),
            reason=event.reason.value,
            for_job=event.for_task,
        )


def _without_slots(amounts: Amounts) -> dict[str, int]:
    return {key: amount for key, amount in amounts.items() if key != SLOTS}
