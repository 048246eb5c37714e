"""Tasks that a search need not tell apart."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from apportion.core.state.jobs import Job
from apportion.core.state.state import State
from apportion.core.state.work import Work


def equal_tasks(state: State, jobs: Iterable[Job], *, by_limits: bool) -> list[list[Work]]:
    groups: dict[Hashable, list[Work]] = defaultdict(list)
    for job in jobs:
        for work in job.tasks:
            limits = state.limit_kind(work) if by_limits else None
            booked = by_limits and job in state.promises and job not in state.due
            key = (
                limits,
                by_limits and state.guarantees.depends_on_place and work.tenant,
                booked and work,
            )
            groups[state.shape(work), key].append(work)
    return list(groups.values())
