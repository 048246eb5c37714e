"""What is already amiss in a cluster, or in a policy for it. Planning goes on regardless."""

from collections import defaultdict
from collections.abc import Iterator
from difflib import get_close_matches

from apportion.core.accounts import NODE
from apportion.core.nodes import NOWHERE
from apportion.core.state import State
from apportion.spec.amounts import SLOTS, split_pool
from apportion.spec.units import show_amount, show_count, show_names, show_quantity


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
    yield from _idle_settings(state)


def _excesses(state: State) -> Iterator[str]:
    over: dict[str, list[str]] = defaultdict(list)
    for account, used in sorted(state.used.items()):
        kind, owner, key = account
        if used > (ceiling := state.accounts.ceiling(account)):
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
    used_pools = {pool for pools in state.nodes.by_pools for pool in pools}
    for pool in sorted(state.policy.pools.keys() - used_pools):
        yield f"the pool {pool} matches no node"
    if state.policy.aging is not None:
        yield "`aging` is set, but this version makes no promises: waiting is not bounded"
