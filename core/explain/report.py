"""A cycle's outcome as a Plan."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import filterfalse

from apportion.core.cycle import Outcome
from apportion.core.explain.anomalies import anomalies
from apportion.core.explain.estimates import estimates
from apportion.core.explain.idle_keys import idle_keys
from apportion.core.explain.start_times import describe_waiting
from apportion.core.explain.waiting import why_waiting
from apportion.core.state.quota.accounts import asked
from apportion.core.state.work import Work
from apportion.spec.model.amounts import CPU, add_to, count_gpus, is_volume_count, total
from apportion.spec.model.cluster import real_budgets
from apportion.spec.model.tenants import Tenant
from apportion.spec.output.phrases import Phrase, show
from apportion.spec.output.plan import (
    Pending,
    Placement,
    Plan,
    Preemption,
    SolverReport,
    Summary,
    TenantUse,
)
from apportion.spec.output.units import show_names, show_time
from apportion.spec.output.vocabulary import PLAN


def report(outcome: Outcome, seconds: float) -> Plan:
    state, refusal = outcome.before, outcome.refusal
    idle = idle_keys(state.policy, state.nodes, state.now, PLAN)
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
        waiting=describe_waiting(state),
        tenants=tuple(tenant_uses(outcome)),
        skipped=dict(state.cluster.skipped),
        warnings=(*warnings(outcome), *(each.removesuffix(".") for each in idle)),
    )


def warnings(outcome: Outcome) -> Iterator[str]:
    yield from anomalies(outcome.before)
    for event in outcome.evicted.values():
        if event.overrides:
            budget = f"the disruption budget {show_names(real_budgets(event.overrides))}"
            yield f"{event.task} is on borrowed room, and is evicted although {budget} forbids it"
    if refusal := outcome.refusal:
        cause = f"{refusal.code.name}: {refusal.task} {refusal.detail}".strip()
        yield f"the kernel refused the solver's proposal ({cause}); please report this"


def _placements(outcome: Outcome) -> Iterator[Placement]:
    for work, event in outcome.placed.items():
        yield Placement(
            task=event.task,
            node=event.node,
            after=event.after,
            tenant=work.tenant.name,
            gang=work.task.gang,
            gpus=count_gpus(work.request),
            guaranteed_by=outcome.guarantor(work.name).name or None,
        )


def _preemptions(outcome: Outcome) -> Iterator[Preemption]:
    for work, event in outcome.evicted.items():
        yield Preemption(
            victim=event.task,
            node=event.node,
            for_task=event.for_task,
            reason=event.reason,
            tenant=work.tenant.name,
            priority=work.priority,
            gpus=count_gpus(work.request),
            runtime_seconds=work.runtime(outcome.before.now),
            owner=work.task.owner,
            overrides=real_budgets(event.overrides),
        )


def _pending(outcome: Outcome) -> Iterator[Pending]:
    estimated = estimates(outcome)
    for job, diagnosis in why_waiting(outcome).items():
        estimate = estimated.get(job)
        for work in job.tasks:
            yield Pending(
                task=work.name,
                reason=diagnosis.reason,
                message=show(diagnosis.cause),
                start_by=None if diagnosis.start_by is None else show_time(diagnosis.start_by),
                estimated_start=show_time(estimate) if isinstance(estimate, int) else None,
                no_estimate=show(estimate) if isinstance(estimate, Phrase) else None,
                tenant=work.tenant.name,
                gpus=count_gpus(work.request),
                remedy=show(diagnosis.remedy),
            )


def _gpus(works: Iterable[Work]) -> int:
    return count_gpus(total([work.request for work in works]))


def _summary(outcome: Outcome) -> Summary:
    state = outcome.before
    waiting = [work for job in why_waiting(outcome) for work in job.tasks]
    return Summary(
        now=show_time(state.now),
        nodes=len(state.nodes.all),
        gpus_total=count_gpus(state.nodes.totals),
        gpus_allocated=_gpus(state.staying) + _gpus(outcome.placed) - _gpus(outcome.evicted),
        started=len(outcome.placed),
        started_gpus=_gpus(outcome.placed),
        evicted=len(outcome.evicted),
        evicted_gpus=_gpus(outcome.evicted),
        lost_gpu_seconds=sum(
            count_gpus(work.request) * work.unsaved(outcome.before.now) for work in outcome.evicted
        ),
        lost_cpu_seconds=sum(
            w.request.get(CPU, 0) * w.unsaved(outcome.before.now) for w in outcome.evicted
        )
        // 1000,
        waiting=len(waiting),
        waiting_gpus=_gpus(waiting),
    )


def tenant_uses(outcome: Outcome) -> Iterator[TenantUse]:
    state = outcome.before
    before = _holdings(outcome, ((work, work.node) for work in state.staying))
    lost = _holdings(outcome, ((work, work.node) for work in outcome.evicted))
    gained = _holdings(outcome, ((w, state.nodes.index[e.node]) for w, e in outcome.placed.items()))
    waiting = [state.works[work.name] for job in why_waiting(outcome) for work in job.tasks]
    started, evicted, waits = (
        Counter(vertex for work in works for vertex in work.tenant.path)
        for works in (outcome.placed, outcome.evicted, waiting)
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
    nodes = outcome.before.nodes
    grouped: dict[tuple[Tenant, tuple[str, ...]], dict[str, int]] = defaultdict(dict)
    for work, node in tasks:
        add_to(grouped[work.tenant, nodes.pools(node)], work.request)
    holdings: dict[Tenant, dict[str, int]] = defaultdict(dict)
    for (tenant, pools), amounts in grouped.items():
        for vertex in tenant.path:
            keys = {*filterfalse(is_volume_count, amounts), *vertex.guarantee, *vertex.limit}
            add_to(holdings[vertex], {k: n for k in keys if (n := asked(amounts, k, pools))})
    return holdings
