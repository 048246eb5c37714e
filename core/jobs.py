"""Tasks with their class applied, and the jobs that they form."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from apportion.core.nodes import NOWHERE, Nodes
from apportion.core.tenants import Tenant
from apportion.spec import rules
from apportion.spec.amounts import Amounts
from apportion.spec.cluster import SYSTEM_CRITICAL, Cluster, PriorityClass, Task
from apportion.spec.errors import InputError
from apportion.spec.policy import ClassPolicy, Policy

_PLAIN_CLASS = ClassPolicy()


@dataclass(eq=False, slots=True, repr=False)
class Work:
    """A task under a policy."""

    task: Task
    name: str
    request: Amounts
    tenant: Tenant
    node: int
    class_name: str
    terms: ClassPolicy
    priority: int
    preempts: bool
    system: bool  # Part of the cluster itself: never a victim.
    preemptible: bool
    min_runtime: int
    max_runtime: int | None
    grace: int
    created: int
    runtime: int
    misfit: bool = False

    def __repr__(self) -> str:
        return self.name

    @property
    def may_yield(self) -> bool:
        return self.terms.yields and self.preemptible

    @property
    def unsupported(self) -> tuple[str, ...]:
        cause = (
            "its running gang yields, and would no longer if a pod that does not yield joined it"
        )
        return (*self.task.unsupported, cause) if self.misfit else self.task.unsupported

    @property
    def unsaved(self) -> int:
        """The seconds of work that an eviction would lose."""
        return self.runtime % self.terms.checkpoint if self.terms.checkpoint else self.runtime

    @property
    def permanent(self) -> bool:
        """Tenant work that nothing will ever take back."""
        return not self.preemptible and not self.system and self.terms.max_runtime is None


def resolve(
    task: Task, cluster: Cluster, policy: Policy, tenant: Tenant, nodes: Nodes, now: int
) -> Work:
    name = task.class_name or (cluster.default_class if task.priority is None else "")
    terms = policy.classes.get(name, _PLAIN_CLASS)
    listed = cluster.classes.get(name)
    if name and listed is None and task.priority is None and terms.priority is None:
        raise InputError(
            task.source,
            f"no PriorityClass or policy class gives {name!r} a priority",
            subject=f"Pod {task.name}",
            field="spec.priorityClassName",
            fix="add the PriorityClass to the input, or a priority for the class to the policy",
        )
    listed = listed or PriorityClass(0)
    own_priority = listed.priority if task.priority is None else task.priority
    own_preempts = listed.preempts if task.preempts is None else task.preempts
    priority = own_priority if terms.priority is None else terms.priority
    system = task.immovable or max(priority, own_priority) >= SYSTEM_CRITICAL
    created = next(time for time in (task.created, task.started, now) if time is not None)
    started = created if task.started is None else task.started
    runtimes = (task.max_runtime, None if system else terms.max_runtime)
    limits = [limit for limit in runtimes if limit is not None]
    return Work(
        task=task,
        name=task.name,
        request=task.request,
        tenant=tenant,
        node=nodes.index.get(task.node, NOWHERE) if task.node else NOWHERE,
        class_name=name,
        terms=terms,
        priority=priority,
        preempts=own_preempts if terms.preempts is None else terms.preempts,
        system=system,
        preemptible=terms.preemptible and not system and not (task.opts_out and terms.opt_out),
        min_runtime=max(terms.min_runtime, terms.term * task.on_promise),
        max_runtime=min(limits, default=None),
        grace=task.grace if terms.grace is None else min(task.grace, terms.grace),
        created=created,
        runtime=max(0, now - started) if task.node else 0,
    )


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


@dataclass(eq=False, slots=True, repr=False)
class Job:
    """Tasks that start, or take up a guarantee, together."""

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
        oldest = min(work.created for work in self.tasks)
        return max([oldest, *(work.task.since or 0 for work in self.tasks)])

    @property
    def preempts(self) -> bool:
        return all(work.preempts for work in self.tasks)

    @property
    def preemptible(self) -> bool:
        return all(work.preemptible for work in self.tasks)

    @property
    def permanent(self) -> bool:
        return any(work.permanent for work in self.tasks)

    @property
    def ready(self) -> bool:
        incomplete = self.gang is not None and self.gang.incomplete
        return not incomplete and not any(map(_is_held_back, self.tasks))

    def forbidden_class(self) -> tuple[Tenant, str] | None:
        """A vertex that does not allow one of its classes, with that class."""
        for vertex in self.tenant.path:
            for work in self.tasks if vertex.classes is not None else ():
                if work.class_name not in (vertex.classes or ()) and not work.system:
                    return vertex, work.class_name
        return None

    def is_evictable(self, work: Work) -> bool:
        return rules.is_evictable(self.preemptible, work.runtime, work.min_runtime)


def _is_held_back(work: Work) -> bool:
    return bool(work.task.gates or work.unsupported)


def form_jobs(
    works: Iterable[Work], cluster: Cluster, policy: Policy
) -> tuple[list[Job], list[Job], dict[str, Gang]]:
    """The running jobs, the waiting jobs and the gangs. Terminating tasks are in none."""
    running: list[Job] = []
    waiting: list[Job] = []
    by_gang: dict[str, list[Work]] = defaultdict(list)
    for work in sorted(works, key=lambda work: (work.created, work.name)):
        if work.task.terminating:
            continue
        if work.task.gang:
            by_gang[work.task.gang].append(work)
        else:
            (running if work.task.node else waiting).append(_single(work))
    gangs = {name: Gang(name, cluster.gangs.get(name)) for name in by_gang}
    for name, gang in gangs.items():
        for work in by_gang[name]:
            (gang.running if work.task.node else gang.waiting).append(work)
        if policy.aging is not None and gang.running and gang.yields:
            for work in gang.waiting:
                work.misfit = not work.may_yield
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
