"""The figures of a group of jobs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from apportion.sim.metrics.steps import Steps, rounded
from apportion.sim.metrics.usage import Capacity, waits
from apportion.sim.record import JobRecord, held_by
from apportion.sim.report import Figures, Spread
from apportion.spec.model.amounts import CPU, Amounts, add_to, is_bytes


def figures(jobs: Sequence[JobRecord], capacity: Capacity, share: Steps | None = None) -> Figures:
    """`share` is the jobs' dominant share, if that is known already."""
    share = share or capacity.share(capacity.held(jobs))
    first_waits: list[int] = []
    later_waits: list[int] = []
    completions: list[int] = []
    lost: dict[str, int] = {}
    billed: dict[str, int] = {}
    evicted = 0
    for job in jobs:
        lengths = [until - since for since, until in waits(job, capacity.end)]
        first_waits += lengths[:1]
        later_waits += lengths[1:]
        if job.state == "succeeded":
            completions.append(job.attempts[-1].end - job.submission.submit)
        held = held_by(job.submission)
        for attempt in job.attempts:
            add_to(billed, held, attempt.end - attempt.start - attempt.lost)
            if attempt.lost:
                add_to(lost, held, attempt.lost)
            if attempt.outcome == "evicted":
                evicted += job.submission.size
    states = Counter(job.state for job in jobs)
    return Figures(
        jobs=len(jobs),
        succeeded=states["succeeded"],
        failed=states["failed"],
        refused=states["refused"],
        unfinished=states["pending"] + states["running"],
        never_started=sum(job.state == "pending" and not job.attempts for job in jobs),
        wait=spread(first_waits),
        completion=spread(completions),
        recovery=spread(later_waits),
        preemptions=evicted,
        lost_work=_hours(lost, capacity.resources),
        billed=_hours(billed, capacity.resources),
        share=rounded(share.mean(capacity.end)),
    )


def figures_by_class(jobs: Sequence[JobRecord], capacity: Capacity) -> dict[str, Figures]:
    classes = grouped(jobs, lambda job: job.submission.class_name)
    return {name: figures(members, capacity) for name, members in classes.items()}


def grouped(
    jobs: Sequence[JobRecord], key: Callable[[JobRecord], str]
) -> dict[str, list[JobRecord]]:
    groups = defaultdict(list)
    for job in jobs:
        groups[key(job)].append(job)
    return dict(sorted(groups.items()))


def spread(seconds: list[int]) -> Spread:
    if not seconds:
        return Spread()
    seconds.sort()
    return Spread(*(seconds[(len(seconds) * percent - 1) // 100] for percent in (50, 95, 100)))


def _hours(seconds: Amounts, resources: Sequence[str]) -> dict[str, float]:
    return {key: rounded(seconds.get(key, 0) / (3600 * _unit(key))) for key in resources}


def _unit(resource: str) -> int:
    return 1000 if resource == CPU else 2**30 if is_bytes(resource) else 1
