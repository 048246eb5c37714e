"""Fair shares as amounts, for `evict_for_share`.

They follow from all the jobs, running or not, so no start or eviction changes them. That makes a
share one more kind of guarantee, and lets the proof against preemption loops cover it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from fractions import Fraction
from operator import attrgetter

from apportion.core.state.jobs import Job
from apportion.core.state.nodes import Nodes
from apportion.spec.model.amounts import CPU, Amounts, add_to, is_device, total
from apportion.spec.model.tenants import Tenant, TenantTree
from apportion.spec.rules import preemption


def share_load(request: Amounts) -> Amounts:
    """A job is judged by its devices or, if it has none, by its CPU and memory."""
    devices = {resource: n for resource, n in request.items() if is_device(resource)}
    return devices or {r: n for r, n in request.items() if r in (CPU, "memory")}


def _divided(amount: int, claims: Sequence[tuple[int, int, Fraction]]) -> list[int]:
    """Each claim is a demand, a guarantee and a weight. What is not guaranteed goes by weight."""
    given = [min(demand, guarantee) for demand, guarantee, _ in claims]
    left, weights = Fraction(max(0, amount - sum(given))), sum(claim[2] for claim in claims)
    for at in sorted(
        range(len(claims)), key=lambda at: (claims[at][0] - given[at]) / claims[at][2]
    ):
        demand, _, weight = claims[at]
        part = min(Fraction(demand - given[at]), left * weight / weights)
        given[at] += int(part)
        left, weights = left - part, weights - weight
    return given


class Shares:
    def __init__(
        self, tenants: TenantTree, nodes: Nodes, loads: Iterable[tuple[Tenant, Amounts]]
    ) -> None:
        """`loads` has all that each tenant runs or waits for."""
        self.demands: dict[Tenant, dict[str, int]] = defaultdict(dict)
        for tenant, load in loads:
            add_to(self.demands[tenant], load)
        self.sizes: dict[Tenant, dict[str, int]] = defaultdict(dict)  # For a tenant's own jobs.
        for resource in total(self.demands.values()):
            self._divide(tenants.root, resource, nodes.capacity(resource))
        self._taken: dict[Tenant, dict[str, int]] = defaultdict(dict)
        self._held: dict[Tenant, dict[Job, Amounts]] = defaultdict(dict)
        self._ahead: dict[Hashable, Amounts] = {}
        self.excesses: dict[Job, frozenset[str]] = {}  # Of running jobs that no share holds.
        self.owed: dict[Job, frozenset[str]] = {}  # Of waiting jobs that a share has room for.

    def _divide(self, root: Tenant, resource: str, capacity: int) -> None:
        vertices, wanted = [root, *root.descendants()], dict[Tenant, int]()
        for vertex in reversed(vertices):
            asked = self.demands[vertex].get(resource, 0)
            asked += sum(wanted[child] for child in vertex.children)
            wanted[vertex] = min(asked, vertex.limit.get(resource, asked))
        given = {root: capacity}
        for vertex in vertices:
            claims = [(wanted[c], c.promised(resource), c.weight) for c in vertex.children]
            # Its own jobs are one more child, with what it has not passed on of its guarantee.
            kept = max(0, vertex.promised(resource) - sum(claim[1] for claim in claims))
            own = self.demands[vertex].get(resource, 0), kept, Fraction(1)
            *parts, self.sizes[vertex][resource] = _divided(given[vertex], [*claims, own])
            given.update(zip(vertex.children, parts, strict=True))

    def _fits(self, tenant: Tenant, taken: Amounts, load: Amounts) -> bool:
        sizes = self.sizes[tenant]
        return all(
            preemption.fits_guarantee(taken.get(resource, 0), amount, sizes.get(resource, 0))
            for resource, amount in load.items()
        )

    def has_room(self, job: Job) -> bool:
        return self._fits(job.tenant, self._taken[job.tenant], share_load(job.request))

    def take(self, job: Job) -> None:
        load = self._held[job.tenant][job] = share_load(job.request)
        add_to(self._taken[job.tenant], load)

    def conclude(self, running: Iterable[Job], waiting: Iterable[Job]) -> None:
        """Once the running jobs have taken their shares."""
        used: dict[Tenant, dict[str, int]] = defaultdict(dict)
        for job in running:
            add_to(used[job.tenant], load := share_load(job.request))
            if job not in self._held[job.tenant]:
                self.excesses[job] = frozenset(load)
        for job in sorted(waiting, key=attrgetter("urgency")):
            load = share_load(job.request)
            if job.ready and self._fits(job.tenant, used[job.tenant], load):
                add_to(used[job.tenant], load)
                self.owed[job] = frozenset(load)

    def would_hold(
        self, job: Job, guarantor: Tenant, created: int, guarantors: Mapping[Job, Tenant]
    ) -> bool:
        """Whether a waiting job fits the share beside all that could take it up before the job."""
        if guarantor is job.tenant:
            return True
        if core := job.core:  # An extra member stands no higher.
            if core in self.excesses and guarantors[core] is guarantor:
                return False
            if core is job.follows and not self.would_hold(core, guarantor, created, guarantors):
                return False
        if (key := (job.tenant, guarantor, job.priority, created)) not in self._ahead:
            self._ahead[key] = total(
                load
                for other, load in self._held[job.tenant].items()
                if guarantors[other].depth > guarantor.depth
                or not other.preemptible
                or (other.priority, -other.created if created else 0) >= (job.priority, -created)
            )
        return self._fits(job.tenant, self._ahead[key], share_load(job.request))

    def is_sated(self, tenant: Tenant) -> bool:
        """Whether its share covers its demand for something, so that more demand could raise it."""
        return any(n <= self.sizes[tenant][r] for r, n in self.demands[tenant].items())
