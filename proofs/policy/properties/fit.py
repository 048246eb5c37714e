"""`guarantees-fit`: every guarantee can be honoured, wherever the others are taken up."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Literal

from apportion.proofs.policy.findings import Finding, Property
from apportion.proofs.policy.model.holdings import most_held
from apportion.proofs.policy.model.policy_model import PolicyModel
from apportion.proofs.policy.model.smt import SmtSession, call, no, plus, was_posted
from apportion.spec.model.amounts import is_device, split_pool
from apportion.spec.model.constraints import ZONE
from apportion.spec.model.tenants import Tenant
from apportion.spec.output.units import show_amount, show_names, show_quantity

Loss = Literal["node", "zone"] | None
_Fault = tuple[str, str, int]  # What is wrong, its fix, and by how much.


def guarantees_fit(model: PolicyModel, ask: SmtSession, survive: Loss) -> Iterator[Finding]:
    fitter, tree = _FitCheck(model, ask, survive), model.tree
    for vertex in (tree.root, *tree.named.values()):
        is_limited = any(vertex.promised(key) for key in vertex.limit)
        if not vertex.depth or is_limited or any(child.guarantee for child in vertex.children):
            claim = Property("guarantees-fit", vertex.name or "cluster")
            yield claim.decide(partial(fitter.check, vertex))


class _FitCheck:
    def __init__(self, model: PolicyModel, ask: SmtSession, survive: Loss) -> None:
        self._model, self._ask, self._survive = model, ask, survive
        listed = model.tree.guaranteed_keys
        self._keys = sorted({*listed, *(split_pool(key)[0] for key in listed)})
        self._owed, self._most = cache(self._find_owed), cache(self._find_most)
        self._capacity = cache(self._find_capacity)

    def check(self, vertex: Tenant, claim: Property) -> Finding:
        faults = {
            key: fault
            for key in self._keys
            if (fault := self._over_limit(vertex, key) or self._overcommitted(vertex, key))
        }
        if faults:
            messages, fixes, excesses = zip(*faults.values(), strict=True)
            finding = claim.refuted("; ".join(messages), "; ".join(fixes))
            return replace(finding, excess=dict(zip(faults, excesses, strict=True)))
        if vertex.depth:
            return claim.proved(f"the guarantees at and below {vertex.name} fit what it has")
        loss = f", also without any one {self._survive}" if self._survive else ""
        return claim.proved(f"the guarantees fit the schedulable nodes{loss}")

    def _over_limit(self, vertex: Tenant, key: str) -> _Fault | None:
        owed = self._owed(vertex, key)
        for limit in sorted({key, split_pool(key)[0]} & vertex.limit.keys()):
            if self._ask.is_possible(no(call("may_post", 0, owed, vertex.limit[limit]))):
                most = show_amount(limit, vertex.limit[limit])
                return (
                    f"{vertex.name} is guaranteed {show_amount(key, owed)} but limited to {most}",
                    f"raise its limit to {show_amount(limit, owed)}, or lower the guarantee",
                    owed - vertex.limit[limit],
                )
        return None

    def _overcommitted(self, parent: Tenant, key: str) -> _Fault | None:
        ask = self._ask
        owed = {child: self._owed(child, key) for child in parent.children}
        if not (promised := sum(owed.values())):
            return None
        # A child may hold more than it is owed, where its guarantee omits the key.
        greedy = [c for c, n in owed.items() if n < self._most(c, key) and n < promised]
        if key not in self._model.tree.guaranteed_keys:
            greedy = []  # It is owed only in pools, so what is taken outside them harms nobody.
        held = {child: ask.unknown() for child in greedy}
        legal = [call("fits_guarantee", 0, held[c], self._most(c, key)) for c in greedy]
        room, whose = self._room(parent, key)
        total = plus(held.get(child, amount) for child, amount in owed.items())
        if not ask.is_possible(*legal, no(was_posted(total, room))):
            return None
        has = f"{whose} {show_quantity(key, room)}"
        if promised > room:
            names = show_names([c.name for c in sorted(owed, key=lambda c: -owed[c]) if owed[c]])
            return (
                f"{names}: guarantees add up to {show_amount(key, promised)}, but {has}",
                f"lower them by {show_amount(key, promised - room)}",
                promised - room,
            )
        names = show_names([child.name for child in greedy])
        return (
            f"{show_amount(key, promised)} is guaranteed and {has}, but the guaranteed work of "
            f"{names} may take that too, as its guarantee does not list {key}",
            f"list {key} in the guarantee or the limit of {names}",
            0,
        )

    def _find_owed(self, vertex: Tenant, key: str) -> int:
        if key in vertex.guarantee or vertex.promised(key):
            return vertex.promised(key)
        return sum(self._owed(child, key) for child in vertex.children)

    def _find_most(self, vertex: Tenant, key: str) -> int:
        """What work at or below a vertex may hold, and be guaranteed towards its siblings."""
        if key in vertex.guarantee:
            return vertex.guarantee[key]
        model, resource = self._model, split_pool(key)[0]
        groups = [group for group in model.groups if group.counts_for(key)]
        own = min(
            most_held(model, vertex, key),
            sum(
                min(
                    [
                        group.capacity.get(resource, 0),
                        *(vertex.guarantee[k] for k in group.keys(vertex.guarantee, resource)),
                        *(vertex.limit[k] for k in group.keys(vertex.limit, resource)),
                    ]
                )
                for group in groups
                if model.can_hold(vertex, group, resource)
            ),
        )
        most = max(own, sum(self._most(child, key) for child in vertex.children))
        return min([most, *(vertex.limit[k] for k in (key, resource) if k in vertex.limit)])

    def _room(self, vertex: Tenant, key: str) -> tuple[int, str]:
        """The guarantee that covers a vertex's children, or else what the nodes have."""
        resource = split_pool(key)[0]
        for above in reversed(vertex.path):
            if key in above.guarantee or above.promised(key):
                return above.promised(key), f"{above.name} is guaranteed"
            if above.guarantee and is_device(resource) and not above.promised(resource):
                return 0, f"{above.name} is guaranteed"
        return self._capacity(key)

    def _find_capacity(self, key: str) -> tuple[int, str]:
        domains: Counter[str] = Counter()
        for group in self._model.groups:
            for node in group.nodes if group.counts_for(key) else ():
                # Nodes without a zone may all be in one.
                zone = (
                    f"the zone {node.labels[ZONE]}" if ZONE in node.labels else "those in no zone"
                )
                domain = zone if self._survive == "zone" else node.name
                domains[domain] += node.allocatable.get(split_pool(key)[0], 0)
        if not self._survive or not domains:
            return domains.total(), "the schedulable nodes have"
        lost, amount = min(domains.items(), key=lambda entry: (-entry[1], entry[0]))
        return domains.total() - amount, f"without {lost} the schedulable nodes have"
