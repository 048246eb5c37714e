"""Jobs and pauses drawn to suit a policy: its tenants, its classes, its amounts and its times."""

from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import cache

from hypothesis import strategies as st
from msgspec import Struct

from apportion.proofs.machines.team.merging import families, merged_families
from apportion.proofs.machines.team.view import UNLISTED
from apportion.spec.errors import InputError
from apportion.spec.model.amounts import CPU, SLOTS, Amounts, is_device, split_pool
from apportion.spec.model.cluster import SYSTEM_CRITICAL, Cluster, Node
from apportion.spec.model.policy import Policy
from apportion.spec.model.tenants import Tenant, TenantTree

_Shape = tuple[Amounts, int]  # A request, and how many tasks make it.

_MINUTE, _HOUR = 60, 3600


class Submission(Struct, frozen=True, kw_only=True):
    """A job of equal tasks."""

    tenant: str
    class_name: str = ""
    request: Mapping[str, int]
    tasks: int = 1
    duration: int | None = None  # None: until it is stopped.


def durations(policy: Policy) -> list[int]:
    """Those that the policy mentions, so that each of its rules has time to come into play."""
    spans = [policy.tick, _MINUTE, _HOUR, policy.ages_after, policy.borrow_for, policy.half_life]
    spans += (tenant.borrow_for for tenant in policy.tenants.values())
    for terms in policy.classes.values():
        spans += (terms.min_runtime, terms.max_runtime, terms.cooldown, terms.retry_delay)
        spans.append(terms.term * terms.yields)
    return sorted({span for span in spans if span})


def known(kind: str, name: str, names: Sequence[str]) -> str:
    if name not in names:
        near = get_close_matches(name, names, n=1)
        raise InputError("", f"there is no {kind} {name!r}", fix=f"try {near[0]}" if near else "")
    return name


class Catalogue:
    """What can be submitted to one cluster under one policy."""

    def __init__(self, policy: Policy, cluster: Cluster) -> None:
        self._policy, self._tree = policy, TenantTree(policy, ())
        self._classes, self._default = _classes(policy, cluster), cluster.default_class
        self._families = merged_families(cluster, policy)
        self._shapes = [shape for family in self._families for shape in _large(family)]
        self._shapes += (s for family in families(cluster, policy) for s in _small(family[0]))
        # In the order of the tree, so that neighbours in the list share parents.
        self.tenants = [v.name for v in self._tree.root.descendants() if self._submits(v)]

    def submissions(self, tenants: Sequence[str] | None = None) -> st.SearchStrategy[Submission]:
        """A parent stands for the tenants below it too."""
        if isinstance(tenants, str):
            raise TypeError("tenants is a list of names, not one name")
        chosen = [*self.tenants, UNLISTED] if tenants is None else self._below(tenants)
        if not chosen:
            raise InputError("", "none of these tenants may use any class", field="tenants")
        return self.of(chosen)

    def of(self, tenants: Sequence[str]) -> st.SearchStrategy[Submission]:
        return st.sampled_from(list(dict.fromkeys(tenants))).flatmap(cache(self._of))

    def _below(self, names: Sequence[str]) -> list[str]:
        named = self._tree.named
        wanted = [known("tenant", name, [*named, UNLISTED]) for name in names]
        listed = [t for t in self.tenants if any(v.name in wanted for v in named[t].path)]
        return listed + [UNLISTED] * (UNLISTED in wanted)

    def _submits(self, vertex: Tenant) -> bool:
        owns = vertex.terms.namespaces != () or vertex.terms.queues or not vertex.children
        return bool(owns and self._allowed(vertex))

    def _allowed(self, tenant: Tenant) -> list[str]:
        lists = [v.terms.classes for v in tenant.path if v.terms.classes is not None]
        given = {n: self._tree.class_in(tenant.name, n, self._default) for n in self._classes}
        return [name for name in self._classes if all(given[name] in each for each in lists)]

    def _of(self, name: str) -> st.SearchStrategy[Submission]:
        tenant = self._tree.find((name, name, None))
        shapes = st.sampled_from(self._shapes)
        if own := list(self._own_shapes(tenant)):
            shapes |= st.sampled_from(own)
        return st.builds(
            lambda class_name, shape, duration: Submission(
                tenant=name,
                class_name=class_name,
                request=shape[0],
                tasks=shape[1],
                duration=duration,
            ),
            st.sampled_from(self._allowed(tenant) or self._classes),
            shapes,
            st.none() | st.sampled_from(durations(self._policy)),
        )

    def _own_shapes(self, tenant: Tenant) -> Iterator[_Shape]:
        """The whole and the half of each amount that bears on it, however small beside a node."""
        for vertex in reversed(tenant.path):
            for amounts in (vertex.guarantee, vertex.limit, *vertex.terms.class_limits.values()):
                for key, amount in amounts.items():
                    if amount and (node := self._node_with(key)):
                        room = node.allocatable[split_pool(key)[0]]
                        tasks = -(-amount // room)
                        if tasks <= sum(map(len, self._families)):
                            yield _part(node, amount // tasks, room), tasks
                            yield _part(node, max(1, amount // tasks // 2), room), tasks

    def _node_with(self, key: str) -> Node | None:
        resource, pool = split_pool(key)
        labels = self._policy.pools[pool].items() if pool else {}.items()
        nodes = (_least(family) for family in self._families)
        suited = (n for n in nodes if n.allocatable.get(resource) and labels <= n.labels.items())
        return next(suited, None)


def _classes(policy: Policy, cluster: Cluster) -> list[str]:
    """Lowest priority first, without those of the cluster's own components."""
    priorities = {name: listed.priority for name, listed in cluster.classes.items()}
    for name, terms in policy.classes.items():
        if terms.priority is not None:
            priorities[name] = terms.priority
        elif name not in priorities:
            fix = "add the PriorityClass to the cluster, or a priority for the class to the policy"
            raise InputError("", f"nothing gives the class {name!r} a priority", fix=fix)
    names = sorted(
        (n for n in priorities if priorities[n] < SYSTEM_CRITICAL), key=priorities.__getitem__
    )
    return names if cluster.default_class in names else [*names, ""]


def _least(family: Sequence[Node]) -> Node:
    """What every node of the family has room for."""
    keys = family[0].allocatable
    room = {key: min(node.allocatable.get(key, 0) for node in family) for key in keys}
    return Node(family[0].name, room, family[0].labels)


def _part(node: Node, parts: int, whole: int) -> Amounts:
    return {
        key: max(1, amount * parts // whole)
        for key, amount in node.allocatable.items()
        if amount and key != SLOTS and (key in (CPU, "memory") or is_device(key))
    }


def _large(family: Sequence[Node]) -> Iterator[_Shape]:
    node = _least(family)
    for tasks in (1, len(family), min(2, len(family))):
        yield _part(node, 1, 1), tasks
    yield from ((_part(node, 1, 2), 1), (_part(node, 1, 2), 3), (_part(node, 3, 4), 1))


def _small(node: Node) -> Iterator[_Shape]:
    """Of a node as it really is."""
    yield from ((_part(node, 1, parts), 1) for parts in (8, 4, 1))
