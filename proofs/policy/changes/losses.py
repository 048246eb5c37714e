"""`no-guarantee-lost`: a change takes nothing from a guarantee."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import floor
from operator import gt

from apportion.proofs.policy.changes.usable_guarantees import limited
from apportion.proofs.policy.findings import Candidate, Finding, Property, Question
from apportion.proofs.policy.model.node_groups import NodeGroup
from apportion.proofs.policy.model.policy_model import (
    PolicyModel,
)
from apportion.proofs.policy.model.rights import EvictionRights
from apportion.proofs.policy.model.smt import SmtSession, call, no, plus
from apportion.proofs.policy.model.standings import Asks, has_room, load
from apportion.proofs.policy.model.tenant_pairs import TenantPair
from apportion.proofs.policy.properties import victims
from apportion.spec.model.amounts import Amounts, is_device, split_pool, total
from apportion.spec.model.events import EvictionReason
from apportion.spec.model.limits import promised
from apportion.spec.model.tenants import Tenant, common_depth
from apportion.spec.output.claims import Claim
from apportion.spec.output.units import show_amounts, show_names, show_quantity


def no_guarantee_lost(
    old: PolicyModel, rights: EvictionRights, tenant_pairs: list[TenantPair], ask: SmtSession
) -> Iterator[Question]:
    new = rights.model
    heirs: dict[Tenant, list[Tenant]] = {vertex: [] for vertex in old.tree.named.values()}
    for pair in tenant_pairs:
        heirs.get(pair.old, []).append(pair.new)
    overlaps = _overlaps(old, new)

    def check(vertex: Tenant, claim: Property) -> Finding:
        namesake = new.tree.named.get(vertex.name, new.strangers[0])
        # A parent that is only renamed has lost nothing, if its children's parent is as rich.
        if vertex.name not in new.tree.named and vertex.children:
            below = (new.tree.named.get(child.name) for child in vertex.children)
            parents = [child.parent for child in below if child and child.parent]
            heirs[vertex] = [parent for parent in parents if parent.depth]
        for heir in heirs[vertex] or [namesake]:
            if not new.tree.takes_work(heir) and _only_lost_tenants(vertex, heir, new):
                continue
            owed = _merged(vertex, [each for each in heirs if heirs[each] == [heir]])
            if loss := _lowered(owed, heir) or _narrowed(old, new, vertex, heir, overlaps, ask):
                moved = f"its work now belongs to {heir.name}, and " * (heir.name != vertex.name)
                fix = f"give {heir.name} the guarantee {show_amounts(owed)}"
                if heir in new.strangers:
                    moved = "its work now has no tenant, and "
                    fix = (
                        f"keep the tenant {vertex.name}, or give its `namespaces` to its successor"
                    )
                return claim.refuted(moved + loss, fix, partial(_reclaimed, rights, heir))
            if cause := limited(old, new, vertex, heir, overlaps, ask):
                return claim.refuted(*cause)
        return claim.proved("all that its guarantee held and its limits let run, it still can")

    for name, vertex in old.tree.named.items():
        # One that only groups others has the sum of their guarantees, and each is asked apart.
        is_group = vertex.terms.guarantee is None and not (
            vertex.terms.namespaces or vertex.terms.queues
        )
        if any(vertex.guarantee.values()) and not is_group:
            claim = Property(Claim.NO_GUARANTEE_LOST, name, new.tree.named.get(name))
            yield claim, partial(check, vertex)
        elif not vertex.guarantee and any(map(_has_spare, vertex.path)):
            for heir in (each for each in heirs[vertex] if _ancestry(each) != _ancestry(vertex)):
                yield (
                    Property(Claim.NO_GUARANTEE_LOST, name, heir),
                    partial(_left_behind, vertex, heir),
                )
                break


def _ancestry(vertex: Tenant) -> list[str]:
    return [above.name for above in vertex.path[:-1]]


def _has_spare(vertex: Tenant) -> bool:
    """Whether some of its guarantee is no child's."""
    given = (sum(child.promised(key) for child in vertex.children) for key in vertex.guarantee)
    return any(map(gt, vertex.guarantee.values(), given))


def _merged(vertex: Tenant, alike: list[Tenant]) -> Amounts:
    """Its guarantee, with those of the tenants whose work now has the same one as its own."""
    tops = [each for each in alike if not any(above in alike for above in each.path[:-1])]
    return total(each.guarantee for each in tops) if vertex in tops else vertex.guarantee


