"""The tenant tree, with the policy's defaults filled in."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from apportion.spec.amounts import Amounts, split_pool
from apportion.spec.policy import Policy, TenantPolicy

SHARED_LANE = ""
"""The lane of every namespace that the policy does not name."""


@dataclass(eq=False, slots=True, repr=False)
class Tenant:
    """A vertex. The root has depth 0 and an empty path; any other path ends with the vertex."""

    name: str
    parent: "Tenant | None" = None
    weight: Fraction = Fraction(1)
    guarantee: Amounts = field(default_factory=dict)
    limit: Amounts = field(default_factory=dict)
    classes: tuple[str, ...] | None = None
    class_limits: Mapping[str, Amounts] = field(default_factory=dict)
    lane: str = SHARED_LANE
    path: tuple["Tenant", ...] = ()
    children: list["Tenant"] = field(default_factory=list)

    @property
    def depth(self) -> int:
        return len(self.path)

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
    def __init__(self, policy: Policy, namespaces: Iterable[str]) -> None:
        self.root = Tenant("")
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
        for namespace in sorted(set(namespaces) - self.owner.keys()):
            name = f"namespace/{namespace}" if namespace in policy.tenants else namespace
            self._add(name, self.root, TenantPolicy(namespaces=(namespace,)))
        # An explicit list outranks the default of a tenant that only shares the namespace's name.
        for vertex in parents[1:]:
            self.owner.update(dict.fromkeys(policy.tenants[vertex.name].namespaces or (), vertex))
        self.guaranteed_keys = sorted({key for vertex in parents for key in vertex.guarantee})

    def _add(self, name: str, parent: Tenant, policy: TenantPolicy) -> Tenant:
        guarantee = policy.guarantee or {}
        vertex = Tenant(
            name,
            parent,
            policy.weight,
            guarantee,
            policy.limit,
            policy.classes,
            policy.class_limits,
        )
        vertex.path = (*parent.path, vertex)
        parent.children.append(vertex)
        namespaces = (name,) if policy.namespaces is None else policy.namespaces
        self.owner.update(dict.fromkeys(namespaces, vertex))
        return vertex
