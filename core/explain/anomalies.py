"""What is already amiss in a cluster, or in a policy for it. Planning goes on regardless."""

from collections import defaultdict
from collections.abc import Iterator
from difflib import get_close_matches

from apportion.core.explain.topology.namesakes import namesakes
from apportion.core.reservations.terms import time_outs
from apportion.core.state.nodes import NOWHERE, contains
from apportion.core.state.quota.accounts import HEADROOM, NODE, PRIVATE, SHARED
from apportion.core.state.quota.claims import is_claim
from apportion.core.state.state import State
from apportion.spec.model.amounts import SLOTS, split_pool
from apportion.spec.model.tenants import SHARED_LANE
from apportion.spec.output.units import show_amount, show_count, show_names, show_quantity

_MOST_COMPARISONS = 20_000


def anomalies(state: State) -> Iterator[str]:
    yield from state.cluster.warnings
    yield from _excesses(state)
    strays = [w for w in state.works.values() if w.task.node and w.node == NOWHERE]
    if strays:
        nodes = show_names(sorted({work.task.node or "" for work in strays}))
        yield (
            f"{show_count(len(strays), 'pod')} on nodes that the input lacks ({nodes}): "
            "counted against limits and guarantees only"
        )
    if overdue := [event.task for event in time_outs(state)]:
        yield f"past their maximum runtime, and taken to be about to stop: {show_names(overdue)}"
    placed = [work for work in state.staying if work.node != NOWHERE] if state.bounded_nodes else []
    inside = (work for work in placed if contains(state.barred(work), work.node))
    squatters = [work.name for work in inside if state.bookings.is_endless(work)]
    if squatters:
        yield f"in the `bounded_pool`, yet neither ending nor yielding: {show_names(squatters)}"
    if exposed := [w.name for w in state.staying if w.guest and not w.system]:
        yield (
            "with the daemons and system pods before them, these take a guaranteed device's share "
            f"of their node, so they can be evicted: {show_names(exposed)}"
        )
    yield from namesakes(state)
    yield from _ignored_queues(state)
    yield from _idle_settings(state)


def _ignored_queues(state: State) -> Iterator[str]:
    limits = state.tenants.limits
    marked = (work.task for work in state.works.values() if work.task.queue)
    for namespace, queue in sorted({(task.namespace, task.queue or "") for task in marked}):
        invitation = f"{namespace}/{queue}"
        is_invited = invitation in limits.queues
        named = limits.queues.get(invitation if is_invited else queue)
        if named and (keeper := limits.keeper(namespace, named, is_invited)):
            why = (
                f"they would escape the limits or `classes` of {keeper}"
                if is_invited
                else f"{named} is not below it, and its `queues` do not list {invitation}"
            )
            yield (
                f"pods of the namespace {namespace} that name the queue {queue} stay with the "
                f"tenant {limits.owners[namespace]}: {why}"
            )


def _excesses(state: State) -> Iterator[str]:
    over: dict[str, list[str]] = defaultdict(list)
    for account, used in sorted(state.used.items()):
        kind, owner, key = account
        if (
            not is_claim(account)
            and kind not in (HEADROOM, PRIVATE, SHARED)
            and used > (ceiling := state.accounts.ceiling(account))
        ):
            amounts = f"{show_quantity(key, used)} of {show_amount(key, ceiling)}"
            over[kind].append(f"{kind} {owner} holds {amounts}")
    for kind, found in over.items():
        what = "capacity" if kind == NODE else "a limit"
        yield f"already over {what}, so nothing is added there: {show_names(found)}"


def _idle_settings(state: State) -> Iterator[str]:
    """Settings that do nothing here, and so are probably mistakes."""
    known = {SLOTS, *state.nodes.totals}
    for work in state.works.values():
        known.update(work.request)
    tenants = list(state.tenants.root.descendants())
    named = {split_pool(key)[0] for t in tenants for key in (*t.guarantee, *t.limit)}
    for resource in sorted(named - known):
        near = get_close_matches(resource, sorted(known), n=1)
        hint = f" (did you mean {near[0]}?)" if near else ""
        yield f"the policy names {resource}, which no node has and no pod asks for{hint}"
    yield from _likely_typos(state)
    for key in state.guarantees.keys:
        promised = sum(tenant.promised(key) for tenant in state.tenants.root.children)
        if promised > (there := state.nodes.capacity(key)):
            have = show_quantity(key, there)
            yield f"guarantees add up to {show_amount(key, promised)}, but the cluster has {have}"
    used_pools = {pool for pools in state.nodes.by_pools for pool in pools}
    for pool in sorted(state.policy.pools.keys() - used_pools):
        yield f"the pool {pool} matches no node"


def _likely_typos(state: State) -> Iterator[str]:
    policy, works = state.policy, state.works.values()
    classes = {*state.cluster.classes, *(work.class_name for work in works)}
    limited = {name for tenant in policy.tenants.values() for name in tenant.class_limits}
    for name in sorted(limited - classes - policy.classes.keys()):
        yield f"`class_limits` names the class {name}, which nothing else does"
    known = sorted({*state.cluster.classes, *policy.classes})
    for tenant, terms in policy.tenants.items():
        if terms.default_class and terms.default_class not in known:
            near = get_close_matches(terms.default_class, known, n=1)
            hint = f" (did you mean {near[0]}?)" if near else ""
            yield (
                f"the `default_class` of {tenant}, {terms.default_class}, is neither a "
                f"PriorityClass nor a class of the policy, so its priority is 0{hint}"
            )
    for name in sorted(policy.classes.keys() - classes):
        near = get_close_matches(name, sorted(classes - policy.classes.keys()), n=1)
        if near or policy.classes[name].priority is None:
            hint = f" (did you mean {near[0]}?)" if near else ""
            yield f"the policy's class {name} is no PriorityClass, and no pod names it{hint}"
    # An idle tenant is no mistake, unless its namespace is nearly one that the policy left out.
    busy = {work.task.namespace: work.tenant for work in works}
    unowned = sorted(name for name, tenant in busy.items() if tenant.lane == SHARED_LANE)
    idle = [
        name
        for name, owner in state.tenants.owner.items()
        if name not in busy and not owner.children
    ]
    for name in idle if len(idle) * len(unowned) <= _MOST_COMPARISONS else ():
        if near := get_close_matches(name, unowned, n=1, cutoff=0.65):
            yield f"the policy's namespace {name} has no pods, while {near[0]} has no tenant"
