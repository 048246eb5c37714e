"""A cycle's outcome as a Plan."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from apportion.core.accounts import asked
from apportion.core.anomalies import anomalies
from apportion.core.cycle import Outcome
from apportion.core.jobs import Work
from apportion.core.tenants import Tenant
from apportion.spec.amounts import CPU, add_to, count_gpus
from apportion.spec.events import Evicted, Placed
from apportion.spec.plan import (
    Pending,
    Placement,
    Plan,
    Preemption,
    SolverReport,
    Summary,
    TenantUse,
)
from apportion.spec.units import show_time


def report(outcome: Outcome, seconds: float) -> Plan:
    state, refusal = outcome.draft.state, outcome.refusal
    warnings = list(anomalies(state))
    if refusal:
        cause = f"{refusal.code.name}: {refusal.task} {refusal.detail}".strip()
        warnings.append(f"the kernel refused the solver's proposal ({cause}); please report this")
    return Plan(
        placements=tuple(_placements(outcome)),
        preemptions=tuple(_preemptions(outcome)),
        pending=tuple(_pending(outcome)),
        solver=SolverReport(
            status="optimal" if outcome.proposal.optimal else "feasible",
            seconds=round(seconds, 3),
            victims_lower_bound=outcome.proposal.victims_lower_bound,
            refusals=int(refusal is not None),
        ),
        summary=_summary(outcome),
        tenants=tuple(_tenants(outcome)),
        skipped=dict(state.cluster.skipped),
        warnings=tuple(warnings),
    )


def _placements(outcome: Outcome) -> Iterator[Placement]:
    state = outcome.draft.state
    for event in outcome.events:
        if isinstance(event, Placed):
            work = state.works[event.task]
            yield Placement(
                task=event.task,
                node=event.node,
                after=event.after,
                tenant=work.tenant.name,
                gang=work.task.gang,
                gpus=count_gpus(work.request),
                guaranteed_by=outcome.draft.entries[state.job_of[work]].holder.name or None,
            )


def _preemptions(outcome: Outcome) -> Iterator[Preemption]:
    for event in outcome.events:
        if isinstance(event, Evicted):
            work = outcome.draft.state.works[event.task]
            yield Preemption(
                victim=event.task,
                node=event.node,
                for_task=event.for_task,
                reason=event.reason,
                tenant=work.tenant.name,
                priority=work.priority,
                gpus=count_gpus(work.request),
                runtime_seconds=work.runtime,
                owner=work.task.owner,
            )


def _pending(outcome: Outcome) -> Iterator[Pending]:
    for job, diagnosis in outcome.waiting.items():
        for work in job.tasks:
            yield Pending(
                task=work.name,
                reason=diagnosis.reason,
                message=diagnosis.message,
                tenant=work.tenant.name,
                gpus=count_gpus(work.request),
                remedy=diagnosis.remedy,
            )


def _gpus(works: Iterable[Work]) -> int:
    return sum(count_gpus(work.request) for work in works)


def _summary(outcome: Outcome) -> Summary:
    draft, state = outcome.draft, outcome.draft.state
    waiting = [work for job in outcome.waiting for work in job.tasks]
    return Summary(
        now=show_time(state.now),
        nodes=len(state.nodes.all),
        gpus_total=count_gpus(state.nodes.totals),
        gpus_allocated=_gpus(state.staying) + _gpus(draft.placed) - _gpus(draft.gone),
        started=len(draft.placed),
        started_gpus=_gpus(draft.placed),
        evicted=len(draft.gone),
        evicted_gpus=_gpus(draft.gone),
        lost_gpu_seconds=sum(count_gpus(work.request) * work.runtime for work in draft.gone),
        lost_cpu_seconds=sum(w.request.get(CPU, 0) * w.runtime for w in draft.gone) // 1000,
        waiting=len(waiting),
        waiting_gpus=_gpus(waiting),
    )


def _tenants(outcome: Outcome) -> Iterator[TenantUse]:
    draft, state = outcome.draft, outcome.draft.state
    before = _holdings(outcome, ((work, work.node) for work in state.staying))
    lost = _holdings(outcome, ((work, work.node) for work in draft.gone))
    gained = _holdings(outcome, draft.placed.items())
    waiting = [work for job in outcome.waiting for work in job.tasks]
    started, evicted, waits = (
        Counter(vertex for work in works for vertex in work.tenant.path)
        for works in (draft.placed, draft.gone, waiting)
    )
    for vertex in state.tenants.root.descendants():
        after = dict(before[vertex])
        add_to(after, gained[vertex])
        add_to(after, lost[vertex], -1)
        yield TenantUse(
            tenant=vertex.name,
            parent=vertex.parent.name or None if vertex.parent else None,
            before=dict(sorted(before[vertex].items())),
            after={key: amount for key, amount in sorted(after.items()) if amount},
            guarantee=dict(vertex.guarantee),
            limit=dict(vertex.limit),
            started=started[vertex],
            evicted=evicted[vertex],
            waiting=waits[vertex],
        )


def _holdings(outcome: Outcome, tasks: Iterable[tuple[Work, int]]) -> dict[Tenant, dict[str, int]]:
    """By vertex: every resource, and the pool keys that its guarantee or limit names."""
    nodes = outcome.draft.state.nodes
    grouped: dict[tuple[Tenant, tuple[str, ...]], dict[str, int]] = defaultdict(dict)
    for work, node in tasks:
        add_to(grouped[work.tenant, nodes.pools(node)], work.request)
    holdings: dict[Tenant, dict[str, int]] = defaultdict(dict)
    for (tenant, pools), amounts in grouped.items():
        for vertex in tenant.path:
            keys = {*amounts, *vertex.guarantee, *vertex.limit}
            add_to(holdings[vertex], {k: n for k in keys if (n := asked(amounts, k, pools))})
    return holdings
