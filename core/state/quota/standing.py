"""Standing: which tenant's guarantee holds each job (rule 2), and what may be borrowed for good."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from copy import copy
from operator import attrgetter

from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NOWHERE, PARTS, Nodes, NodeSet, is_schedulable, members
from apportion.core.state.quota.accounts import asked
from apportion.core.state.quota.shares import Shares, share_load
from apportion.core.state.work import Work
from apportion.spec.model.amounts import Amounts, add_to, is_device, split_pool
from apportion.spec.model.tenants import Tenant, TenantTree
from apportion.spec.rules import capacity, preemption

_BESIDE = " beside "

Located = Sequence[tuple[Work, int]]
"""Tasks, each with its node."""


def located(job: Job) -> Located:
    return [(work, work.node) for work in job.tasks]


def _in_turn(jobs: Iterable[Job], depth: int) -> list[Job]:
    """Those that can be held at a depth. Its own guarantee goes first to a job that opts out."""
    reaching = [job for job in jobs if depth <= job.tenant.depth]
    return sorted(
        reaching, key=lambda job: (job.preemptible, job.preemptible and not job.is_spared_at(depth))
    )


def beside(resource: str, key: str) -> str:
    """The key of the CPU or memory that the devices under another key bring."""
    return f"{resource}{_BESIDE}{key}"


def device_key(key: str) -> str:
    """The key that a policy has, for that key itself or for one `beside` it."""
    return key.rpartition(_BESIDE)[2]


class Guarantees:
    """How much of each guarantee is taken up. The root holds every job that no guarantee does."""

    def __init__(self, tenants: TenantTree, nodes: Nodes) -> None:
        self.root, self.keys, self._nodes = tenants.root, tenants.guaranteed_keys, nodes
        varies = bool(nodes.devices) and len(nodes.by_pools) > 1
        self.depends_on_place = varies or any(split_pool(key)[1] for key in self.keys)
        self._devices = {r for key in self.keys if is_device(r := split_pool(key)[0])}
        self._sizes: dict[Tenant, Amounts] = {}
        self._best: dict[Hashable, tuple[Tenant, Amounts]] = {}  # Until more is taken.
        self._lists: dict[Tenant, frozenset[str]] = {}
        self._task_loads: dict[Hashable, Amounts] = {}
        self._taken: dict[tuple[Tenant, str], int] = {}  # Held at the vertex or below it.
        self._permanent: dict[tuple[Tenant, str], int] = {}  # Held here, or spilt from below.
        self._unpromised: dict[tuple[Tenant, str], int] = {}
        self.cores: dict[str | None, tuple[Tenant, Amounts]] = {}  # By gang: guarantor and load.
        self.loads: dict[Job, dict[str, int]] = {}  # Of the running jobs that have any.

    def copy(self) -> "Guarantees":
        twin = copy(self)
        twin._taken, twin._permanent = dict(self._taken), dict(self._permanent)
        twin.cores, twin._best = dict(self.cores), {}
        return twin

    def include(self, family: "Guarantees") -> None:
        """Add what another top-level tenant and those below it have taken up."""
        self._best.clear()
        self._taken |= family._taken
        self.loads |= family.loads
        self.cores |= family.cores
        add_to(self._permanent, family._permanent)

    def settle(self, running: Iterable[Job], shares: Shares | None = None) -> dict[Job, Tenant]:
        """Let running jobs take up the guarantees, deepest first. Returns each job's guarantor.

        At each depth, those that fit their tenant's fair share come before all others.
        """
        guarantors = dict.fromkeys(sorted(running, key=attrgetter("seat")), self.root)
        self.loads = {job: load for job in guarantors if (load := self.load(located(job)))}
        left = dict.fromkeys(guarantors if shares else self.loads)
        for depth in range(max((job.tenant.depth for job in left), default=0), -1, -1):
            for share in (shares, None) if shares else (None,):
                for job in _in_turn(left, depth):
                    vertex = job.tenant.path[depth - 1] if depth else self.root
                    load = self.loads.get(job, {})
                    is_firm = vertex is job.tenant or not job.preemptible
                    if share and not is_firm and not share.has_room(job):
                        continue
                    is_behind = job.core and job.core in left
                    if is_behind and (
                        not depth or self._matters(self.loads.get(job.core or job, {}))
                    ):
                        continue
                    if not depth or self.has_room(vertex, located(job), load):
                        guarantors[job] = vertex
                        del left[job]
                        stays = job.permanent or (not depth and self._takes_tenants_room(job))
                        self.take(vertex, load, permanent=stays)
                        if share:
                            share.take(job)
        for job, load in self.loads.items():
            if job.gang and job.is_core:
                self.cores[job.gang.name] = guarantors[job], load
        return guarantors

    def passed_over_core(self, vertex: Tenant, work: Work) -> bool:
        """Whether the task would be an extra to a core that borrows, and so could shield it."""
        if not (work.preemptible and (core := self.cores.get(work.task.gang))):
            return False
        return core[0].depth < vertex.depth and self._matters(core[1])

    def _matters(self, load: Amounts) -> bool:
        """Whether it has anything that a guarantee lists, or strands a whole device."""
        return any(key in self.keys or amount >= PARTS for key, amount in load.items())

    def _takes_tenants_room(self, job: Job) -> bool:
        """What the system's own pods hold is not there to be borrowed."""
        work = job.tasks[0]
        return work.system and work.node != NOWHERE and is_schedulable(self._nodes.all[work.node])

    def load(self, tasks: Located) -> dict[str, int]:
        """What tasks ask of the keys that any guarantee lists or brings. Zeroes are left out."""
        load: dict[str, int] = {}
        for work, node in tasks if self.keys else ():
            listed = self._listed(work.tenant)
            kind = work.system, listed, self._nodes.pools(node), *work.request.items()
            if kind not in self._task_loads:
                self._task_loads[kind] = dict(self._task_load(work, node, listed))
            add_to(load, self._task_loads[kind])
        return load

    def _listed(self, tenant: Tenant) -> frozenset[str]:
        """The resources of the nearest guarantee at or above a tenant."""
        if tenant not in self._lists:
            nearest = next((v.guarantee for v in reversed(tenant.path) if v.guarantee), ())
            self._lists[tenant] = frozenset(split_pool(key)[0] for key in nearest)
        return self._lists[tenant]

    def _task_load(self, work: Work, node: int, listed: Set[str]) -> Iterator[tuple[str, int]]:
        """A task weighs the most that it takes of anything.

        Were each resource summed alone, one task could strand a node and others take GPUs too.
        """
        pools = self._nodes.pools(node)
        worths = [] if work.system else list(self._nodes.worth(work.request, node))
        weights = {device: work.request.get(device, 0) * PARTS for device, *_ in worths}
        for device, resource, parts in worths:
            weights[device] = max(weights[device], parts * (resource not in listed))
        for key in self.keys:
            if amount := asked(work.request, key, pools):
                yield key, amount
            for device, resource, parts in worths:
                if asked({device: 1}, key, pools):
                    yield beside(resource, key), max(parts, weights[device])

    def sizes(self, vertex: Tenant) -> Amounts:
        """Its guarantee, and what its devices bring of each resource that it does not list."""
        if vertex not in self._sizes:
            others = [r for r in self._nodes.totals if not is_device(r) and not vertex.promised(r)]
            self._sizes[vertex] = dict(vertex.guarantee) | {
                beside(resource, key): preemption.brought(amount, PARTS)
                for key, amount in vertex.guarantee.items()
                if split_pool(key)[0] in self._devices
                for resource in others
            }
        return self._sizes[vertex]

    def covers(self, vertex: Tenant, work: Work, node: int) -> bool:
        """Whether the guarantee lists every device of the task that some guarantee lists."""
        pools = self._nodes.pools(node)
        return all(
            device in vertex.guarantee or any(f"{device}@{p}" in vertex.guarantee for p in pools)
            for device in self._devices
            if device in work.request
        )

    def taken(self, vertex: Tenant, key: str) -> int:
        return self._taken.get((vertex, key), 0)

    def has_room(self, vertex: Tenant, tasks: Located, load: Amounts) -> bool:
        return (
            not load.keys().isdisjoint(vertex.guarantee)
            and all(
                preemption.fits_guarantee(self.taken(vertex, key), load[key], size)
                for key, size in self.sizes(vertex).items()
                if key in load
            )
            and all(self.covers(vertex, work, node) for work, node in tasks)
            and not self.passed_over_core(vertex, tasks[0][0])
        )

    def outweighed(self, tenant: Tenant, tasks: Located, guarantor: Tenant) -> Tenant | None:
        """A deeper guarantee that would hold these tasks, but for their CPU or memory."""
        load = self.load(tasks)
        listed = {key: amount for key, amount in load.items() if key == device_key(key)}
        deeper = reversed(tenant.path[guarantor.depth :])
        return next(
            (
                v
                for v in deeper
                if self.has_room(v, tasks, listed) and not self.has_room(v, tasks, load)
            ),
            None,
        )

    def guarantor(self, tenant: Tenant, tasks: Located, load: Amounts) -> Tenant:
        """The deepest vertex whose guarantee still has room for a waiting job."""
        return next((v for v in reversed(tenant.path) if self.has_room(v, tasks, load)), self.root)

    def guarantor_in(self, job: Job, group: NodeSet) -> Tenant:
        """The guarantor of a waiting job, were it all on nodes that are in the same pools."""
        tasks = [(work, next(members(group))) for work in job.tasks]
        return self.guarantor(job.tenant, tasks, self.load(tasks))

    def possible_places(self, job: Job) -> Iterator[Located]:
        """A stand-in placement for each way in which pools can bear on the job's standing."""
        eligible = [self._suitable(work) for work in job.tasks]
        groups = (
            self._nodes.by_pools.values() if self.depends_on_place else [self._nodes.everything]
        )
        for group in groups if all(eligible) else ():
            nodes = [next(members(where & group or where)) for where in eligible]
            yield list(zip(job.tasks, nodes, strict=True))

    def _suitable(self, work: Work) -> NodeSet:
        nodes = eligible = self._nodes.eligible(work.constraints)
        for device in self._nodes.offering.keys() & work.request.keys():
            nodes &= self._nodes.offering[device]
        return nodes or eligible

    def has_any_room(self, job: Job) -> bool:
        """A quick look at a waiting job. Without any, the root holds it wherever it goes."""
        for vertex in job.tenant.path:
            for key, guarantee in vertex.guarantee.items():
                resource, taken = split_pool(key)[0], self.taken(vertex, key)
                for work in job.tasks:
                    amount = work.request.get(resource)
                    if amount and preemption.fits_guarantee(taken, amount, guarantee):
                        return True
        return False

    def best_guarantor(self, job: Job) -> tuple[Tenant, Amounts]:
        """The guarantor and load of a waiting job, in the pool that is best for it."""
        if not self.has_any_room(job):
            return self.root, {}
        if job.gang:
            return self._find_best(job)
        [work] = job.tasks
        kind = job.tenant, work.system, work.constraints, *work.request.items()
        return self._best.get(kind) or self._best.setdefault(kind, self._find_best(job))

    def _find_best(self, job: Job) -> tuple[Tenant, Amounts]:
        best: tuple[Tenant, Amounts] = (self.root, {})
        for tasks in self.possible_places(job):
            load = self.load(tasks)
            if (guarantor := self.guarantor(job.tenant, tasks, load)).depth > best[0].depth:
                best = (guarantor, load)
        return best

    def take(self, guarantor: Tenant, load: Amounts, *, permanent: bool, times: int = 1) -> None:
        self._best.clear()
        for key, amount in load.items():
            for vertex in guarantor.path:
                self._taken[vertex, key] = self.taken(vertex, key) + amount * times
            if permanent and self.counts(guarantor, key):
                for vertex, rise in self._spills(guarantor, key, amount * times).items():
                    self._permanent[vertex, key] = self.permanent(vertex, key) + rise

    def counts(self, guarantor: Tenant, key: str) -> bool:
        """Whether permanent work held here counts under `key`. Guarantees ignore the rest."""
        return guarantor is self.root or key in self.sizes(guarantor)

    def permanent(self, vertex: Tenant, key: str) -> int:
        return self._permanent.get((vertex, key), 0)

    def unpromised(self, vertex: Tenant, key: str) -> int:
        """The part of a vertex's guarantee, or of the cluster, that is no child's guarantee."""
        if (vertex, key) not in self._unpromised:
            listed = device_key(key)
            own = vertex.promised(listed) if vertex.depth else self._nodes.capacity(listed)
            given = sum(child.promised(listed) for child in vertex.children)
            if key != listed:
                own, given = preemption.brought(own, PARTS), given * PARTS
            self._unpromised[vertex, key] = max(0, own - given)
        return self._unpromised[vertex, key]

    def overborrowed(self, guarantor: Tenant, load: Amounts) -> str | None:
        """A key of which permanent work would take what is guaranteed to somebody else."""
        for key, amount in load.items():
            rise = self._spills(guarantor, key, amount).get(self.root, 0)
            used, ceiling = self.permanent(self.root, key), self.unpromised(self.root, key)
            if self.counts(guarantor, key) and not capacity.may_post(used, rise, ceiling):
                return key
        return None

    def overborrows(self, job: Job, tasks: Located) -> bool:
        load = self.load(tasks) if job.permanent else {}
        return bool(self.overborrowed(self.guarantor(job.tenant, tasks, load), load))

    def _spills(self, guarantor: Tenant, key: str, amount: int) -> Mapping[Tenant, int]:
        """How permanent work at a vertex changes the load on it and on each vertex above."""
        rises = {}
        for vertex in reversed(guarantor.path):
            rises[vertex] = amount
            before, room = self.permanent(vertex, key), self.unpromised(vertex, key)
            amount = capacity.spill(before + amount, room) - capacity.spill(before, room)
        return {**rises, self.root: amount}


