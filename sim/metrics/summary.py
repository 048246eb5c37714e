"""All the figures of one run, gathered."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from msgspec.structs import asdict

from apportion.sim.metrics.entitlement import entitlements
from apportion.sim.metrics.fairness import fairness
from apportion.sim.metrics.figures import figures, figures_by_class, grouped
from apportion.sim.metrics.fragmentation import stranded_seconds
from apportion.sim.metrics.steps import Floats, Steps, Times, ratio, rounded
from apportion.sim.metrics.usage import Capacity, Usage
from apportion.sim.record import JobRecord, Record
from apportion.sim.report import (
    Incident,
    JobReport,
    Promises,
    RoleReport,
    Run,
    Series,
    TenantFigures,
)

_MOST_STEPS = 240
_DAY = 86_400
_ROUND_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200)


def measure(record: Record, *, policy: str | None, scheduler: str) -> Run:
    capacity = Capacity(record)
    jobs_of = grouped(record.jobs, lambda job: job.tenant)
    usage = {name: capacity.usage(jobs) for name, jobs in jobs_of.items()}
    instants = _instants(record, capacity, usage)
    due = entitlements(record, capacity, usage, instants)
    by_the_instant, in_the_long_run = fairness(record, usage, instants)

    held = capacity.held(record.jobs)
    overall = figures(record.jobs, capacity, capacity.share(held))
    up = capacity.up.mean(record.end)
    used = map(rounded, ratio(held.mean(record.end), up))
    resource = capacity.headline(record.jobs)
    offered = dict(zip(capacity.resources, up * record.end, strict=True)).get(resource)
    return Run(
        policy=policy,
        scheduler=scheduler,
        seconds=record.end,
        resource=resource,
        utilisation=dict(zip(capacity.resources, used, strict=True)),
        fragmentation=rounded(stranded_seconds(record, resource) / offered) if offered else None,
        fairness_index=by_the_instant,
        long_run_fairness_index=in_the_long_run,
        preemptions=overall.preemptions,
        promises=_promises(record),
        overall=overall,
        tenants=[
            TenantFigures(
                **asdict(figures(jobs, capacity, usage[name].share)),
                name=name,
                entitlement=due[name],
                classes=figures_by_class(jobs, capacity),
            )
            for name, jobs in jobs_of.items()
        ],
        classes=figures_by_class(record.jobs, capacity),
        nodes={name: _sorted(node.allocatable) for name, node in record.nodes.items()},
        incidents=_incidents(record),
        series=_series(capacity, held, usage),
        jobs=[_job(job) for job in record.jobs],
        cycles=record.cycles,
        refused_proposals=record.refused_proposals,
    )


def _instants(record: Record, capacity: Capacity, usage: Mapping[str, Usage]) -> Times:
    """Each time at which anything changed, from 0 to the end."""
    times = [
        s.times for each in usage.values() for s in (each.held, each.waiting, each.passed_over)
    ]
    turns = np.array([change.at for change in record.policies], dtype=np.int64)
    instants = np.unique(np.concatenate([capacity.up.times, turns, *times]))
    return instants[instants <= record.end]


def _promises(record: Record) -> Promises:
    outcomes = Counter(promise.outcome for job in record.jobs for promise in job.promises)
    return Promises(
        made=outcomes.total(),
        kept=outcomes["kept"],
        moved=outcomes["moved"],
        withdrawn=outcomes["withdrawn"],
        missed=outcomes["missed"],
        open=outcomes["open"],
    )


def _incidents(record: Record) -> list[Incident]:
    incidents = [Incident(at=change.at, until=None, nodes=()) for change in record.policies[1:]]
    for outage in record.outages:
        until = None if outage.duration is None else outage.at + outage.duration
        incidents.append(Incident(at=outage.at, until=until, nodes=outage.nodes))
    return sorted((each for each in incidents if each.at <= record.end), key=lambda each: each.at)


def _series(capacity: Capacity, held: Steps, usage: Mapping[str, Usage]) -> Series:
    end = max(capacity.end, 1)
    least = -(-end // _MOST_STEPS)
    step = next((each for each in _ROUND_STEPS if each >= least), -(-least // _DAY) * _DAY)
    edges = np.append(np.arange(0, end, step), end)
    used = ratio(held.means(edges), capacity.up.means(edges))
    return Series(
        step=step,
        shares={name: _listed(each.share.means(edges)) for name, each in usage.items()},
        waiting={name: _listed(each.waiting.means(edges)) for name, each in usage.items()},
        utilisation=dict(zip(capacity.resources, map(_listed, used.T), strict=True)),
    )


def _listed(values: Floats) -> list[float]:
    return [rounded(value) for value in values]


def _sorted(amounts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(amounts.items()))


def _job(job: JobRecord) -> JobReport:
    return JobReport(
        name=job.submission.name,
        tenant=job.tenant,
        class_name=job.submission.class_name,
        submit=job.submission.submit,
        tasks=job.submission.tasks,
        request=_sorted(job.submission.request),
        state=job.state,
        cause=job.cause,
        start_by=job.promises[0].start_by if job.promises else None,
        attempts=job.attempts,
        promises=job.promises,
        roles=[
            RoleReport(class_name=role.class_name, tasks=role.tasks, request=_sorted(role.request))
            for role in job.submission.roles
        ],
    )
