"""`guarantees-fit`: every guarantee can be honoured, wherever the others are taken up."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Literal

from apportion.proofs.policy.findings import Finding, Property, Question
from apportion.proofs.policy.model import taints
from apportion.proofs.policy.model.holdings import most_held
from apportion.proofs.policy.model.node_groups import NodeGroup
from apportion.proofs.policy.model.policy_model import PolicyModel
from apportion.proofs.policy.model.smt import SmtSession, call, no, plus, was_posted
from apportion.spec.model.amounts import is_device, split_pool
from apportion.spec.model.constraints import ZONE, Taint
from apportion.spec.model.tenants import Tenant
from apportion.spec.output.claims import Claim
from apportion.spec.output.units import show_amount, show_names, show_quantity

Loss = Literal["node", "zone"] | None
_Fault = tuple[str, str, int]  # What is wrong, its fix, and by how much.


def guarantees_fit(model: PolicyModel, ask: SmtSession, survive: Loss) -> Iterator[Question]:
    fitter, tree = FitCheck(model, ask, survive), model.tree
    for vertex in (tree.root, *tree.named.values()):
        is_limited = any(vertex.promised(key) for key in vertex.limit)
        below = vertex.children if vertex.depth else tree.named.values()
        if is_limited or any(each.guarantee for each in below):
            claim = Property(Claim.FIT, vertex.name or "cluster", vertex if vertex.depth else None)
            yield claim, partial(fitter.check, vertex)


class FitCheck:
    def __init__(self, model: PolicyModel, ask: SmtSession, survive: Loss) -> None:
        self._model, self._ask, self._survive = model, ask, survive
        listed = model.tree.guaranteed_keys
        self._keys = sorted({*listed, *(split_pool(key)[0] for key in listed)})
        self._owed, self._most = cache(self._find_owed), cache(self._find_most)
        self.capacity = cache(self._find_capacity)

    def check(self, vertex: Tenant, claim: Property) -> Finding:
        faults = {
            key: fault
            for key in self._keys
            if (
                fault := self._over_limit(vertex, key)
                or self._overcommitted(vertex, key)
                or self._confined(vertex, key)
            )
        }
        if faults:
            messages, fixes, excesses = zip(*faults.values(), strict=True)
            more = f"; and likewise for {show_names(list(faults)[3:])}" * (len(faults) > 3)
            finding = claim.refuted("; ".join(messages[:3]) + more, "; ".join(fixes[:3]))
            return replace(finding, excess=dict(zip(faults, excesses, strict=True)))
        if vertex.depth:
            return claim.proved(f"the guarantees at and below {vertex.name} fit what it has")
        loss = f", also without any one {self._survive}" if self._survive else ""
        stated = taints.stated(self._model, self._keys)
        counted = (t for g in self._usable for t in self._against(g, stated))
        keys = taints.keys_of(counted)
        if_so = f", for jobs that tolerate {show_names(keys)}" if keys else ""
        return claim.proved(f"the guarantees fit the schedulable nodes{loss}{if_so}")

    @cached_property
    def _usable(self) -> list[NodeGroup]:
        model = self._model
        return [g for g in model.open_groups if not self._against(g, self._tolerated)]

    @cached_property
    def _tolerated(self) -> frozenset[str]:
        keys = self._model.tree.guaranteed_keys
        return taints.stated(self._model, keys) | taints.unavoidable(self._model, keys)

    def _against(self, group: NodeGroup, tolerated: frozenset[str]) -> list[Taint]:
        """The taints that keep every guaranteed tenant off these nodes."""
        probes = self._model.probes if group.taints else {}
        works = (each[0] for vertex, each in probes.items() if vertex.guarantee and each)
        return min((taints.against(work, group, tolerated) for work in works), key=len, default=[])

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

    def _confined(self, vertex: Tenant, key: str) -> _Fault | None:
        """After a loss, tenants that may use only some of the nodes must fit those."""
        model, resource = self._model, split_pool(key)[0]
        owners = (v for v in model.tree.named.values() if key in (v.terms.guarantee or {}))
        reach = {
            owner: frozenset(
                group
                for runner in model.runners(owner)
                for work in model.probes[runner]
                for group in model.places(work, resource)
                if group.is_open
                and group.offers(key)
                and not taints.against(work, group, self._tolerated)
            )
            for owner in (owners if self._survive and not vertex.depth else ())
        }
        for groups in dict.fromkeys(reach.values()):
            inside = [owner for owner, own in reach.items() if own <= groups]
            tops = [owner for owner in inside if not any(v in inside for v in owner.path[:-1])]
            owed, (room, whose) = sum(v.guarantee[key] for v in tops), self._left_of(groups, key)
            if self._ask.is_possible(no(call("may_post", 0, owed, room))):
                names = show_names([owner.name for owner in tops])
                return (
                    f"{names}: guarantees add up to {show_amount(key, owed)}, "
                    f"but {whose}the nodes that they may use have {show_quantity(key, room)}",
                    f"lower them by {show_amount(key, owed - room)}",
                    owed - room,
                )
        return None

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
        return self.capacity(key)

    def _find_capacity(self, key: str) -> tuple[int, str]:
        offering = [group for group in self._model.groups if group.offers(key)]
        against = (t for g in offering if g.is_open for t in self._against(g, self._tolerated))
        nodes = "the schedulable nodes"
        if keys := taints.keys_of(against):
            nodes += f" without the taint {show_names(keys)}"
        if closed := [node.name for g in offering if not g.is_open for node in g.nodes]:
            nodes += f" (not {show_names(closed)})"
        room, loss = self._left_of(self._usable, key)
        return room, f"{loss}{nodes} have"

    def _left_of(self, groups: Iterable[NodeGroup], key: str) -> tuple[int, str]:
        """What these nodes have after the worst loss that is to be survived, and that in words."""
        domains: Counter[str] = Counter()
        for node in (node for group in groups if group.counts_for(key) for node in group.nodes):
            # Nodes without a zone may all be in one.
            zone = f"the zone {node.labels[ZONE]}" if ZONE in node.labels else "those in no zone"
            domain = zone if self._survive == "zone" else node.name
            domains[domain] += node.allocatable.get(split_pool(key)[0], 0)
        if not self._survive or not domains:
            return domains.total(), ""
        lost, amount = min(domains.items(), key=lambda entry: (-entry[1], entry[0]))
        return domains.total() - amount, f"without {lost} "
