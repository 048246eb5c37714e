"""The tenant tree, with the policy's defaults filled in."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction

from apportion.spec.model.amounts import Amounts, split_pool
from apportion.spec.model.cluster import Task
from apportion.spec.model.policy import Policy, TenantPolicy

SHARED_LANE = ""
"""The lane of every namespace that the policy does not name."""

Owner = tuple[str, str | None, str | None]
"""What decides a task's tenant: its namespace, and the tenant and the queue that it names."""


def owner_of(task: Task) -> Owner:
    return task.namespace, task.tenant, task.queue


@dataclass(eq=False, slots=True, repr=False)
class Tenant:
    """A vertex. The root has depth 0 and an empty path; any other path ends with the vertex."""

    name: str
    parent: "Tenant | None" = None
    terms: TenantPolicy = field(default_factory=TenantPolicy)
    guarantee: Amounts = field(default_factory=dict)
    borrow_for: int | None = None
    limit: Amounts = field(default_factory=dict)
    lane: str = SHARED_LANE
    path: tuple["Tenant", ...] = ()
    children: list["Tenant"] = field(default_factory=list)

    @property
    def depth(self) -> int:
        return len(self.path)

    @property
    def weight(self) -> Fraction:
        return self.terms.weight

    def promised(self, key: str) -> int:
        """How much of `key` its guarantee keeps; guarantees on pools count for their resource."""
        if key in self.guarantee:
            return self.guarantee[key]
        return sum(amount for own, amount in self.guarantee.items() if split_pool(own)[0] == key)

    def descendants(self) -> Iterator["Tenant"]:
        """Each parent just before its children."""
        stack = self.children[::-1]
        while stack:
            yield (vertex := stack.pop())
            stack += reversed(vertex.children)


def common_depth(one: Tenant, other: Tenant) -> int:
    return sum(a is b for a, b in zip(one.path, other.path, strict=False))


class TenantTree:
    def __init__(self, policy: Policy, owners: Iterable[Owner]) -> None:
        self.root = Tenant("", borrow_for=policy.borrow_for)
        self.owner: dict[str, Tenant] = {}
        below: dict[str | None, list[str]] = {}
        for name in sorted(policy.tenants):
            below.setdefault(policy.tenants[name].parent, []).append(name)
        parents = [self.root]
        for parent in parents:
            for name in below.get(parent.name if parent.depth else None, ()):
                parents.append(self._add(name, parent, policy.tenants[name]))
                parents[-1].lane = name
        for vertex in reversed(parents[1:]):
            if policy.tenants[vertex.name].guarantee is None:
                keys = sorted({key for child in vertex.children for key in child.guarantee})
                vertex.guarantee = {
                    key: sum(child.promised(key) for child in vertex.children) for key in keys
                }
            vertex.limit = limit = dict(vertex.terms.limit)
            for key, amount in vertex.terms.borrowing_limit.items():
                most = vertex.promised(key) + amount
                limit[key] = min(most, limit.get(key, most))
        # An explicit list outranks the default of a tenant that only shares the namespace's name.
        for vertex in parents[1:]:
            self.owner.update(dict.fromkeys(vertex.terms.namespaces or (), vertex))
        self.named = {vertex.name: vertex for vertex in parents[1:]}
        self._queues = {queue: vertex for vertex in parents for queue in vertex.terms.queues}
        self.lent_keys = sorted({key for vertex in parents for key in vertex.terms.lending_limit})
        self.guaranteed_keys = sorted({key for vertex in parents for key in vertex.guarantee})
        for owner in sorted(owners, key=lambda owner: owner[0]):
            self.find(owner)

    def takes_work(self, vertex: Tenant) -> bool:
        """Whether it owns a namespace or a queue. Any other vertex only groups its children."""
        namespaces = vertex.terms.namespaces or (vertex.name,)
        return bool(vertex.terms.queues) or any(self.owner.get(n) is vertex for n in namespaces)

    def of(self, task: Task) -> Tenant:
        return self.find(owner_of(task))

    def find(self, owner: Owner) -> Tenant:
        """A namespace that no tenant owns becomes one."""
        namespace, tenant, queue = owner
        if tenant in self.named:
            return self.named[tenant]
        for name in (f"{namespace}/{queue}", queue) if queue else ():
            if name in self._queues:
                return self._queues[name]
        if namespace not in self.owner:
            name = f"namespace/{namespace}" if namespace in self.named else namespace
            self._add(name, self.root, TenantPolicy(namespaces=(namespace,)))
        return self.owner[namespace]

    def _add(self, name: str, parent: Tenant, terms: TenantPolicy) -> Tenant:
        borrow_for = parent.borrow_for if terms.borrow_for is None else terms.borrow_for
        vertex = Tenant(name, parent, terms, terms.guarantee or {}, borrow_for)
        vertex.path = (*parent.path, vertex)
        parent.children.append(vertex)
        namespaces = (name,) if terms.namespaces is None else terms.namespaces
        self.owner.update(dict.fromkeys(namespaces, vertex))
        return vertex
