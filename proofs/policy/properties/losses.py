"""`no-guarantee-lost` and `no-longer-wait`: what a change takes from whom."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, filterfalse

from apportion.core.explain.start_times import rounded_up
from apportion.core.state.work import Work
from apportion.proofs.policy.counterexamples.contention import longer_waits, overtakings
from apportion.proofs.policy.findings import Candidate, Finding, Property
from apportion.proofs.policy.model.policy_model import (
    NodeGroup,
    PolicyModel,
    longest_grace,
    show_class,
    subject_of,
)
from apportion.proofs.policy.model.rights import EvictionRights
from apportion.proofs.policy.model.smt import SmtSession, call, no
from apportion.proofs.policy.model.standings import has_room
from apportion.proofs.policy.model.tenant_pairs import TenantPair
from apportion.proofs.policy.properties import victims
from apportion.proofs.policy.properties.waits import WaitBounds
from apportion.spec.model.amounts import is_device, split_pool, total
from apportion.spec.model.events import EvictionReason
from apportion.spec.model.tenants import Tenant, common_depth
from apportion.spec.output.units import show_amounts, show_duration, show_quantity


def no_guarantee_lost(
    old: PolicyModel, rights: EvictionRights, tenant_pairs: list[TenantPair], ask: SmtSession
) -> Iterator[Finding]:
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
            if loss := _lowered(vertex, heir) or _narrowed(old, new, vertex, heir, overlaps, ask):
                moved = f"its work now belongs to {heir.name}, and " * (heir.name != vertex.name)
                fix = f"give {heir.name} the guarantee {show_amounts(vertex.guarantee)}"
                if heir in new.strangers:
                    moved = "its work now has no tenant, and "
                    fix = (
                        f"keep the tenant {vertex.name}, or give its `namespaces` to its successor"
                    )
                return claim.refuted(moved + loss, fix, partial(_reclaimed, rights, heir))
        return claim.proved("all that its guarantee held, it still holds")

    for name, vertex in old.tree.named.items():
        if any(vertex.guarantee.values()):
            yield Property("no-guarantee-lost", name).decide(partial(check, vertex))


def _overlaps(old: PolicyModel, new: PolicyModel) -> list[tuple[NodeGroup, NodeGroup]]:
    before = {node.name: group for group in old.groups for node in group.nodes}
    pairs = ((before[node.name], group) for group in new.groups for node in group.nodes)
    return list(dict.fromkeys(pairs))


def _lowered(vertex: Tenant, heir: Tenant) -> str | None:
    """Also where the nodes could not tell the difference today."""
    falls = [
        f"{key} falls from {show_quantity(key, amount)} to {show_quantity(key, heir.promised(key))}"
        for key, amount in vertex.guarantee.items()
        if heir.promised(key) < amount and (key in heir.guarantee or not heir.guarantee)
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
        for resource in sorted({*listed, *filterfalse(is_device, old.resources)})
        for before, after in overlaps
        if before.capacity.get(resource) and after.capacity.get(resource)
        if resource in listed or any(map(before.counts_for, vertex.guarantee))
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
        *(call(">=", amount, 0) for amount in amounts),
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


def no_longer_wait(
    old: WaitBounds, new: WaitBounds, tenant_pairs: list[TenantPair]
) -> Iterator[Finding]:
    def check(work: Work, claim: Property) -> Finding:
        # Its namespaces may come from several tenants, and none of them may wait longer.
        bounds = (bound for was in pasts[work] if (bound := old.bound(was)) is not None)
        if (before := min(bounds, default=None)) is None:
            return claim.proved("its wait had no bound to lose")
        had = f"its wait was at most {rounded_up(before)}"
        if cause := new.unclaimed(work):
            candidates = _only_now(partial(overtakings, new.model, work, work, before))
            return claim.refuted(f"{had}, and has no bound now: {cause}", "undo that", candidates)
        if hindrance := new.hindrance(work):
            message = f"{had}, and has no bound now: {hindrance.cause}"
            return claim.refuted(message, hindrance.fix, _only_now(hindrance.candidates))
        after = new.bound(work) or 0
        if after <= before:
            return claim.proved(f"{had}, and is now at most {rounded_up(after)}", after)
        message = f"{had}, and can now be {rounded_up(after)}"
        return claim.refuted(message, _shortening(old, new), partial(_longer, old, new, work))

    pasts: dict[Work, list[Work]] = {}
    for pair in tenant_pairs:
        for work in new.model.probes[pair.new]:
            was = old.model.probe(pair.old, work.task.class_name)
            if was and not old.unclaimed(was) and pair.new is not new.model.strangers[1]:
                pasts.setdefault(work, []).append(was)
    for work in pasts:
        yield Property("no-longer-wait", subject_of(work)).decide(partial(check, work))


def _only_now(candidates: Callable[[], Iterator[Candidate]]) -> Callable[[], Iterator[Candidate]]:
    """A job that the old bound never covered would show no change."""
    return lambda: (replace(each, only_now=True) for each in candidates())


def _lengthened(old: WaitBounds, new: WaitBounds) -> list[tuple[int, Work]]:
    """Each class that books its room for longer than it did, longest first."""
    before, after = (
        {
            work.class_name: (model.state.bookings.end_if_started(work, 0), work)
            for work in model.probes[model.strangers[0]]
            if not model.lasts(work)
        }
        for model in (old.model, new.model)
    )
    longer = [each for name, each in after.items() if each[0] > before.get(name, (0,))[0]]
    return sorted(longer, key=lambda each: -each[0])


def _shortening(old: WaitBounds, new: WaitBounds) -> str:
    before, after = old.model.policy, new.model.policy
    if longest_grace(after) > longest_grace(before):
        delay = show_duration(before.reclaim_delay)
        return f"keep `reclaim_delay` at {delay}, or give each class a `grace`"
    if longer := _lengthened(old, new):
        return f"shorten the `max_runtime`, `term` or `grace` of {show_class(longer[0][1])}"
    if after.longest_deadline > before.longest_deadline:
        return f"set `max_deadline` to {show_duration(before.longest_deadline)}"
    if before.ages_after is not None and (after.ages_after or 0) > before.ages_after:
        return f"keep `aging` at {show_duration(before.ages_after)}"
    return "shorten a `max_runtime`, a `term` or `max_deadline`: each tenant's longest adds to all"


def _longer(old: WaitBounds, new: WaitBounds, work: Work) -> Iterator[Candidate]:
    stays = 2 * (new.bound(work) or 0)
    strangers = new.model.probes[new.model.strangers[1]]
    blockers = [each for _, each in _lengthened(old, new)[:1]]
    if old.model.policy.ages_after != new.model.policy.ages_after:
        blockers += [each for each in strangers if each.may_yield][:1]
    return chain.from_iterable(longer_waits(new.model, each, work, stays) for each in blockers)
