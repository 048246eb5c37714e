"""The tenant tree, with the policy's defaults filled in."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction

from msgspec.structs import replace

from apportion.spec.model.amounts import Amounts
from apportion.spec.model.cluster import Task
from apportion.spec.model.limits import Limits, promised
from apportion.spec.model.policy import Policy, TenantPolicy

SHARED_LANE = ""
"""The lane of every namespace that the policy does not name."""

INHERITED_KEYS = (
    "default_class",
    "pools",
    "one_pool_per_role",
    "tolerations",
    "reclaims",
    "preempts_own",
    "preempts_while_borrowing",
    "max_victim_priority",
)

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
    own_depth: int = -1  # Its depth, unless tenants below it have a part of its guarantee.

    @property
    def depth(self) -> int:
        return len(self.path)

    @property
    def weight(self) -> Fraction:
        return self.terms.weight

    @property
    def pools(self) -> tuple[str, ...]:
        """In order of preference."""
        return self.terms.pools or ()

    def promised(self, key: str) -> int:
        return promised(self.guarantee, key)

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
        self.limits = limits = Limits(policy)
        self.named: dict[str, Tenant] = {}
        for name, terms in limits.terms.items():
            parent = self.root if terms.parent is None else self.named[terms.parent]
            vertex = self.named[name] = self._add(name, parent, terms)
            vertex.guarantee, vertex.limit = limits.guarantees[name], limits.most[name]
            vertex.lane = name
            for above in parent.path if vertex.guarantee else ():
                above.own_depth = -1
        self.owner = {namespace: self.named[name] for namespace, name in limits.owners.items()}
        self.lent_keys = sorted(
            {key for each in limits.terms.values() for key in each.lending_limit}
        )
        self.guaranteed_keys = sorted({key for each in limits.guarantees.values() for key in each})
        for owner in sorted(owners, key=lambda owner: owner[0]):
            self.find(owner)

    def takes_work(self, vertex: Tenant) -> bool:
        """Whether it owns a namespace or a queue. Any other vertex only groups its children."""
        namespaces = vertex.terms.namespaces or (vertex.name,)
        return bool(vertex.terms.queues) or any(self.owner.get(n) is vertex for n in namespaces)

    def of(self, task: Task) -> Tenant:
        return self.find(owner_of(task))

    def class_in(self, tenant: str, named: str | None, default: str = "") -> str:
        """The class of a job that is submitted to a tenant, and may have named one."""
        task = Task(name="", namespace=tenant, tenant=tenant, request={}, class_name=named or "")
        return self.limits.class_of(task, default)

    def find(self, owner: Owner) -> Tenant:
        """A namespace that no tenant owns becomes one."""
        if (name := self.limits.find(*owner)) is not None:
            return self.named[name]
        if (namespace := owner[0]) not in self.owner:
            name = f"namespace/{namespace}" if namespace in self.named else namespace
            self.owner[namespace] = self._add(
                name, self.root, TenantPolicy(namespaces=(namespace,))
            )
        return self.owner[namespace]

    def _add(self, name: str, parent: Tenant, terms: TenantPolicy) -> Tenant:
        borrow_for = parent.borrow_for if terms.borrow_for is None else terms.borrow_for
        inherited = {
            key: getattr(parent.terms, key) for key in INHERITED_KEYS if getattr(terms, key) is None
        }
        vertex = Tenant(name, parent, replace(terms, **inherited), {}, borrow_for)
        vertex.path = (*parent.path, vertex)
        vertex.own_depth = vertex.depth
        parent.children.append(vertex)
        return vertex
