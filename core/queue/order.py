"""The order in which waiting jobs are considered (rule 3). It shifts as jobs are chosen."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from fractions import Fraction
from heapq import heapify, heappop, heappush
from itertools import count
from math import lcm
from operator import attrgetter

from apportion.core.state.jobs import Job
from apportion.core.state.quota.history import NO_PAST, mean_use
from apportion.core.state.state import State
from apportion.spec.model.amounts import add_to
from apportion.spec.model.cluster import USAGE_UNIT
from apportion.spec.model.tenants import Tenant

_PROMISED, _GUARANTEED, _BORROWING = range(3)
_REQUEST, _TENANT = attrgetter("request"), attrgetter("tenant")

Tier = tuple[int, int, bool]
"""What orders jobs before their tenants' shares.

One of those three, minus its priority, and False if it replaces what a running gang has lost.
"""

_Head = tuple[Tier, int, str]  # The tier, creation time and name of a branch's next job.


@dataclass(eq=False, slots=True)
class _Branch:
    """A tenant, or the leaf under it that holds the tenant's own jobs."""

    parent: "_Branch | None"
    scale: int  # Turns its share into a weighted share.
    holds: dict[str, int] = field(default_factory=dict)  # In USAGE_UNITs, with its mean use.
    jobs: list[tuple[int, int, bool, int, str, Job]] = field(default_factory=list)
    # Children by their heads. An entry is stale once its stamp is not the child's.
    children: list[tuple[Tier, int, int, str, int, "_Branch"]] = field(default_factory=list)
    stamp: int = -1
    share: int | None = None  # Of `holds`, weighted, until that changes.


class Queue:
    """Hands out each startable job once. Call `chose` for each that starts."""

    def __init__(
        self, state: State, chosen: Iterable[Job] = (), among: Iterable[Job] | None = None
    ) -> None:
        """It begins with the jobs `among` the waiting, or with them all."""
        self._state, self._guarantees = state, state.guarantees.copy()
        self._stamps = count()
        self._root = _Branch(None, 1)
        self._leaves = self._grow_branches()
        # Many tasks share one request, which is then added up once.
        held = list(map(_REQUEST, state.staying))
        requests = dict(zip(map(id, held), held, strict=True))
        counts = Counter(zip(map(_TENANT, state.staying), map(id, held), strict=True))
        for (tenant, request), times in counts.items():
            add_to(self._leaves[tenant].holds, requests[request], times * USAGE_UNIT)
        if half_life := state.policy.half_life:
            for tenant, leaf in self._leaves.items():
                past = state.cluster.history.get(tenant.name, NO_PAST)
                add_to(leaf.holds, mean_use(past, state.now, half_life))
        for leaf in self._leaves.values():
            branch = leaf
            while branch.parent:
                branch = branch.parent
                add_to(branch.holds, leaf.holds)
        self._followers: dict[Job, list[Job]] = defaultdict(list)
        self._chosen: set[Job] = set()
        for job in chosen:
            self.chose(job)
        self.add(state.waiting if among is None else among)

    def add(self, jobs: Iterable[Job]) -> None:
        free = []
        for job in jobs:
            if job in self._chosen or not job.ready or job.forbidden_class():
                continue
            if job.follows and job.follows not in self._chosen:
                self._followers[job.follows].append(job)
            else:
                free.append(job)
        self._enqueue(free)
        for tenant in dict.fromkeys(map(_TENANT, free)):
            self._refresh(tenant)

    def discard(self, jobs: Set[Job]) -> None:
        """Take back jobs that were added and have not been handed out."""
        for tenant in dict.fromkeys(map(_TENANT, jobs)):
            leaf = self._leaves[tenant]
            leaf.jobs = [entry for entry in leaf.jobs if entry[-1] not in jobs]
            heapify(leaf.jobs)
            self._refresh(tenant)

    def next_tier(self) -> Tier | None:
        head = self._head(self._root)
        return head[0] if head else None

    def pop(self) -> Job | None:
        if not self._head(branch := self._root):
            return None
        while branch.children:
            branch = branch.children[0][-1]
        job = heappop(branch.jobs)[-1]
        self._refresh(job.tenant)
        return job

    def chose(self, job: Job) -> None:
        self._chosen.add(job)
        branch: _Branch | None = self._leaves[job.tenant]
        while branch:
            for work in job.tasks:
                add_to(branch.holds, work.request, USAGE_UNIT)
            branch.share, branch = None, branch.parent
        guarantor, load = self._guarantees.best_guarantor(job)
        self._guarantees.take(guarantor, load, permanent=False)
        self._enqueue(self._followers.pop(job, []))
        for tenant in job.tenant.path if load else (job.tenant,):
            self._refresh(tenant)

    def _grow_branches(self) -> dict[Tenant, _Branch]:
        root = self._state.tenants.root
        tenants = list(root.descendants())
        unit = Fraction(lcm(*(tenant.weight.numerator for tenant in tenants)))
        branches = {root: self._root}
        for tenant in tenants:
            branches[tenant] = _Branch(branches[tenant.parent or root], int(unit / tenant.weight))
        # Beside its children, a tenant's own jobs count as one more child of weight 1.
        return {tenant: _Branch(branches[tenant], int(unit)) for tenant in tenants}

    def _footing(self, job: Job) -> int:
        if job in self._state.promises and self._state.policy.binds_promises:
            return _PROMISED
        fits = job.tenant.guarantee and self._guarantees.best_guarantor(job)[0] is job.tenant
        return _GUARANTEED if fits else _BORROWING

    def _enqueue(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            is_new = job.gang is None or not all(work.task.replaces for work in job.tasks)
            entry = (self._footing(job), -job.priority, is_new, job.created, job.name, job)
            heappush(self._leaves[job.tenant].jobs, entry)

    def _refresh(self, tenant: Tenant) -> None:
        branch = self._leaves[tenant]
        while branch.jobs and branch.jobs[0][0] == _GUARANTEED != self._footing(branch.jobs[0][-1]):
            self._enqueue([heappop(branch.jobs)[-1]])
        while parent := branch.parent:
            branch.stamp = next(self._stamps)
            if head := self._head(branch):
                tier, created, name = head
                if branch.share is None:
                    branch.share = self._state.share(branch.holds) * branch.scale
                heappush(parent.children, (tier, branch.share, created, name, branch.stamp, branch))
            branch = parent

    def _head(self, branch: _Branch) -> _Head | None:
        if branch.jobs:
            footing, urgency, is_new, created, name, _ = branch.jobs[0]
            across = self._state.policy.priority_scope == "global"
            return (footing, urgency if across else 0, is_new), created, name
        children = branch.children
        while children and children[0][4] != children[0][5].stamp:
            heappop(children)
        return (children[0][0], children[0][2], children[0][3]) if children else None
