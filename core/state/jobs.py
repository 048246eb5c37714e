"""The jobs that tasks form."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from apportion.core.state.work import Work
from apportion.spec.model.amounts import Amounts, add_to
from apportion.spec.model.cluster import Task
from apportion.spec.model.tenants import Tenant
from apportion.spec.rules import preemption

_PREEMPTS, _PREEMPTIBLE = attrgetter("preempts"), attrgetter("preemptible")


@dataclass(eq=False, repr=False)
class Gang:
    name: str
    min_member: int | None
    running: list[Work] = field(default_factory=list)  # Its core first, each as they started.
    waiting: list[Work] = field(default_factory=list)  # Oldest first.
    minimums: Mapping[str, int] = field(default_factory=dict)  # By role; none is zero.
    indivisible: bool = False

    @cached_property
    def quorum(self) -> int:
        """The members that keep it alive. Of unknown size, it needs all that run."""
        if self.min_member is None:
            return len(self.running)
        return max(self.min_member, sum(self.minimums.values()))

    @property
    def is_joint(self) -> bool:
        """Whether the loss of one member can be that of others."""
        return self.quorum > 1 or bool(self.minimums) or self.indivisible

    def is_whole(self, members: Collection[Work]) -> bool:
        return is_whole([work.task for work in members], self.quorum)

    @cached_property
    def yields(self) -> bool:
        """A task that only waits cannot change the terms on which the others run."""
        return all(work.may_yield for work in self.running or self.waiting)

    @cached_property
    def incomplete(self) -> bool:
        return self.min_member is None or not self.is_whole(self.running + self.waiting)


def minimums_of(tasks: Iterable[Task]) -> dict[str, int]:
    """Where members disagree, as while their PodGroup is being edited, the most that any says."""
    minimums: dict[str, int] = {}
    for terms in dict.fromkeys(task.gang_terms for task in tasks):
        minimums |= {role: n for role, n in terms.minimums if n > minimums.get(role, 0)}
    return minimums


def short_roles(tasks: Iterable[Task], minimums: Mapping[str, int]) -> dict[str, int]:
    """How many each role lacks."""
    return dict(Counter(minimums) - Counter(task.role for task in tasks)) if minimums else {}


def is_whole(tasks: Collection[Task], min_member: int) -> bool:
    """Whether these members are enough for their gang and for each of its roles, or are none."""
    minimums = minimums_of(tasks)
    counts = Counter(task.role for task in tasks) if minimums else Counter()
    return preemption.is_whole(len(tasks), min_member) and all(
        preemption.has_role(counts[role], least) for role, least in minimums.items()
    )


Role = tuple[Work, ...]
"""Tasks of one job that ask for the same, of the same nodes and under the same limits."""


class Job(Struct, eq=False, gc=False):
    """Tasks that start, or take up a guarantee, together. Without a gang it is one task."""

    tasks: tuple[Work, ...]  # In the order in which they are placed.
    roles: tuple[Role, ...]
    name: str
    tenant: Tenant
    priority: int
    created: int
    ready: bool  # Nothing but room and rights keeps it from starting.
    rank: tuple[bool, int, str, int]  # Orders a state's lists of jobs.
    gang: Gang | None = None
    follows: "Job | None" = None  # The waiting gang to which this is an extra member.
    core: "Job | None" = None  # The quorum, waiting or running, above which this may not stand.
    is_core: bool = False  # It is, or completes, the quorum of a gang that has extra members.

    def __repr__(self) -> str:
        return self.name

    @property
    def request(self) -> Amounts:
        """Of all its tasks together."""
        request: dict[str, int] = {}
        for role in self.roles:
            add_to(request, role[0].request, len(role))
        return request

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
    def rejoins(self) -> Gang | None:
        """Its gang, if that runs already."""
        return self.gang if self.gang and self.gang.running else None

    @property
    def opts_out(self) -> bool:
        return (
            any(work.task.opts_out for work in self.tasks)
            if self.gang
            else self.tasks[0].task.opts_out
        )

    @property
    def seat(self) -> tuple[int | str, ...]:
        """Its place in the order in which running jobs take up a guarantee.

        Permanent work sits first, as it started: a job that pushed it out would undo rule 8.
        """
        preemptible = self.preemptible
        order = *preemption.seat_order(preemptible, self.priority, self.created), self.name
        if self.core:
            return max((True, 0, *order), (*self.core.seat, self.name))
        if preemptible or not self.permanent:
            return True, 0, *order
        return False, min(work.started for work in self.tasks), *order

    def is_spared_at(self, depth: int) -> bool:
        """Whether its mark moves its seat ahead. An extra member stays behind its core."""
        opts_out = self.opts_out and (self.core is None or self.core.opts_out)
        return preemption.is_spared(opts_out, depth, self.tenant.own_depth)

    @property
    def permanent(self) -> bool:
        """One protected member shields them all, for as long as any of them may run."""
        if self.gang is None:
            return self.tasks[0].permanent
        is_shielded = any(not (work.preemptible or work.system) for work in self.tasks)
        return is_shielded and any(work.terms.max_runtime is None for work in self.tasks)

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

    def is_evictable(self, work: Work, now: int) -> bool:
        return preemption.is_evictable(self.preemptible, work.runtime(now), work.min_runtime)


def _is_held_back(work: Work) -> bool:
    return bool(work.task.gates or work.task.unsupported or work.misfit or work.resting)


def _roles(works: Sequence[Work]) -> tuple[Role, ...]:
    roles: dict[Hashable, list[Work]] = defaultdict(list)
    for work in works:
        quotas = tuple((name, *charge.items()) for name, charge in work.task.quotas.items())
        limits = work.tenant, work.class_name, work.system, quotas
        roles[frozenset(work.request.items()), work.constraints, limits].append(work)
    return tuple(map(tuple, roles.values()))


def single_job(work: Work) -> Job:
    rank = False, work.created, work.name, 0
    ready = not _is_held_back(work)
    tasks = (work,)
    return Job(tasks, (tasks,), work.name, work.tenant, work.priority, work.created, ready, rank)


def form_gang(
    name: str, min_member: int | None, members: Iterable[Work], fits: Callable[[Work], bool] = bool
) -> tuple[Gang, list[Job]]:
    """A gang and its jobs, from its members that are not terminating.

    A spare member for which `fits` is false has no node, and must not keep the core from starting.
    """
    gang, members = Gang(name, min_member), sorted(members, key=attrgetter("created", "name"))
    if min_member is not None:
        gang.minimums = minimums_of(work.task for work in members)
    gang.indivisible = any(work.task.gang_terms.indivisible for work in members)
    for work in members:
        (gang.running if work.task.node else gang.waiting).append(work)
    # A member that comes back joins as an extra. Back in the core, it could cost that its standing.
    gang.running.sort(key=attrgetter("started", "preemptible"))
    for place, work in enumerate(gang.waiting):
        misfit = bool(gang.running) and gang.yields and work.aging is not None
        if (misfit := misfit and not work.may_yield) != work.misfit:
            gang.waiting[place] = replace(work, misfit=misfit)
    jobs: list[Job] = []

    def add(works: Sequence[Work], priority: int, created: int, follows: Job | None = None) -> Job:
        ready = not gang.incomplete and not any(map(_is_held_back, works))
        rank = True, members[0].created, members[0].name, len(jobs)
        first, tenant = min(work.name for work in works), works[0].tenant
        job = Job(
            tuple(works),
            _roles(works),
            first,
            tenant,
            priority,
            created,
            ready,
            rank,
            gang,
            follows,
        )
        jobs.append(job)
        return job

    def add_extras(works: Sequence[Work], core: Job | None, follows: Job | None = None) -> None:
        """An extra takes the place of a core member that is evicted, so it stands no higher.

        Otherwise that member could reclaim as an extra what it lost as one of the core.
        """
        for work in works:
            job = add([work], work.priority, work.created, follows)
            if core and gang.is_joint and work.preemptible:
                job.core = core
                if not work.task.node:
                    job.priority = min(job.priority, max(each.priority for each in core.tasks))

    # Where members differ, a gang attacks with its lowest priority and defends with its highest.
    # The other way round, two such gangs could evict each other for ever.
    core, extras = _split(gang.running, gang.minimums, gang.quorum)
    gang.running = core + extras
    running = add(core, max(work.priority for work in core), members[0].created) if core else None
    add_extras(extras, running)
    lacking = short_roles((work.task for work in gang.running), gang.minimums)
    missing = max(sum(lacking.values()), gang.quorum - len(gang.running))
    missing = len(gang.waiting) if gang.incomplete else missing
    # Victims have gone for a nominated core, so an older member that returns does not undo it.
    is_nominated = sum(bool(work.task.nominated) for work in gang.waiting) >= missing
    has_choice = 0 < missing < len(gang.waiting)
    # As an extra, a protected member would shield a core that rule 8 had let borrow.
    candidates = sorted(
        gang.waiting,
        key=lambda w: (
            _is_held_back(w) or (has_choice and not fits(w)),
            is_nominated and not w.task.nominated,
            w.preemptible,
        ),
    )
    # Members with an affinity are placed last, when what they want to be near has a place.
    core, extras = _split(candidates, lacking, missing)
    core.sort(key=lambda work: bool(work.constraints.affinity))
    leader = add(core, min(work.priority for work in core), members[0].created) if core else None
    add_extras(extras, leader or running, leader)
    if gang.is_joint and len(members) > gang.quorum:
        if leader and not gang.incomplete:
            leader.is_core = True
        elif running:
            running.is_core = True
    return gang, jobs


def _split(
    works: Sequence[Work], minimums: Mapping[str, int], size: int
) -> tuple[list[Work], list[Work]]:
    """The first of each role up to its minimum and then the first others up to `size`; the rest."""
    wanted, core = dict(minimums), set[Work]()
    for work in works if wanted else ():
        if wanted.get(work.task.role):
            wanted[work.task.role] -= 1
            core.add(work)
    if core and not works[0].preemptible and all(map(_PREEMPTIBLE, core)):
        core.add(works[0])  # It shields the others, so they stand or fall with it.
    core.update(islice((work for work in works if work not in core), max(0, size - len(core))))
    return [work for work in works if work in core], [work for work in works if work not in core]
