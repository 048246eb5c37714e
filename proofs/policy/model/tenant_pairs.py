"""Who is who across a change of policy: a namespace or a queue can move to another tenant."""

from typing import NamedTuple

from apportion.proofs.policy.model.policy_model import PolicyModel
from apportion.spec.model.tenants import Tenant


class TenantPair(NamedTuple):
    old: Tenant
    new: Tenant


def tenant_pairs(old: PolicyModel, new: PolicyModel) -> list[TenantPair]:
    before, after = _owners(old), _owners(new)
    in_use = {("namespace", task.namespace) for task in old.dump.cluster.tasks.values()}
    # A queue or a namespace that is new to the policy, and has no pods, has no past to compare.
    known = {after[key] for key in after.keys() & before.keys()}
    found = (
        TenantPair(before.get(key, old.strangers[0]), after.get(key, new.strangers[0]))
        for key in {**after, **before}
        if key in before or key in in_use or after[key] not in known
    )
    order = {vertex: number for number, vertex in enumerate(new.probes)}
    return sorted(dict.fromkeys(found), key=lambda pair: order[pair.new])


def _owners(model: PolicyModel) -> dict[tuple[str, str], Tenant]:
    queues = {("queue", name): vertex for vertex in model.probes for name in vertex.terms.queues}
    return {("namespace", name): vertex for name, vertex in model.tree.owner.items()} | queues


def beside(model: PolicyModel, one: Tenant, other: Tenant, *, same_pair: bool) -> Tenant:
    """`other`, unless that stands for two different namespaces at once."""
    return model.strangers[1] if one is other is model.strangers[0] and not same_pair else other