def _only_lost_tenants(vertex: Tenant, heir: Tenant, new: PolicyModel) -> bool:
    """Whether its guarantee falls by no more than that of the tenants that moved away."""

    def moved(above: Tenant, key: str) -> int:
        now = (new.tree.named.get(child.name) for child in above.children)
        return sum(
            child.promised(key) if each and heir not in each.path else moved(child, key)
            for child, each in zip(above.children, now, strict=True)
        )

    falls = {key: amount - heir.promised(key) for key, amount in vertex.guarantee.items()}
    return any(falls.values()) and all(n <= moved(vertex, key) for key, n in falls.items())


def _overlaps(old: PolicyModel, new: PolicyModel) -> list[tuple[NodeGroup, NodeGroup]]:
    before = {node.name: group for group in old.groups for node in group.nodes}
    nodes = ((node.name, group) for group in new.groups for node in group.nodes)
    pairs = ((before[name], group) for name, group in nodes if name in before)
    return list(dict.fromkeys(pairs))


def _lowered(owed: Amounts, heir: Tenant) -> str | None:
    """Also where the nodes could not tell the difference today, or are others."""
    keys = [key for key in owed if key in heir.guarantee or not heir.guarantee]
    devices = (split_pool(key)[0] for key in owed if key not in keys)
    falls = [
        f"{key} falls from {show_quantity(key, was)} to {show_quantity(key, heir.promised(key))}"
        for key in dict.fromkeys([*keys, *filter(is_device, devices)])
        if heir.promised(key) < (was := promised(owed, key))
    ]
    return f"its guarantee of {', and of '.join(falls)}" if falls else None


def _narrowed(
    old: PolicyModel,
    new: PolicyModel,
    vertex: Tenant,
    heir: Tenant,
    overlaps: list[tuple[NodeGroup, NodeGroup]],
    ask: SmtSession,
) -> str | None:
    """A job that the old guarantee held and the new one does not."""
    listed = {split_pool(key)[0] for key in (*vertex.guarantee, *heir.guarantee)}
    places = [
        (resource, before, after)
        for resource in sorted({*listed, *old.resources})
        for before, after in overlaps
        if before.capacity.get(resource) and after.capacity.get(resource)
        if resource in listed
        or (is_device(resource) and any(map(before.counts_for, vertex.guarantee)))
    ]
    amounts = [ask.scratch(number) for number in range(len(places))]
    asks = [
        [
            (resource, groups[side], n)
            for (resource, *groups), n in zip(places, amounts, strict=True)
        ]
        for side in (0, 1)
    ]
    facts = [
        *(call("<=", 0, n, group.capacity[resource]) for resource, group, n in asks[0]),
        *_within_shares(vertex, asks[0]),
        has_room(old, vertex, asks[0], {}),
        no(has_room(new, heir, asks[1], {})),
    ]
    if (case := ask.example(facts, amounts)) is None:
        return None
    job = total(
        {f"{resource}@{before.pools[0]}" if before.pools else resource: case[amount]}
        for (resource, before, _), amount in zip(places, amounts, strict=True)
        if amount in case
    )
    return f"a job with {show_amounts(job)} was guaranteed, and would now borrow"


def _within_shares(vertex: Tenant, asks: Asks) -> Iterator[str]:
    """No more of what a guarantee omits than the job's devices bring on any of those nodes."""
    for resource in {r for r, _, _ in asks if not is_device(r) and not vertex.promised(r)}:
        brought = [
            call("*", floor(group.shares[device, resource][0]), amount)
            for device, group, amount in asks
            if (device, resource) in group.shares and group.keys(vertex.guarantee, device)
        ]
        if brought:
            yield call("<=", load(asks, resource), plus(brought))


def _left_behind(vertex: Tenant, heir: Tenant, claim: Property) -> Finding:
    """Of a tenant whose work only a parent's guarantee held."""
    above = [each for each in vertex.path if any(each.guarantee.values())][-1]
    lost = [
        key
        for key, n in above.guarantee.items()
        if n and not any(v.promised(key) for v in heir.path)
    ]
    if not lost:
        return claim.proved("a guarantee above it still holds its work")
    message = f"its work was held by the {show_names(lost)} of {above.name}, and would now borrow"
    return claim.refuted(message, f"give {heir.name} a guarantee, or keep it below {above.name}")


def _reclaimed(rights: EvictionRights, tenant: Tenant) -> Iterator[Candidate]:
    """A guarantee shields only from tenants outside its own, so only they can show its loss."""
    for work in rights.model.probes[tenant][:3]:
        threats = [
            threat
            for threat in victims.threats_to(rights, work)
            if threat.reason is EvictionReason.RECLAIM and tenant not in threat.evictor.tenant.path
        ]
        # From the nearest of them, no guarantee further up shields it either.
        threats.sort(key=lambda threat: -common_depth(tenant, threat.evictor.tenant))
        for candidate in victims.candidates(rights.model, work, threats[:1]):
            yield replace(candidate, only_now=True)
