"""What differs between two policies, each on its cluster."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec.structs import replace

from apportion.adapters.duration import write_duration
from apportion.proofs.policy.properties.expectations import name_for
from apportion.sim.verification.changes import effective, wordings
from apportion.sim.verification.changes.of_cluster import size_change, size_of
from apportion.sim.verification.changes.renames import encoded, find_renames
from apportion.sim.verification.changes.sentences import Fact
from apportion.sim.verification.changes.statements import (
    Statement,
    differences,
    in_words,
)
from apportion.spec.model.amounts import split_pool
from apportion.spec.model.cluster import Cluster, Node
from apportion.spec.model.constraints import Labels
from apportion.spec.model.policy import ClassPolicy, Expectation, Policy, TenantPolicy, Window
from apportion.spec.model.tenants import Tenant, TenantTree
from apportion.spec.output.units import show_names, show_time


def policy_facts(old: Policy, new: Policy, before: Cluster, after: Cluster) -> Iterator[Fact]:
    renames = find_renames(old, new, {*before.classes, *after.classes})
    for noun, names in zip(("pool", "class", ""), renames, strict=True):
        yield from (Fact(noun, was, Statement(f"is renamed {now}")) for was, now in names.items())
    old = renames.apply(old)
    trees = TenantTree(old, ()), TenantTree(new, ())
    values = effective.of_policy(old), effective.of_policy(new)
    yield from (Fact("", "", said) for said in differences(wordings.POLICY, *values))
    yield from _pools(old, new, before, after)
    yield from _classes(old, new, before, after)
    yield from _tenants(*trees)
    was, now = (tree.limits for tree in trees)
    yield from _owners("namespace", was.owners, now.owners, was.terms.keys() ^ now.terms.keys())
    yield from _owners("queue", was.queues, now.queues, ())
    yield from _maintenance(old, new, after.observed)
    yield from _expectations(old, new)


def _introduced(lead: str, statements: Iterable[Statement]) -> Statement:
    said = "; ".join(each.now for each in statements)
    return Statement(f"{lead}: it {said}" if said else lead)


def _pools(old: Policy, new: Policy, before: Cluster, after: Cluster) -> Iterator[Fact]:
    for name in {**new.pools, **old.pools}:
        was, now = old.pools.get(name), new.pools.get(name)
        if now is None:
            said = "is removed"
        elif was is None:
            said = f"is new: it selects {_selected(now)}, and has {size_of(_in(now, after))}"
        else:
            size = size_change(_in(was, before), _in(now, after))
            moved = f"selects {_selected(now)} (was {_selected(was)})" * (was != now)
            said = ", and ".join(filter(None, (moved, size)))
        if said:
            yield Fact("pool", name, Statement(said))


def _selected(labels: Labels) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted(labels.items())) or "every node"


def _in(pool: Labels, cluster: Cluster) -> list[Node]:
    return [node for node in cluster.nodes.values() if pool.items() <= node.labels.items()]


def _classes(old: Policy, new: Policy, before: Cluster, after: Cluster) -> Iterator[Fact]:
    known = {**old.classes, **before.classes}, {**new.classes, **after.classes}
    for name in {**known[1], **known[0]}:
        was, now = (
            effective.of_class(policy.classes.get(name, ClassPolicy()), name, cluster)
            for policy, cluster in ((old, before), (new, after))
        )
        statements = differences(wordings.CLASS, was, now)
        if name not in known[1]:
            statements = iter([Statement("is removed")])
        elif name not in known[0]:
            statements = iter([_introduced("is new", statements)])
        yield from (Fact("class", name, each) for each in statements)


def _tenants(old: TenantTree, new: TenantTree) -> Iterator[Fact]:
    for name in (name for name in old.named if name not in new.named):
        yield Fact("", name, _farewell(old.named[name]))
    for name, tenant in new.named.items():
        if name not in old.named:
            yield Fact("", name, _arrival(tenant))
    for name, tenant in new.named.items():
        if name in old.named:
            was, now = effective.of_tenant(old.named[name]), effective.of_tenant(tenant)
            if (was["borrow_for"], now["borrow_for"]) == (old.root.borrow_for, new.root.borrow_for):
                was["borrow_for"] = now["borrow_for"]  # That is said once, of the policy.
            for said in differences(wordings.TENANT, was, now):
                yield Fact("", name, said)
            yield from (Fact("", name, said) for said in _caps(old.named[name], tenant))


def _farewell(tenant: Tenant) -> Statement:
    terms = {"guarantee": tenant.guarantee, "limit": tenant.limit}
    lost = [f"its {noun} of {_listed(amounts)}" for noun, amounts in terms.items() if amounts]
    lost += (
        f"its limit of {_listed(amounts)} at the class {name}"
        for name, amounts in effective.of_tenant(tenant)["class_limits"].items()
        if amounts
    )
    return Statement(f"is removed, with {' and '.join(lost)}" if lost else "is removed")


def _listed(amounts: Mapping[str, int]) -> str:
    return ", ".join(in_words(key, amount) for key, amount in amounts.items())


def _arrival(tenant: Tenant) -> Statement:
    """What it only inherits is left out."""
    assert tenant.parent is not None
    parent = tenant.terms.parent
    plain = effective.of_tenant(Tenant("", terms=TenantPolicy(parent=parent)))
    inherited = effective.of_tenant(tenant.parent)
    plain |= {key: inherited[key] for key in effective.INHERITED}
    statements = differences(wordings.TENANT, plain, effective.of_tenant(tenant))
    return _introduced("is a new tenant" + f" under {parent}" * bool(parent), statements)


def _caps(was: Tenant, tenant: Tenant) -> Iterator[Statement]:
    """A limit that rises past one further up gives less than it seems to."""
    for key, most in was.limit.items():
        if (now := tenant.limit.get(key)) is None or now > most:
            above = [
                (vertex.limit[each], vertex.name, each)
                for vertex in tenant.path[:-1]
                for each in {key, split_pool(key)[0]} & vertex.limit.keys()
            ]
            if above and (now is None or min(above)[0] < now):
                amount, name, each = min(above)
                yield Statement(f"is still held to the {in_words(each, amount)} of {name}")


def _owners(
    noun: str, was: Mapping[str, str], now: Mapping[str, str], namesakes: Collection[str]
) -> Iterator[Fact]:
    """`namesakes` are tenants that come or go, as does the namespace of their name."""
    for name in {**now, **was}:
        gone, come = was.get(name), now.get(name)
        if gone == come or ({gone, come} == {name, None} and name in namesakes):
            continue
        if gone and come:
            said = f"moves from {gone} to {come}"
        else:
            said = f"now belongs to {come}" if come else "no longer belongs to any tenant"
        yield Fact(noun, name, Statement(said))


def _maintenance(old: Policy, new: Policy, now: int) -> Iterator[Fact]:
    for policy, other, verb in ((new, old, "is now booked"), (old, new, "is no longer booked")):
        for window in policy.maintenance:
            if window not in other.maintenance:
                said = f"{_window(window)} {verb}" + " (it is past)" * (window.end <= now)
                yield Fact("", "", Statement(said))


def _window(window: Window) -> str:
    nodes = f"the pool {window.pool}" if window.pool else show_names(window.nodes)
    times = f"from {show_time(window.start)} until {show_time(window.end)}"
    lead = f"with a lead time of {write_duration(window.lead_time)}"
    name = f" ({window.name})" if window.name else ""
    return f"maintenance{name} of {nodes or _selected(window.labels)} {times}, {lead},"


def _expectations(old: Policy, new: Policy) -> Iterator[Fact]:
    was, now = ({each.name or encoded(each): each for each in p.expect} for p in (old, new))
    for key in {**now, **was}:
        if key not in now:
            said = f"the policy no longer expects that {_asserted(was[key])}"
        elif key not in was:
            said = f"the policy now expects that {_asserted(now[key])}"
        elif was[key] != now[key]:
            before = name_for(replace(was[key], name=None))
            said = f"the policy now expects that {_asserted(now[key])}, and not that {before}"
        else:
            continue
        yield Fact("", "", Statement(said))


def _asserted(expectation: Expectation) -> str:
    claim = name_for(replace(expectation, name=None))
    return f"{claim} ({expectation.name})" if expectation.name else claim
