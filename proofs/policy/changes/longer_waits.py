"""`no-longer-wait`: a change lengthens no bound on waiting."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

from apportion.core.explain.start_times import rounded_up
from apportion.core.state.work import Work
from apportion.proofs.policy.counterexamples.contention import longer_waits, overtakings
from apportion.proofs.policy.findings import Candidate, Finding, Property, Question
from apportion.proofs.policy.model.policy_model import (
    PolicyModel,
    longest_grace,
    show_class,
    subject_of,
)
from apportion.proofs.policy.model.tenant_pairs import TenantPair
from apportion.proofs.policy.properties.waits import WaitBounds
from apportion.spec.model.tenants import Tenant
from apportion.spec.output.claims import Claim
from apportion.spec.output.units import show_duration


def no_longer_wait(
    old: WaitBounds, new: WaitBounds, tenant_pairs: list[TenantPair]
) -> Iterator[Question]:
    """Each tenant has a lane, so one more makes every bound longer. That is no fault."""

    def check(work: Work, claim: Property) -> Finding:
        # Its namespaces may come from several tenants, and none of them may wait longer.
        bounds = (bound for was in pasts[work] if (bound := old.bound(was)) is not None)
        if (before := min(bounds, default=None)) is None:
            return claim.proved("its wait had no bound to lose")
        had = f"its wait was at most {rounded_up(before)}"
        if cause := new.unclaimed(work):
            candidates = _only_now(partial(overtakings, new.model, work, work, before))
            return claim.refuted(
                f"{had}, and has no bound now: {cause}",
                "undo the change to that setting",
                candidates,
            )
        if hindrance := new.hindrance(work):
            message = f"{had}, and has no bound now: {hindrance.cause}"
            return claim.refuted(message, hindrance.fix, _only_now(hindrance.candidates))
        after = new.bound(work) or 0
        if after <= before:
            return claim.proved(f"{had}, and is now at most {rounded_up(after)}", after)
        is_new = work.tenant in added and all(w.tenant in old.model.strangers for w in pasts[work])
        if is_new or new.latest_without(work, added - {work.tenant}) <= before:
            more = "only for the lanes of new tenants"
            return claim.proved(f"{had}, and is now at most {rounded_up(after)}, {more}", after)
        message = f"{had}, and can now be {rounded_up(after)}"
        return claim.refuted(message, _shortening(old, new), partial(_longer, old, new, work))

    added = added_tenants(old.model, new.model, tenant_pairs)
    pasts: dict[Work, list[Work]] = {}
    for pair in tenant_pairs:
        for work in new.model.probes[pair.new]:
            was = old.model.probe(pair.old, work.task.class_name)
            if was and not old.unclaimed(was) and pair.new is not new.model.strangers[1]:
                pasts.setdefault(work, []).append(was)
    for work in pasts:
        yield Property(Claim.NO_LONGER_WAIT, subject_of(work), work.tenant), partial(check, work)


def added_tenants(old: PolicyModel, new: PolicyModel, pairs: list[TenantPair]) -> frozenset[Tenant]:
    """Those with a lane that the old policy lacks. One that is only renamed is not among them."""
    heirs: dict[Tenant, Tenant] = {}
    for pair in sorted(pairs, key=lambda pair: pair.old.name != pair.new.name):
        if pair.old not in old.strangers:
            heirs.setdefault(pair.old, pair.new)
    return frozenset(new.inhabited).difference(new.strangers, heirs.values())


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
