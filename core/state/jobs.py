"""The jobs that tasks form."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

from msgspec import Struct

from apportion.core.state.work import Work
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.tenants import Tenant
from apportion.spec.rules import preemption

_PREEMPTS, _PREEMPTIBLE = attrgetter("preempts"), attrgetter("preemptible")


@dataclass(eq=False, repr=False)
class Gang:
    name: str
    min_member: int | None
    running: list[Work] = field(default_factory=list)  # Oldest first, as is `waiting`.
    waiting: list[Work] = field(default_factory=list)

    @property
    def quorum(self) -> int:
        """The members that keep it alive. Of unknown size, it needs all that run."""
        return len(self.running) if self.min_member is None else self.min_member

    @cached_property
    def yields(self) -> bool:
        """A task that only waits cannot change the terms on which the others run."""
        return all(work.may_yield for work in self.running or self.waiting)

    @property
    def incomplete(self) -> bool:
        return self.min_member is None or len(self.running) + len(self.waiting) < self.min_member


class Job(Struct, eq=False, gc=False):
    """Tasks that start, or take up a guarantee, together. Without a gang it is one task."""

    tasks: tuple[Work, ...]
    name: str
    tenant: Tenant
    priority: int
    created: int
    gang: Gang | None = None
    follows: "Job | None" = None  # The waiting gang to which this is an extra member.

    def __repr__(self) -> str:
        return self.name

    @property
    def since(self) -> int:
        """When its wait began: with its oldest task, or again at its last eviction.

        Not with its gang's running members, or each replacement would join a lane at the front.
        """
        if self.gang is None:
            return max(self.created, self.tasks[0].task.since or 0)
        oldest = min(work.created for work in self.tasks)
        return max([oldest, *(work.task.since or 0 for work in self.tasks)])

    @property
    def urgency(self) -> tuple[int, int, str]:
        """Sorts the highest priority first, and then the oldest."""
        return -self.priority, self.created, self.name

    @property
    def preempts(self) -> bool:
        return all(map(_PREEMPTS, self.tasks)) if self.gang else self.tasks[0].preempts

    @property
    def preemptible(self) -> bool:
        return all(map(_PREEMPTIBLE, self.tasks)) if self.gang else self.tasks[0].preemptible

    @property
    def seat(self) -> tuple[bool, int, bool, int, int, str]:
        """Its place in the order in which running jobs take up a guarantee.

        Permanent work sits first, as it started: a job that pushed it out would undo rule 8.
        """
        preemptible = self.preemptible
        order = *preemption.seat_order(preemptible, self.priority, self.created), self.name
        if preemptible or not self.permanent:
            return True, 0, *order
        return False, min(work.started for work in self.tasks), *order

    @property
    def permanent(self) -> bool:
        return any(work.permanent for work in self.tasks)

    @property
    def ready(self) -> bool:
        if self.gang is None:
            return not _is_held_back(self.tasks[0])
        return not self.gang.incomplete and not any(map(_is_held_back, self.tasks))

    def forbidden_class(self) -> tuple[Tenant, str] | None:
        """A vertex that does not allow one of its classes, with that class."""
        for work in self.tasks:
            if work.forbidder:
                return work.forbidder, work.class_name
        return None

    @property
    def aging(self) -> int | None:
        if self.gang is None:
            return self.tasks[0].aging
        agings = [work.aging for work in self.tasks if work.aging is not None]
        return max(agings) if len(agings) == len(self.tasks) else None

    def is_evictable(self, work: Work) -> bool:
        return preemption.is_evictable(self.preemptible, work.runtime, work.min_runtime)


def _is_held_back(work: Work) -> bool:
    return bool(work.task.gates or work.task.unsupported or work.misfit or work.resting)


def form_jobs(
    works: Iterable[Work], cluster: Cluster
) -> tuple[list[Job], list[Job], dict[str, Gang]]:
    """The running jobs, the waiting jobs and the gangs. Terminating tasks are in none.

    `works` are in the order of their names, which then breaks ties of age.
    """
    running: list[Job] = []
    waiting: list[Job] = []
    by_gang: dict[str, list[Work]] = defaultdict(list)
    for work in sorted(works, key=attrgetter("created")):
        if (task := work.task).terminating:
            continue
        if task.gang:
            by_gang[task.gang].append(work)
        else:
            (running if task.node else waiting).append(_single(work))
    gangs = {name: Gang(name, cluster.gangs.get(name)) for name in by_gang}
    for name, gang in gangs.items():
        for work in by_gang[name]:
            (gang.running if work.task.node else gang.waiting).append(work)
        for work in gang.waiting if gang.running and gang.yields else ():
            work.misfit = work.aging is not None and not work.may_yield
        running += _running_jobs(gang)
        waiting += _waiting_jobs(gang)
    return running, waiting, gangs


def _single(work: Work, gang: Gang | None = None, follows: Job | None = None) -> Job:
    return Job((work,), work.name, work.tenant, work.priority, work.created, gang, follows)


def _together(works: Sequence[Work], gang: Gang, priority: int) -> Job:
    created = min(work.created for work in gang.running + gang.waiting)
    name = min(work.name for work in works)
    return Job(tuple(works), name, works[0].tenant, priority, created, gang)


# Where members differ, a gang attacks with its lowest priority and defends with its highest.
# The other way round, two such gangs could evict each other for ever.
def _running_jobs(gang: Gang) -> list[Job]:
    core, extras = gang.running[: gang.quorum], gang.running[gang.quorum :]
    jobs = [_together(core, gang, max(work.priority for work in core))] if core else []
    return jobs + [_single(work, gang) for work in extras]


def _waiting_jobs(gang: Gang) -> list[Job]:
    missing = len(gang.waiting) if gang.incomplete else max(0, gang.quorum - len(gang.running))
    candidates = sorted(gang.waiting, key=_is_held_back)
    core, extras = candidates[:missing], candidates[missing:]
    # Members with an affinity are placed last, when what they want to be near has a place.
    core.sort(key=lambda work: bool(work.task.constraints.affinity))
    job = _together(core, gang, min(work.priority for work in core)) if core else None
    return ([job] if job else []) + [_single(work, gang, job) for work in extras]
