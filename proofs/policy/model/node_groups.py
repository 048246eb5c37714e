"""Nodes that a policy cannot tell apart."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from itertools import product

from apportion.core.state.nodes import Nodes, is_schedulable, members
from apportion.core.state.quota.standing import beside
from apportion.spec.model.amounts import Amounts, is_device, is_volume_count, split_pool, total
from apportion.spec.model.cluster import Node
from apportion.spec.model.constraints import Taint


@dataclass(frozen=True, eq=False)
class NodeGroup:
    """The nodes that are in the same pools, and have the same guaranteed devices and taints."""

    pools: tuple[str, ...]
    nodes: tuple[Node, ...]
    index: int  # Of one of them.
    capacity: Amounts
    taints: frozenset[Taint]  # Those that keep pods off.
    shares: Mapping[tuple[str, str], tuple[Fraction, Fraction]]
    """The least and the most that one guaranteed device brings of another resource."""

    @property
    def is_open(self) -> bool:
        """Nobody can count on the others, but a pod that tolerates anything can run there."""
        return is_schedulable(self.nodes[0])

    def counts_for(self, key: str) -> bool:
        return split_pool(key)[1] in (None, *self.pools)

    def offers(self, key: str) -> bool:
        return self.counts_for(key) and bool(self.capacity.get(split_pool(key)[0]))

    def keys(self, amounts: Collection[str], resource: str) -> list[str]:
        """The keys of a guarantee or limit under which a resource counts here."""
        return [key for key in amounts if split_pool(key)[0] == resource and self.counts_for(key)]

    def brought(self, keys: Collection[str]) -> Iterator[tuple[str, str, Fraction]]:
        """Each key under which these devices bring a resource here, that, and the most for one."""
        for (device, resource), (_, most) in self.shares.items():
            for key in self.keys(keys, device):
                yield beside(resource, key), resource, most


def node_groups(nodes: Nodes, named_pools: Collection[str]) -> list[NodeGroup]:
    """The schedulable ones first."""
    kinds: dict[tuple[tuple[str, ...], tuple[str, ...]], list[int]] = defaultdict(list)
    for pools, among in nodes.by_pools.items():
        named = tuple(pool for pool in pools if pool in named_pools)
        kinds[named, tuple(d for d in nodes.devices if nodes.offering[d] & among)] += members(among)
    groups = []
    for (pools, devices), indexes in kinds.items():
        shares = shares_of([nodes.all[n] for n in indexes], devices)
        tainted: dict[frozenset[Taint], list[int]] = defaultdict(list)
        for n in sorted(indexes):
            hard = (each for each in nodes.all[n].taints if each.effect != "PreferNoSchedule")
            tainted[frozenset(hard)].append(n)
        for taints, alike in tainted.items():
            hosts = tuple(nodes.all[n] for n in alike)
            capacity = total(node.allocatable for node in hosts)
            groups.append(NodeGroup(pools, hosts, alike[0], capacity, taints, shares))
    return sorted(groups, key=lambda group: not group.is_open)


def shares_of(
    nodes: Collection[Node], devices: Collection[str]
) -> dict[tuple[str, str], tuple[Fraction, Fraction]]:
    found: dict[tuple[str, str], set[Fraction]] = defaultdict(set)
    for room in (node.allocatable for node in nodes):
        for device, resource in product(filter(room.get, devices), room):
            if room[resource] and not is_device(resource) and not is_volume_count(resource):
                found[device, resource].add(Fraction(room[resource], room[device]))
    return {pair: (min(each), max(each)) for pair, each in found.items()}
