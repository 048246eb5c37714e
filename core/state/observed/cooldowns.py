"""An evicted pod returns under a new uid, so its cooldown passes to the pod that replaces it."""

from collections import defaultdict
from collections.abc import Iterable

from apportion.core.state.observed.memory import Cooldown
from apportion.spec.model.cluster import Task

SKEW = 1  # Between this clock and the API server's.


def job_of(task: Task) -> str:
    """What a pod and its replacement have in common."""
    if task.gang:
        return f"PodGroup {task.gang}"
    return f"{task.owner} {task.namespace}" if task.owner else f"Pod {task.name}"


def heirs(cooldowns: Iterable[Cooldown], waiting: Iterable[Task]) -> dict[str, int]:
    """For each victim, the first of its job's pods made since: with when the victim was gone."""
    by_job: defaultdict[str, list[Cooldown]] = defaultdict(list)
    for cooldown in sorted(cooldowns, key=lambda each: -each.at):
        by_job[cooldown.job].append(cooldown)
    if not by_job:
        return {}
    found = {}
    related = [task for task in waiting if job_of(task) in by_job]
    for task in sorted(related, key=lambda task: (task.created or 0, task.name)):
        left = by_job[job_of(task)]
        if left and (task.created or 0) >= left[-1].at - SKEW:
            found[task.name] = left.pop().gone
    return found
