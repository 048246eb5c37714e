"""Who is who across a change of policy: a namespace or a queue can move to another tenant."""

from typing import NamedTuple

from apportion.proofs.policy.model.survey import Survey
from apportion.spec.model.tenants import Tenant


class Party(NamedTuple):
    old: Tenant
    new: Tenant


def parties(old: Survey, new: Survey) -> list[Party]:
    before, after = _owners(old), _owners(new)
    found = (
        Party(before.get(key, old.strangers[0]), after.get(key, new.strangers[0]))
        for key in {**after, **before}
    )
    order = {vertex: number for number, vertex in enumerate(new.probes)}
    return sorted(dict.fromkeys(found), key=lambda party: order[party.new])


def _owners(survey: Survey) -> dict[tuple[str, str], Tenant]:
    queues = {("queue", name): vertex for vertex in survey.probes for name in vertex.terms.queues}
    return {("namespace", name): vertex for name, vertex in survey.tree.owner.items()} | queues


def beside(survey: Survey, one: Tenant, other: Tenant, *, same_party: bool) -> Tenant:
    """`other`, unless that stands for two different namespaces at once."""
    return survey.strangers[1] if one is other is survey.strangers[0] and not same_party else other
