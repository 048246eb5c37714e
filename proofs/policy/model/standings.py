"""The standings that a tenant's jobs can have (rule 2), and what they can hold meanwhile."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from apportion.core.state.nodes import PARTS
from apportion.core.state.quota.accounts import TENANT
from apportion.core.state.work import Work
from apportion.proofs.policy.model.node_groups import NodeGroup
from apportion.proofs.policy.model.policy_model import PolicyModel
from apportion.proofs.policy.model.smt import (
    SmtSession,
    all_of,
    any_of,
    call,
    no,
    plus,
    some,
    was_posted,
)
from apportion.spec.model.amounts import split_pool
from apportion.spec.model.tenants import Tenant

Asks = list[tuple[str, NodeGroup, str]]
"""What one job asks of each resource in each group of nodes."""


class Standing(NamedTuple):
    depth: int
    holds: frozenset[str]  # The keys of any guarantee of which it can then hold some.
    listed: frozenset[str]  # Those of the guarantee that holds it.


def load(asks: Asks, key: str) -> str:
    resource = split_pool(key)[0]
    return plus(n for r, group, n in asks if r == resource and group.counts_for(key))


def has_room(model: PolicyModel, vertex: Tenant, asks: Asks, taken: dict[str, str]) -> str:
    loads = {key: load(asks, key) for key in vertex.guarantee}
    fits = (
        any_of([no(some(n)), call("fits_guarantee", taken.get(key, 0), n, vertex.guarantee[key])])
        for key, n in loads.items()
    )
    uncovered = (n for r, group, n in asks if not model.can_hold(vertex, group, r))
    sizes, worths = model.state.guarantees.sizes(vertex), defaultdict[str, list[str]](list)
    for resource, group, n in asks:
        for key, what, each in group.brought(vertex.guarantee):
            if what == resource and key in sizes:
                parts = call("*", n, PARTS * each.denominator)
                worths[key].append(call("div", parts, each.numerator))
    shared = (call("fits_guarantee", 0, plus(parts), sizes[key]) for key, parts in worths.items())
    return all_of([some(plus(loads.values())), *fits, *shared, no(some(plus(uncovered)))])


class Standings:
    """Tenants and classes with equal numbers are asked about once, under either policy."""

    def __init__(self, ask: SmtSession) -> None:
        self._ask = ask
        self._known: dict[Hashable, tuple[Standing, ...]] = {}

    def of(self, model: PolicyModel, work: Work) -> tuple[Standing, ...]:
        """Deepest first; none if it can run nowhere."""
        keys, path = model.tree.guaranteed_keys, work.tenant.path
        resources = sorted({split_pool(key)[0] for key in keys})
        places = model.reach(work)
        if not places:
            return ()
        asks = {(r, group): model.most(work, group, r) for r in resources for group in places}
        totals = [
            {key: _most_taken(model, vertex, key, work) for key in vertex.guarantee}
            for vertex in path
        ]
        numbers = (
            *keys,
            *((r, group.pools, *group.shares.items(), most) for (r, group), most in asks.items()),
            *((*v.guarantee.items(), *t.values()) for v, t in zip(path, totals, strict=True)),
        )
        if numbers not in self._known:
            self._known[numbers] = self._find(model, path, asks, totals)
        return self._known[numbers]

    def _find(
        self,
        model: PolicyModel,
        path: tuple[Tenant, ...],
        most: dict[tuple[str, NodeGroup], int],
        totals: list[dict[str, int]],
    ) -> tuple[Standing, ...]:
        ask, keys = self._ask, model.tree.guaranteed_keys
        asks = [(r, group, ask.scratch(number)) for number, (r, group) in enumerate(most)]
        facts = [call("<=", 0, amount, most[r, group]) for r, group, amount in asks]
        # Every task takes a slot, so on a node with guaranteed devices it strands some of them.
        strands = frozenset(key for _, group in most for key, _, _ in group.brought(keys))
        found, unknowns = [], len(asks)
        for vertex, total in reversed([(model.tree.root, {}), *zip(path, totals, strict=True)]):
            taken = {key: ask.scratch(unknowns + number) for number, key in enumerate(total)}
            unknowns += len(taken)
            for key, before in taken.items():
                facts += (
                    call(">=", before, 0),
                    was_posted(plus([before, load(asks, key)]), total[key]),
                )
            held = has_room(model, vertex, asks, taken) if vertex.depth else "true"
            if vertex.depth and not any(vertex.guarantee.values()):
                continue
            covered = [
                (r, g) for r, g, _ in asks if not vertex.depth or model.can_hold(vertex, g, r)
            ]
            loads = {
                key: some(load(asks, key))
                for key in keys
                if any(group.keys([key], resource) for resource, group in covered)
            }
            listed = frozenset(model.state.guarantees.sizes(vertex))
            if ask.is_possible(*facts, held, *loads.values()):
                found.append(Standing(vertex.depth, strands.union(loads), listed))
            elif ask.is_possible(*facts, held):
                holds = (key for key, n in loads.items() if ask.is_possible(*facts, held, n))
                found.append(Standing(vertex.depth, strands.union(holds), listed))
            if strands.isdisjoint(listed):  # Or any job can be too greedy for what they bring.
                facts.append(no(held))
        return tuple(found)


def _most_taken(model: PolicyModel, vertex: Tenant, key: str, work: Work) -> int:
    """The most that a job and those seated before it can ask of a guarantee together."""
    both = (key, split_pool(key)[0])
    limits = ((TENANT, above.name, k) for above in vertex.path for k in both if k in above.limit)
    bounds = [*map(model.most_under, limits), model.everywhere(key)]
    if vertex is work.tenant and not vertex.children and vertex.terms.class_limits:
        # By opting out, a job of any class is seated before it.
        ahead = [vertex.terms.class_limits.get(w.class_name, {}) for w in model.probes[vertex]]
        whole = min(bounds)
        bounds.append(sum(min(limits.get(k, whole) for k in both) for limits in ahead))
    return min(bounds)
