"""A tiny cluster and its policy as plain data, which owes nothing to the project's own types."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import product

GPU = "nvidia.com/gpu"
CPU = "cpu"
POOL = "fast"  # The only pool: the nodes of this tier.
POOL_GPU = f"{GPU}@{POOL}"
WINDOW = 3600


@dataclass(frozen=True)
class Class:
    priority: int
    preempts: bool = True
    preemptible: bool = True
    min_runtime: int = 0


CLASSES = {
    "low": Class(10),
    "mid": Class(20),
    "high": Class(30),
    "low-fixed": Class(10, preemptible=False),
    "high-fixed": Class(30, preemptible=False),
    "mid-polite": Class(20, preempts=False),
    "high-polite": Class(30, preempts=False),
    "low-sheltered": Class(10, min_runtime=600),
}
PRIORITIES = sorted({each.priority for each in CLASSES.values()}, reverse=True)


@dataclass(frozen=True)
class Node:
    name: str
    gpus: int
    cpus: int = 8
    tier: str = "slow"

    @property
    def capacity(self):
        return {GPU: self.gpus, CPU: self.cpus}


@dataclass(frozen=True)
class Pod:
    name: str
    tenant: str  # Also its namespace.
    class_name: str
    gpus: int
    cpus: int = 1
    age: int = 60  # Seconds since it was created; a bound pod has run for all of them.
    node: str | None = None
    terminating: bool = False
    gang: str | None = None
    tier: str | None = None  # A node selector.
    port: bool = False  # Every pod that has a host port has the same one.
    noisy: bool = False
    shuns_noise: bool = False  # Will not share a node with a noisy pod of any namespace.
    guarded: bool = False  # Has the label that narrow budgets select.
    opts_out: bool = False

    @property
    def task(self):
        return f"{self.tenant}/{self.name}"

    @property
    def rights(self):
        return CLASSES[self.class_name]


@dataclass(frozen=True)
class Tenant:
    name: str
    parent: str | None = None
    weight: int = 1
    guarantee: dict[str, int] = field(default_factory=dict)
    limit: dict[str, int] = field(default_factory=dict)
    borrow_for: int | None = None
    eviction_budget: int | None = None  # In any WINDOW.
    evicted_ago: tuple[int, ...] = ()  # When its own pods were evicted, in seconds before now.
    recent_gpus: int = 0  # What its own pods held for the last half-life, and nothing before.
    reclaims: str | None = None
    preempts_own: str | None = None
    preempts_while_borrowing: bool | None = None
    max_victim_priority: int | None = None


@dataclass(frozen=True)
class Budget:
    tenant: str
    allowed: int
    narrow: bool = False

    def covers(self, pod):
        return pod.tenant == self.tenant and (pod.guarded or not self.narrow)


@dataclass(frozen=True, eq=False)
class Scenario:
    nodes: tuple[Node, ...]
    tenants: tuple[Tenant, ...]
    pods: tuple[Pod, ...]
    min_members: dict[str, int] = field(default_factory=dict)  # By gang.
    budgets: tuple[Budget, ...] = ()
    priority_scope: str = "global"
    victim_cost: str = "tasks"
    own_victim_weight: int = 1
    borrow_for: int | None = None
    half_life: int | None = None
    evict_for_share: bool = False

    @property
    def running(self):
        return [pod for pod in self.pods if pod.node and not pod.terminating]

    @property
    def terminating(self):
        return {pod for pod in self.pods if pod.terminating}

    @property
    def waiting(self):
        return [pod for pod in self.pods if not pod.node]

    @property
    def total(self):
        pool = sum(node.gpus for node in self.nodes if node.tier == POOL)
        return sum((Counter(node.capacity) for node in self.nodes), Counter({POOL_GPU: pool}))

    def node(self, name):
        return next(node for node in self.nodes if node.name == name)

    def tenant(self, name):
        return next(tenant for tenant in self.tenants if tenant.name == name)

    def children(self, name):
        """The tenants just below one, or below the root if `name` is None."""
        return [tenant.name for tenant in self.tenants if tenant.parent == name]

    def lineage(self, name):
        """A tenant and its ancestors, deepest first. Its length is the tenant's depth."""
        return [name, *self.lineage(self.tenant(name).parent)] if name else []

    def family(self, name):
        """A tenant and all that are below it."""
        return [tenant for tenant in self.tenants if name in self.lineage(tenant.name)]

    def asks(self, pod, resource):
        """Only a pod that is on a node can take from the pool."""
        if resource == POOL_GPU:
            return pod.gpus if pod.node and self.node(pod.node).tier == POOL else 0
        return pod.gpus if resource == GPU else pod.cpus

    def use(self, pods):
        used = Counter()
        for pod, resource in product(pods, (GPU, CPU, POOL_GPU)):
            used[resource] += self.asks(pod, resource)
        return +used
