"""Fitting a trace to an experiment: faster, longer, with tenants, or on fewer nodes."""

from bisect import bisect_right
from collections.abc import Mapping
from fractions import Fraction
from functools import cache
from hashlib import sha256
from itertools import accumulate
from math import lcm

from msgspec.structs import replace

from apportion.adapters.fields import show
from apportion.adapters.workloads.limits import MOST_SECONDS, MOST_TASKS
from apportion.adapters.workloads.placement import with_tenant
from apportion.spec.errors import InputError
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.workload import Workload
from apportion.spec.output.units import show_count, show_duration


def compress_arrivals(workload: Workload, factor: Fraction) -> Workload:
    """Submit times are divided and rounded down; durations are kept."""
    if factor <= 0:
        raise _fault(workload, f"arrivals cannot be compressed by {factor}", "use a factor above 0")
    over, under = factor.as_integer_ratio()
    jobs = tuple(replace(job, submit=job.submit * under // over) for job in workload.jobs)
    _check_last_arrival(workload, max((job.submit for job in jobs), default=0))
    return replace(workload, jobs=jobs)


def assign_tenants(workload: Workload, tenants: Mapping[str, Fraction], seed: int) -> Workload:
    """Each job draws a tenant by weight. Its draw depends only on the seed and its own name."""
    if not tenants:
        raise _fault(workload, "there is no tenant to assign jobs to", "name at least one")
    names = sorted(tenants)
    for name in names:
        if tenants[name] <= 0:
            cause = f"the tenant {show(name)} has the weight {tenants[name]}"
            raise _fault(workload, cause, "use a weight above 0")
    scale = lcm(*(weight.denominator for weight in tenants.values()))
    bounds = list(accumulate(int(tenants[name] * scale) for name in names))
    moved = cache(with_tenant)
    jobs = []
    for job in workload.jobs:
        tenant = names[bisect_right(bounds, _draw(seed, job.name) * bounds[-1] >> 256)]
        constraints = moved(job.constraints, job.tenant, tenant)
        jobs.append(replace(job, tenant=tenant, constraints=constraints))
    return replace(workload, jobs=tuple(jobs))


def repeat(workload: Workload, times: int) -> Workload:
    """Each copy's arrivals begin one mean gap after the last of the copy before."""
    jobs = workload.jobs
    if times < 1:
        raise _fault(workload, f"cannot be repeated {times} times", "use 1 or more")
    if sum(job.size for job in jobs) * times > MOST_TASKS:
        raise _fault(workload, f"repeated, it has more tasks than the limit of {MOST_TASKS:,}")
    if not jobs:
        return workload
    last = max(job.submit for job in jobs)
    span = last - min(job.submit for job in jobs)
    period = span + max(1, span // max(1, len(jobs) - 1))
    _check_last_arrival(workload, last + period * (times - 1))
    mark = "~"
    while any(mark in job.name for job in jobs):
        mark += "~"
    copies = (
        replace(job, name=f"{job.name}{mark}{copy + 1}", submit=job.submit + copy * period)
        for copy in range(1, times)
        for job in jobs
    )
    return replace(workload, jobs=(*jobs, *copies))


def sample_nodes(cluster: Cluster, count: int, seed: int) -> Cluster:
    """With one seed, a larger sample holds every smaller one. Dropped nodes take their tasks."""
    if not 1 <= count <= len(cluster.nodes):
        cause = f"has {show_count(len(cluster.nodes), 'node')}, so {count:,} cannot be sampled"
        raise InputError("<cluster>", cause, fix="ask for at least one, and no more than it has")
    chosen = set(sorted(cluster.nodes, key=lambda name: _draw(seed, name))[:count])
    return replace(
        cluster,
        nodes={name: node for name, node in cluster.nodes.items() if name in chosen},
        tasks={
            name: task if task.nominated in chosen else replace(task, nominated=None)
            for name, task in cluster.tasks.items()
            if task.node is None or task.node in chosen
        },
        promises={
            job: promise
            for job, promise in cluster.promises.items()
            if chosen.issuperset(promise.nodes.values())
        },
    )


def _draw(seed: int, name: str) -> int:
    """Uniform below 2**256, and the same on every platform and version of Python."""
    return int.from_bytes(sha256(f"{seed}:{name}".encode(errors="backslashreplace")).digest())


def _check_last_arrival(workload: Workload, submit: int) -> None:
    if submit > MOST_SECONDS:
        raise _fault(workload, f"an arrival would pass the limit of {show_duration(MOST_SECONDS)}")


def _fault(workload: Workload, cause: str, fix: str = "") -> InputError:
    return InputError(workload.source or "<workload>", cause, fix=fix)