class Standing:
    """The guarantor of each running job. It never changes.

    Jobs under different top-level tenants share no guarantee, so each family is settled alone.
    """

    def __init__(self, tenants: TenantTree, nodes: Nodes) -> None:
        self._tenants, self._nodes = tenants, nodes
        self._families: dict[Tenant, tuple[Guarantees, dict[Job, Tenant]]] = {}
        self.guarantees = Guarantees(tenants, nodes)
        self.guarantors: dict[Job, Tenant] = {}
        self.shares: Shares | None = None

    def shared(
        self, running: Sequence[Job], waiting: Sequence[Job], leaving: Iterable[Work]
    ) -> "Standing":
        """With fair shares, which any job can change for all. A victim still counts as demand."""
        new = Standing(self._tenants, self._nodes)
        jobs = [*running, *(job for job in waiting if not job.forbidden_class())]
        # Task by task, since gangs form other jobs as their members start and leave.
        works = [*(w for job in jobs for w in job.tasks), *(w for w in leaving if w.task.evicted)]
        loads = [(work.tenant, share_load(work.request)) for work in works]
        new.shares = Shares(self._tenants, self._nodes, loads)
        new.guarantors = new.guarantees.settle(running, new.shares)
        new.shares.conclude(running, jobs[len(running) :])
        return new

    def updated(self, running: Sequence[Job], changed: Set[Tenant]) -> "Standing":
        """`changed` holds the top-level tenants under which running jobs differ."""
        new = Standing(self._tenants, self._nodes)
        if not new.guarantees.keys:
            new.guarantors = dict.fromkeys(running, self._tenants.root)
            return new
        jobs: dict[Tenant, list[Job]] = {top: [] for top in changed}
        for job in running:
            if (top := job.tenant.path[0]) in jobs:
                jobs[top].append(job)
        new._families = dict(self._families)
        for top, family in jobs.items():
            guarantees = Guarantees(self._tenants, self._nodes)
            new._families[top] = guarantees, guarantees.settle(family)
        for top in sorted(new._families, key=attrgetter("name")):
            guarantees, guarantors = new._families[top]
            new.guarantees.include(guarantees)
            new.guarantors |= guarantors
        return new
