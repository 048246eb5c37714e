"""How large the tasks may be in which an amount is sure, wherever others' work lies."""

from collections import Counter
from collections.abc import Iterable, Iterator
from fractions import Fraction
from math import floor

from apportion.core.state.nodes import PARTS
from apportion.core.state.rights import powers_of
from apportion.proofs.policy.counterexamples.workload import round_unit
from apportion.proofs.policy.model.node_groups import NodeGroup, shares_of
from apportion.proofs.policy.model.policy_model import PolicyModel, eviction_allowance
from apportion.proofs.policy.model.requests import Request
from apportion.spec.model.amounts import CPU, SLOTS, is_device, split_pool
from apportion.spec.model.tenants import Tenant

BESIDE = (CPU, "memory")


def half_shares(groups: Iterable[NodeGroup], device: str) -> dict[str, int]:
    """Half of the CPU and memory that one device brings, on the node where that is least."""
    shares = shares_of([node for group in groups for node in group.nodes], [device])
    halves = {r: floor(shares[device, r][0] / 2) for r in BESIDE if (device, r) in shares}
    return {r: n - n % round_unit(r, n) for r, n in halves.items() if n and is_device(device)}


def _most_spread(want: Request, size: int) -> int:
    """The most that others can hold, spread as they like, and still leave places for the tasks.

    A node's first place goes with what is left over; each further one costs a whole task.
    """
    costs, resource = Counter[int](), want.holdings.resource
    for room in (node.allocatable for group in want.groups for node in group.nodes):
        has = room.get(resource, 0)
        if places := min(has // size, room.get(SLOTS, has)):
            costs[has - places * size + 1] += 1
            costs[size] += places - 1
    spoilt, most = costs.total() - want.amount // size + 1, -1
    for cost, places in sorted(costs.items()):
        most += cost * max(0, min(places, spoilt))
        spoilt -= places
    return most


def sure_sizes(want: Request) -> Iterator[int]:
    """One unit, two, four and so on, for as long as equal tasks of that size are sure."""
    resource = want.holdings.resource
    size, room = round_unit(resource, want.amount), sum(g.capacity[resource] for g in want.groups)
    if size == 1:
        yield size
        size *= 2
    while size <= want.amount and want.fits_whole:
        most = _most_spread(want, size)
        if most < 0 or not want.nodes_keep(room - most, is_needed=False):
            return
        yield size
        size *= 2


def leaves_half_shares(want: Request, size: int) -> bool:
    """Whether such tasks have a place too if they ask for half of their devices' share.

    By rule 2, work weighs at least the share that it takes of anything. A place is spoilt by the
    same weight as by devices, except that a node's last device is lost to half a share less.
    """
    model, device = want.holdings.model, want.holdings.resource
    if (weight := _most_weight(want)) is None:
        return False
    given = model.dump.nodes
    rooms = [node.allocatable for group in want.groups for node in group.nodes]
    whole = shares_of([n for n in given.all if n.allocatable.get(device)], [device])
    left = shares_of([node for group in want.groups for node in group.nodes], [device])
    if not all(SLOTS in room for room in rooms):
        return not weight
    # The kernel goes by the largest share of a build, and rounds each task's weight down.
    ratio = max(whole[device, r][1] / left[device, r][0] for r in BESIDE if (device, r) in left)
    ratio *= 1 + whole[device, SLOTS][1] / PARTS
    cheapest = 1 - Fraction(size == 1, 2 * min(room[device] for room in rooms))
    return weight * ratio < (_most_spread(want, size) + 1) * cheapest


def _most_weight(want: Request) -> int | None:
    """Of the work that cannot be reclaimed. None if some of it is not held to a share."""
    model, vertex = want.holdings.model, want.waiter.vertex
    is_listed = any(above.promised(resource) for above in vertex.path for resource in BESIDE)
    # Other schedulers give no CPU or memory with a device.
    if (
        is_listed
        or model.is_imported
        or not (want.waiter.guaranteed and powers_of(vertex.terms).reclaims_any)
    ):
        return None
    forms = model.forms(*model.works)
    others = [work for work in forms if vertex not in work.tenant.path]
    if any(eviction_allowance(work) is not None for work in others):
        return None
    rivals = (
        c for above in vertex.path for c in (above.parent or above).children if c is not above
    )
    weights = [_weight_below(model, rival, want) for rival in rivals]
    if not all(work.preemptible for work in others):
        weights.append(_most_permanent(model, vertex, want.holdings.resource))
    return None if None in weights else sum(filter(None, weights))


def _most_permanent(model: PolicyModel, vertex: Tenant, device: str) -> int | None:
    """By rule 8, it borrows what is guaranteed to nobody, at each level above the vertex."""
    facts, tree = model.dump.guarantees, model.dump.tenants
    keys = facts.sizes(tree.named[vertex.name])
    if device not in vertex.guarantee or any(map(model.overborrowed, keys)):
        return None
    above = (facts.root, *tree.named[vertex.name].path[:-1])
    return sum(facts.unpromised(each, device) + 1 for each in above)


def _weight_below(model: PolicyModel, vertex: Tenant, want: Request) -> int | None:
    device, guarantee = want.holdings.resource, vertex.guarantee
    below = [_weight_below(model, child, want) for child in vertex.children]
    is_shared = all(split_pool(key)[0] == device for key in guarantee) and all(
        group.keys(guarantee, device) for group in want.groups
    )
    if None in below or (guarantee and not is_shared):
        return None
    return max(sum(amount + 1 for amount in guarantee.values()), sum(filter(None, below)))
