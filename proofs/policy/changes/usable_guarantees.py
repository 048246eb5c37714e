"""A guarantee that a change leaves in place, but that limits keep its tenant from using."""

from collections import defaultdict

from apportion.core.state.quota.accounts import Account
from apportion.core.state.work import Work
from apportion.proofs.policy.model.node_groups import NodeGroup
from apportion.proofs.policy.model.policy_model import (
    PolicyModel,
    show_class,
)
from apportion.proofs.policy.model.smt import SmtSession, all_of, any_of, call, no, plus
from apportion.proofs.policy.model.standings import Asks, load
from apportion.proofs.policy.properties.shortages import loosening, show_limit
from apportion.proofs.policy.properties.task_sizes import half_shares
from apportion.spec.model.amounts import SLOTS, split_pool
from apportion.spec.model.cluster import FOREVER, SYSTEM_CRITICAL
from apportion.spec.model.tenants import Tenant
from apportion.spec.output.units import show_amount, show_amounts


def limited(
    old: PolicyModel,
    new: PolicyModel,
    vertex: Tenant,
    heir: Tenant,
    overlaps: list[tuple[NodeGroup, NodeGroup]],
    ask: SmtSession,
) -> tuple[str, str] | None:
    """Guaranteed jobs that limits let run, and no longer do in any class that is as good.

    They ask for half of their devices' share of CPU and memory, in tasks that fill a node.
    """
    places = [
        (resource, before, after)
        for before, after in overlaps
        for resource in dict.fromkeys(split_pool(key)[0] for key in vertex.guarantee)
        if before.is_open and before.keys(vertex.guarantee, resource)
        if before.capacity.get(resource)
    ]
    amounts = [ask.scratch(number) for number in range(len(places))]
    sides: tuple[Asks, Asks] = [], []
    for (resource, *groups), amount in zip(places, amounts, strict=True):
        halves = half_shares(groups[:1], resource)
        largest = max(node.allocatable.get(resource, 0) for node in groups[0].nodes)
        beside = {
            r: call("*", half, amount) for r, half in halves.items() if not vertex.promised(r)
        }
        beside[SLOTS] = call("div", plus([amount, largest - 1]), largest)
        for asks, group in zip(sides, groups, strict=True):
            asks += ((r, group, n) for r, n in {**beside, resource: amount}.items())
    held = [call("<=", load(sides[0], key), most) for key, most in vertex.guarantee.items()]
    held += (call("<=", 0, n, g.capacity[r]) for (r, g, _), n in zip(places, amounts, strict=True))
    for was in (work for work in old.probes[vertex] if work.priority < SYSTEM_CRITICAL):
        same = new.probe(heir, was.task.class_name)
        others = (w for w in new.probes[heir] if w is not same and _is_as_good(w, was))
        limits = _within_limits(old, was, sides[0])
        now = [_within_limits(new, work, sides[1]) for work in filter(None, (same, *others))]
        if (was.may_yield and not was.terms.claims) or now[:1] == [limits]:
            continue
        facts = [*held, all_of(limits.values()), no(any_of(all_of(n.values()) for n in now))]
        if (case := ask.example(facts, amounts)) is not None:
            given = [call("=", amount, case.get(amount, 0)) for amount in amounts]
            return _shut_out(new, vertex, was, now[0] if same else {}, given, ask)
    return None


def _is_as_good(work: Work, than: Work) -> bool:
    """It is as safe from eviction, and may run longer, or as long at no lower a priority."""
    own, other = ((each.max_runtime or FOREVER, each.priority) for each in (work, than))
    is_safe = work.may_yield <= than.may_yield and work.preemptible <= than.preemptible
    return is_safe and own >= other and work.priority < SYSTEM_CRITICAL


def _within_limits(model: PolicyModel, work: Work, asks: Asks) -> dict[Account | None, str]:
    """For each limit, that the jobs fit it. Under None, that they may run on their nodes."""
    posted: dict[Account | None, list[str]] = defaultdict(list)
    for resource, group, amount in asks:
        for account in (None,) if model.is_barred(work, group) else ():
            posted[account].append(amount)
        for account in model.limits(work, group, resource):
            posted[account].append(amount)
    return {
        account: call("<=", plus(parts), model.ceiling(account) if account else 0)
        for account, parts in posted.items()
    }


def _shut_out(
    new: PolicyModel,
    vertex: Tenant,
    was: Work,
    limits: dict[Account | None, str],
    case: list[str],
    ask: SmtSession,
) -> tuple[str, str]:
    what = (
        f"its work of {show_class(was)} can no longer use all of {show_amounts(vertex.guarantee)}"
    )
    for account, fits in limits.items():
        if account and not ask.is_possible(*case, fits):
            most = show_amount(account[2], new.ceiling(account))
            return f"{what}: {show_limit(account)} is {most}", loosening(account)
    return f"{what}: it may not run there", f"let {vertex.name} run that class there again"
