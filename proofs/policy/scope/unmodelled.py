"""Finds, in the inputs, the things that the model has no place for."""

from collections.abc import Iterator

from apportion.core.state.nodes import NOWHERE, contains
from apportion.core.state.rights import powers_of
from apportion.core.state.work import Work
from apportion.proofs.policy.model.policy_model import PolicyModel, eviction_allowance
from apportion.spec.model.amounts import SLOTS
from apportion.spec.model.cluster import FOREVER
from apportion.spec.model.constraints import selects
from apportion.spec.model.policy import Expectation, Policy
from apportion.spec.output.claims import OF_AMOUNTS, Claim, Gap
from apportion.spec.output.units import show_names, show_time

STARTS = frozenset({Claim.BOUNDED_WAIT, Claim.STARTS_WITHIN})
GETS_ROOM = OF_AMOUNTS | STARTS


def _running(model: PolicyModel) -> list[Work]:
    return [work for work in model.dump.staying if not work.system and work.node != NOWHERE]


def _names(works: list[Work]) -> str:
    return show_names([work.name for work in works])


def misplaced_work(model: PolicyModel, _: Policy | None) -> Iterator[Gap]:
    """Work that runs where the policy would not have started it."""
    dump, fix = model.dump, "verify again once that work has ended"
    groups = {node.name: group for group in model.groups for node in group.nodes}
    lingering, strays = [], []
    for work in _running(model):
        tenant = model.tree.named.get(work.tenant.name, model.strangers[0])
        probe, group = model.probe(tenant, work.class_name), groups[work.task.node or ""]
        is_in_pool = contains(dump.bounded_nodes, work.node)
        if is_in_pool and (dump.bookings.end(work) >= FOREVER or dump.bookings.shield(work)):
            lingering.append(work)
        if work.forbidder or work in lingering[-1:] or (probe and model.stop(probe, group)):
            strays.append(work)
    if lingering:
        cause = f"work in the `bounded_pool` need not end or yield: {_names(lingering)}"
        yield Gap(cause=cause, fix=fix, claims=STARTS)
    all_reclaim = all(
        powers.reclaims and powers.reclaims_any
        for powers in (powers_of(v.terms) for v in model.tree.named.values() if v.guarantee)
    )
    kept = [
        work
        for work in strays
        if not (all_reclaim and dump.job_of[work].preemptible)
        or eviction_allowance(work) is not None
    ]
    owners = {above.name for work in strays for above in work.tenant.path}
    owners &= {each.tenant for each in model.policy.expect if not _is_a_limit(model, each)}
    for works, claims, tenants in (
        (kept, OF_AMOUNTS, None),
        (strays, {Claim.STARTS_WITHIN}, None),
        (strays, {Claim.AT_MOST}, frozenset(owners)),
    ):
        if works:
            cause = f"the policy would not have started {_names(works)} there"
            yield Gap(cause=cause, fix=fix, claims=frozenset(claims), tenants=tenants)


def _is_a_limit(model: PolicyModel, expectation: Expectation) -> bool:
    """Whether a tenant's own limit says as much as its `at_most`, wherever its work runs."""
    limit = model.tree.named[expectation.tenant].limit if expectation.tenant else {}
    return all(limit.get(key, FOREVER) <= most for key, most in expectation.at_most.items())


def earlier_terms(model: PolicyModel, old: Policy | None) -> Iterator[Gap]:
    """Under `versioned`, running work keeps the class that the old policy gave it."""
    policy = model.policy

    def is_kept(work: Work) -> bool:
        version = work.task.policy_version
        admitting = old if version is None else model.dump.cluster.policies.get(version)
        name = work.class_name
        return admitting is not None and admitting.classes.get(name) != policy.classes.get(name)

    if policy.versioned and (works := list(filter(is_kept, _running(model)))):
        yield Gap(
            cause=f"under `versioned`, {_names(works)} keep the terms of an earlier class",
            fix="verify again once that work has ended",
            claims=GETS_ROOM | {Claim.NEVER_EVICTED, Claim.PROGRESS},
        )


def has_maintenance(model: PolicyModel) -> bool:
    """A window that is past, or of no node, bears on nothing."""
    return bool(model.dump.windows)


def maintenance(model: PolicyModel, old: Policy | None) -> Iterator[Gap]:
    ahead = [window for window, _ in model.dump.windows.all]
    added = [window for window in ahead if old and window not in old.maintenance]
    for windows, claims in ((ahead, STARTS), (added, frozenset({Claim.NO_LONGER_WAIT}))):
        if windows:
            yield Gap(
                cause=f"maintenance can keep a job waiting until {show_time(windows[-1].end)}",
                fix="verify the policy without its `maintenance` for the waits at other times",
                claims=claims,
            )


def wide_anti_affinity(model: PolicyModel, _: Policy | None) -> Iterator[Gap]:
    """It selects even a pod without labels, in a namespace of another tenant."""
    owners = model.dump.tenants.owner

    def is_wide(work: Work) -> bool:
        selectors = (term.tasks for term in work.constraints.anti_affinity)
        return any(
            each.namespaces is None
            or any(owners.get(n) is not work.tenant for n in each.namespaces)
            for each in selectors
            if selects(each.labels, {})
        )

    if works := list(filter(is_wide, model.dump.works.values())):
        yield Gap(
            cause=f"the anti-affinity of {_names(works)} keeps other tenants' pods away",
            fix="forbid that by a ResourceQuota with the scope CrossNamespacePodAffinity",
            claims=GETS_ROOM,
        )


def shielded_gangs(model: PolicyModel, _: Policy | None) -> Iterator[Gap]:
    """A gang that borrowed as preemptible work, and has since been joined by a protected member."""
    dump = model.dump
    names = [
        gang.name
        for gang in dump.gangs.values()
        if gang.is_joint and not all(work.preemptible for work in gang.running)
        if (core := dump.job_of[gang.running[0]]) in dump.loans.borrowers and core.preemptible
    ]
    if names:
        yield Gap(
            cause=f"a pod that is not preemptible shields what {show_names(names)} borrows",
            fix="verify again once that pod has ended",
            claims=OF_AMOUNTS | {Claim.STARTS_WITHIN},
        )


def shared_quotas(model: PolicyModel, _: Policy | None) -> Iterator[Gap]:
    for name, tenant in model.tree.named.items():
        if names := model.quotas.shared(tenant):
            yield Gap(
                cause=f"other tenants' pods count under the ResourceQuota {show_names(names)} too",
                fix="give each tenant a namespace of its own",
                claims=frozenset({Claim.BOUNDED_WAIT}),
                tenants=frozenset({name}),
            )


def scarce_slots(model: PolicyModel, _: Policy | None) -> Iterator[Gap]:
    names = [
        node.name
        for group in model.open_groups
        for node in group.nodes
        if (room := node.allocatable).get(SLOTS, FOREVER)
        < sum(room.get(device, 0) for device in model.state.nodes.devices)
    ]
    if names:
        yield Gap(
            cause=f"there are fewer pod slots than devices on {show_names(names)}",
            fix="raise the kubelet's `maxPods` there",
            claims=OF_AMOUNTS | {Claim.STARTS_WITHIN},
        )
