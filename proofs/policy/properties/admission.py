"""What can stop a job before it is placed: a queue that others fill, or a ResourceQuota."""

from collections.abc import Iterator
from functools import partial

from apportion.core.state.work import Work
from apportion.proofs.policy.counterexamples.workload import WorkloadBuilder, round_unit
from apportion.proofs.policy.findings import Candidate, Finding, Property, Starves
from apportion.proofs.policy.model.policy_model import PolicyModel, admission_limits, is_plain
from apportion.proofs.policy.model.quotas import QuotaRoom
from apportion.spec.model.amounts import Amounts
from apportion.spec.model.tenants import Tenant
from apportion.spec.output.claims import Claim
from apportion.spec.output.units import show_names, show_quantity

_MOST_JOBS = 1000


def crowded_out(
    model: PolicyModel, work: Work, request: Amounts, claim: Property
) -> Finding | None:
    """Other tenants can use up a `max_pending` or a `submit_rate` that it shares with them."""
    own = work.tenant if claim.claim is Claim.STARTS_WITHIN else claim.tenant or work.tenant
    for vertex in () if work.terms.reserved_pending else own.path[:-1]:
        for key, most in admission_limits(vertex).items():
            below = (w for w in model.works if vertex in w.tenant.path and model.places(w))
            rivals = [w for w in below if own not in w.tenant.path]
            if rival := max(rivals, key=is_plain, default=None):
                return claim.suspected(
                    f"{rival.tenant.name} can use up the `{key}` of {vertex.name}, so that the "
                    f"jobs of {work.tenant.name} are refused",
                    f"move the `{key}` to the tenants below {vertex.name}, or give a class "
                    "`reserved_pending`",
                    partial(_floods, model, rival, most, work, request),
                )
    return None


def _floods(
    model: PolicyModel, rival: Work, most: int, work: Work, request: Amounts
) -> Iterator[Candidate]:
    """One job runs, and the others wait for its port."""
    builder, tick = WorkloadBuilder(model), model.policy.tick
    node = model.places(rival)[0].nodes[0]
    asks = {r: round_unit(r, 1) for r in model.resources[:1] if node.allocatable.get(r)}
    if most <= _MOST_JOBS:
        ats = (0, *[tick] * most)
        builder.clash(*[builder.add(rival, asks, [node], at=at) for at in ats])
        nodes = [node for group in model.open_groups for node in group.nodes]
        name = builder.add(work, request, nodes, at=tick)
        yield Candidate(tuple(builder.jobs), Starves((name,)))


def provisos(model: PolicyModel, tenant: Tenant) -> Iterator[str]:
    """What a claim must leave to the tenant, and to those who share its namespaces."""
    for key in dict.fromkeys(key for vertex in tenant.path for key in admission_limits(vertex)):
        yield f"its `{key}` can refuse a job for a time"
    if names := model.quotas.unowned(tenant):
        yield f"pods that name no queue can use up the ResourceQuota {show_names(names)}"


def sure_tasks(rooms: list[QuotaRoom]) -> list[float]:
    """How many each namespace has room for, whatever other tenants run."""
    return [0 if room.is_shared else room.tasks for room in rooms]


def over_quota(
    model: PolicyModel, rooms: list[QuotaRoom], what: str, claim: Property, *, fits_alone: bool
) -> Finding:
    quotas = model.dump.cluster.quotas
    if fits_alone:
        names = show_names([room.quota for room in rooms if room.is_shared])
        cause = f"other tenants' pods count under the ResourceQuota {names} too"
        return claim.unknown(cause, "give each tenant a namespace of its own")
    allowed = (
        f"{r.quota} allows {show_quantity(r.key.partition('.')[2], quotas[r.quota][r.key])} {r.key}"
        for r in rooms
    )
    message = f"the ResourceQuota {show_names(list(allowed))}, which leaves too little for {what}"
    return claim.refuted(message, "raise that quota")
