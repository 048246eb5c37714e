"""Amounts in a policy that cannot mean what they say."""

from collections.abc import Iterator
from itertools import chain

from apportion.core.explain.idle_keys import did_you_mean
from apportion.core.state.nodes import Nodes, members
from apportion.core.state.quota.accounts import asked
from apportion.spec.model.amounts import SLOTS, Amounts, split_pool, total
from apportion.spec.model.policy import Policy
from apportion.spec.model.tenants import Tenant, TenantTree
from apportion.spec.output.units import show_amount, show_quantity


def amount_warnings(nodes: Nodes, tree: TenantTree, policy: Policy) -> Iterator[str]:
    supply = _Supply(nodes)
    for place, amounts in _amounts(policy):
        for key, amount in amounts.items():
            if lack := supply.lack(key, amount):
                yield f"{place}: {lack}"
    for vertex in tree.named.values():
        faults = chain(
            _slack_limits(vertex, supply),
            _out_of_reach(vertex),
            _slack_lending(vertex),
            _no_host(vertex),
        )
        yield from (f"tenants.{vertex.name}.{fault}" for fault in faults)
    for name, terms in policy.classes.items():
        for key, amount in terms.headroom.items():
            if 0 < (most := supply.most(key) or 0) < amount:
                yield (
                    f"classes.{name}.headroom: {show_amount(key, amount)} leaves other classes"
                    f" nothing, as the cluster has {show_quantity(key, most)}."
                )


class _Supply:
    """What the nodes have. Cordoned ones count, since a cordon passes."""

    def __init__(self, nodes: Nodes) -> None:
        self._totals = nodes.totals
        groups = {
            pools: [nodes.all[n] for n in members(at)] for pools, at in nodes.by_pools.items()
        }
        self._by_pools = {p: total(n.allocatable for n in own) for p, own in groups.items()}
        self._slotless = any(SLOTS not in node.allocatable for node in nodes.all)

    def most(self, key: str) -> int | None:
        if self._slotless and split_pool(key)[0] == SLOTS:
            return None
        return sum(asked(room, key, pools) for pools, room in self._by_pools.items())

    def lack(self, key: str, amount: int) -> str:
        """None at all of what nobody has is no mistake, unless it looks misspelt."""
        resource, pool = split_pool(key)
        if resource != SLOTS and resource not in self._totals:
            hint = did_you_mean(resource, self._totals)
            return f"no node has {resource}.{hint}" if amount or hint else ""
        is_filled = any(pool in pools for pools in self._by_pools)
        if amount and is_filled and self.most(key) == 0:
            return f"no node of the pool {pool} has {resource}."
        return ""


def _amounts(policy: Policy) -> Iterator[tuple[str, Amounts]]:
    for name, terms in policy.tenants.items():
        for key in ("guarantee", "limit", "borrowing_limit", "lending_limit"):
            yield f"tenants.{name}.{key}", getattr(terms, key) or {}
        for class_name, limit in terms.class_limits.items():
            yield f"tenants.{name}.class_limits.{class_name}", limit
    for name, kind in policy.classes.items():
        yield f"classes.{name}.headroom", kind.headroom
    for index, expectation in enumerate(policy.expect):
        for key in ("request", "at_most", "always_gets"):
            yield f"expect[{index}].{key}", getattr(expectation, key)


def _tightest(vertex: Tenant, key: str) -> tuple[int, str] | None:
    """The lowest limit on `key` at or above the vertex, and how to name it."""
    limits = [
        (each.limit[own], f"{each.name} is limited to {show_amount(own, each.limit[own])}")
        for each in vertex.path
        for own in (key, split_pool(key)[0])
        if own in each.limit
    ]
    return min(limits, default=None)


def _slack_limits(vertex: Tenant, supply: _Supply) -> Iterator[str]:
    terms = vertex.terms
    written = [("limit", key, n, 0) for key, n in terms.limit.items()]
    written += (
        ("borrowing_limit", k, n, vertex.promised(k)) for k, n in terms.borrowing_limit.items()
    )
    for class_name, limit in terms.class_limits.items():
        written += ((f"class_limits.{class_name}", key, n, 0) for key, n in limit.items())
    for place, key, amount, base in written:
        # Where the cluster has none at all, that is said already.
        most = supply.most(key)
        cluster = (most, f"the cluster has {show_quantity(key, most)}") if most else None
        bound = min(filter(None, (_tightest(vertex, key), cluster)), default=None)
        if bound and bound[0] < base + amount and amount:
            above = f" above a guarantee of {show_quantity(key, base)}" if base else ""
            yield f"{place}: {show_amount(key, amount)}{above} can never bind, as {bound[1]}."


def _out_of_reach(vertex: Tenant) -> Iterator[str]:
    is_sum = vertex.terms.guarantee is None
    for key in dict.fromkeys(k for own in vertex.guarantee for k in (own, split_pool(own)[0])):
        amount, bound = vertex.promised(key), _tightest(vertex, key)
        if bound is None or amount <= bound[0]:
            continue
        # Said once: of the guarantee that is written, if one is too large alone.
        parts = [n for own, n in vertex.guarantee.items() if own != key == split_pool(own)[0]]
        parts += (child.promised(key) for child in vertex.children if is_sum)
        if max(parts, default=0) <= bound[0]:
            whose = ", the sum of its children's," if is_sum else ""
            yield f"guarantee: {show_amount(key, amount)}{whose} can never be had, as {bound[1]}."


def _no_host(vertex: Tenant) -> Iterator[str]:
    for key in ("cpu", "memory"):
        if vertex.limit.get(key) == 0 and any(vertex.guarantee.values()):
            yield f"limit: 0 {key} keeps every job that asks for {key} from its guarantee."


def _slack_lending(vertex: Tenant) -> Iterator[str]:
    for key, amount in vertex.terms.lending_limit.items():
        if amount > (guarantee := vertex.promised(key)):
            yield (
                f"lending_limit: {show_amount(key, amount)} can never bind, as its guarantee is"
                f" {show_quantity(key, guarantee)}."
            )
