"""`no-access-lost`: a change shuts no tenant's class out of a resource."""

from collections import defaultdict
from collections.abc import Iterator, Set
from functools import partial

from msgspec.structs import replace

from apportion.core.state.quota.lending import private_parts
from apportion.core.state.work import Work
from apportion.proofs.policy.findings import Finding, Property, Question
from apportion.proofs.policy.model import taints
from apportion.proofs.policy.model.node_groups import NodeGroup
from apportion.proofs.policy.model.policy_model import (
    PolicyModel,
    show_class,
)
from apportion.proofs.policy.model.tenant_pairs import TenantPair
from apportion.proofs.policy.properties.shortages import loosening, show_limit
from apportion.spec.model.amounts import SLOTS
from apportion.spec.model.cluster import SYSTEM_CRITICAL
from apportion.spec.model.tenants import Tenant
from apportion.spec.output.claims import Claim
from apportion.spec.output.units import show_names


def no_access_lost(
    old: PolicyModel, new: PolicyModel, tenant_pairs: list[TenantPair]
) -> Iterator[Question]:
    """Of the tenants that the old policy names, and of classes other than the system's."""

    def check(heir: Tenant, name: str, claim: Property) -> Finding:
        works, work = pasts[heir, name], new.probe(heir, name)
        had = {resource for was in works for resource in _accessible(old, was)}
        # What the policy tolerated for them, its jobs need not tolerate themselves.
        granted = {each.key for was in works for each in was.constraints.tolerations}
        has = _accessible(new, work, granted) if work else set()
        if had and new.is_imported and heir in new.strangers:
            names = show_names([was.tenant.name for was in works])
            return claim.refuted(f"the work of {names} now has no queue", "keep its queue")
        if had <= has:
            return claim.proved("it can still ask for every resource that it could")
        if not work:
            fix = f"keep {show_class(works[0])}, and keep it among the `classes` of {heir.name}"
            return claim.refuted(f"{heir.name} may no longer run work of that class", fix)
        resource = min(had - has, key=old.resources.index)
        message = f"it can no longer get any {resource}"
        for group in (group for group in new.open_groups if group.capacity.get(resource)):
            if not new.is_barred(work, group) and _overborrows(new, work, group, resource):
                cause = "it cannot be taken back, and all is now guaranteed to others"
                return claim.refuted(f"{message}: {cause}", f"guarantee {heir.name} some")
            if _is_private(new, work, group, resource):
                cause = "all of it is private to tenants with a `lending_limit`"
                return claim.refuted(f"{message}: {cause}", "raise a `lending_limit`")
            if stop := new.stop(work, group):
                return claim.refuted(f"{message}: {stop}", "raise that")
            for account in new.limits(work, group, resource):
                if not new.ceiling(account):
                    return claim.refuted(
                        f"{message}: {show_limit(account)} is 0", loosening(account)
                    )
        return claim.refuted(
            f"{message}: it may run on no node that has some, or tolerates none",
            "undo the change to its class, its pools or its `tolerations`",
        )

    pasts: dict[tuple[Tenant, str], list[Work]] = defaultdict(list)
    for pair in tenant_pairs:
        is_kept = (
            pair.new in new.strangers and sum(each.old is pair.old for each in tenant_pairs) > 1
        )
        for was in () if pair.old in old.strangers or is_kept else old.probes[pair.old]:
            if was.priority < SYSTEM_CRITICAL:
                pasts[pair.new, was.task.class_name].append(was)
    for heir, name in pasts:
        claim = Property(Claim.NO_ACCESS_LOST, f"{heir.name}/{name or '(none)'}", heir)
        yield claim, partial(check, heir, name)


def _accessible(model: PolicyModel, work: Work, granted: Set[str] = frozenset()) -> set[str]:
    tolerated = taints.stated(model, model.resources)
    tolerated |= taints.unavoidable(model, model.resources) - granted
    groups = [g for g in model.places(work) if g.is_open and not taints.against(work, g, tolerated)]
    return {
        r for r in model.resources if r != SLOTS and any(_gets(model, work, g, r) for g in groups)
    }


def _gets(model: PolicyModel, work: Work, group: NodeGroup, resource: str) -> bool:
    where = model, work, group, resource
    return bool(model.most(work, group, resource)) and not (
        _overborrows(*where) or _is_private(*where)
    )


def _is_private(model: PolicyModel, work: Work, group: NodeGroup, resource: str) -> bool:
    """Whether lenders keep all of it. Only a binding promise outranks them."""
    for key in () if model.policy.binds_promises else group.keys(model.tree.lent_keys, resource):
        kept = private_parts(model.tree, key)
        for vertex in reversed((model.tree.root, *work.tenant.path)):
            below = sum(kept.get(child, 0) for child in vertex.children)
            most = vertex.limit.get(key) if vertex.depth else model.state.nodes.capacity(key)
            if below and most is not None and most <= below:
                return True
            if kept.get(vertex, 0) > below:  # Its own private part takes it from here on.
                break
    return False


def _overborrows(model: PolicyModel, work: Work, group: NodeGroup, resource: str) -> bool:
    """Whether rule 8 refuses it the least of a resource."""
    guarantees, tasks = (
        model.state.guarantees,
        [(replace(work, request={resource: 1, SLOTS: 1}), group.index)],
    )
    load = guarantees.load(tasks) if work.permanent else {}
    return bool(guarantees.overborrowed(guarantees.guarantor(work.tenant, tasks, load), load))
