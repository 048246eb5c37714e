"""The standings that a tenant's jobs can have (rule 2), and what they can hold meanwhile."""

from collections.abc import Hashable
from typing import NamedTuple

from apportion.core.state.work import Work
from apportion.proofs.policy.model.policy_model import NodeGroup, PolicyModel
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
from apportion.spec.rules import preemption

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
    return all_of([some(plus(loads.values())), *fits, no(some(plus(uncovered)))])


class Standings:
    """Tenants and classes with equal numbers are asked about once, under either policy."""

    def __init__(self, ask: SmtSession) -> None:
        self._ask = ask
        self._known: dict[Hashable, tuple[Standing, ...]] = {}

    def of(self, model: PolicyModel, work: Work, *, running: bool) -> tuple[Standing, ...]:
        """Deepest first; none if it can run nowhere."""
        keys, path = model.tree.guaranteed_keys, work.tenant.path
        resources = sorted({split_pool(key)[0] for key in keys})
        places = model.places(work)
        if not places:
            return ()
        asks = {(r, group): model.most(work, group, r) for r in resources for group in places}
        totals = [
            {key: _most_taken(model, vertex, key, work, running) for key in vertex.guarantee}
            for vertex in path
        ]
        numbers = (
            *keys,
            *((r, group.pools, most) for (r, group), most in asks.items()),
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
            loads = {key: some(load(asks, key)) for key in keys}
            if vertex.depth and not any(vertex.guarantee.values()):
                continue
            if ask.is_possible(*facts, held, *loads.values()):
                found.append(Standing(vertex.depth, frozenset(keys), frozenset(vertex.guarantee)))
            elif ask.is_possible(*facts, held):
                holds = frozenset(k for k, n in loads.items() if ask.is_possible(*facts, held, n))
                found.append(Standing(vertex.depth, holds, frozenset(vertex.guarantee)))
            facts.append(no(held))
        return tuple(found)


def _most_taken(model: PolicyModel, vertex: Tenant, key: str, work: Work, running: bool) -> int:
    """The most that a job and those seated before it can ask of a guarantee together."""
    both = (key, split_pool(key)[0])
    bounds = [above.limit[k] for above in vertex.path for k in both if k in above.limit]
    bounds.append(model.state.nodes.capacity(key))
    if running and vertex is work.tenant and not vertex.children and vertex.terms.class_limits:
        seat = preemption.seat_order(work.preemptible, work.priority, 0)
        ahead = [
            vertex.terms.class_limits.get(other.class_name, {})
            for other in model.probes[vertex]
            if other.permanent
            or preemption.seat_order(other.preemptible, other.priority, 0) <= seat
        ]
        whole = min(bounds)
        bounds.append(sum(min(limits.get(k, whole) for k in both) for limits in ahead))
    return min(bounds)
