"""Who can keep more of a node's CPU or memory than the devices that it can keep would bring.

Rules 2 and 8 hold other work to that share, so a count of devices speaks for it too. They do not
so hold a guarantee that lists the resource itself, or work under an `eviction_budget`.
"""

from collections.abc import Iterator, Mapping, Sequence
from math import ceil, floor
from typing import NamedTuple

from apportion.proofs.policy.model.node_groups import NodeGroup
from apportion.proofs.policy.model.policy_model import PolicyModel
from apportion.spec.model.amounts import CPU, Amounts
from apportion.spec.model.tenants import Tenant


class Stranding(NamedTuple):
    resource: str
    share: int  # What any one device brings.
    excesses: Mapping[Tenant, tuple[int, int]]  # What each can keep, and the devices so stranded.

    @property
    def devices(self) -> int:
        return sum(devices for _, devices in self.excesses.values())


def strandings(
    model: PolicyModel, vertex: Tenant, device: str, groups: Sequence[NodeGroup]
) -> Iterator[Stranding]:
    """For each resource that a vertex's devices bring on these nodes."""
    for resource in (r for r in (CPU, "memory") if not vertex.promised(r)):
        if hosts := [group for group in groups if (device, resource) in group.shares]:
            share = min(group.shares[device, resource][0] for group in hosts)
            gauge, excesses = _Gauge(hosts), {}
            for other in (v for v in model.tree.named.values() if vertex not in v.path):
                if (bounds := _unshared(model, other, vertex, gauge, device, resource)) is None:
                    continue
                kept = gauge.most(bounds, resource)
                if (devices := ceil(kept / share) - gauge.most(bounds, device)) > 0:
                    excesses[other] = kept, devices
            if excesses:
                yield Stranding(resource, floor(share), excesses)


def _unshared(
    model: PolicyModel, other: Tenant, vertex: Tenant, gauge: "_Gauge", device: str, resource: str
) -> list[Amounts] | None:
    """The bounds on what a tenant keeps from a vertex. None if its devices' share is one."""
    limits = [above.limit for above in other.path]
    has_budget = any(above.terms.eviction_budget for above in other.path)
    if has_budget and model.probes[other] and model.tree.takes_work(other):
        return limits
    # A guarantee that only sums its children's is counted with them.
    if other in vertex.path or not gauge.lists(other.terms.guarantee, resource):
        return None
    return [*limits, other.guarantee, {} if gauge.lists(other.guarantee, device) else {device: 0}]


class _Gauge(NamedTuple):
    groups: Sequence[NodeGroup]

    def lists(self, amounts: Amounts | None, resource: str) -> bool:
        return any(group.keys(amounts or {}, resource) for group in self.groups)

    def most(self, bounds: Sequence[Amounts], resource: str) -> int:
        """What these nodes have, as far as the bounds allow."""
        parts = (
            min([g.capacity[resource], *(b[key] for b in bounds for key in g.keys(b, resource))])
            for g in self.groups
        )
        return min([sum(parts), *(bound[resource] for bound in bounds if resource in bound)])
