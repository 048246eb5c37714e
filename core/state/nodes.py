"""Nodes by index, and sets of them as the bits of an integer."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction

from apportion.spec.model.amounts import CPU, Amounts, is_device, is_volume_count, split_pool, total
from apportion.spec.model.cluster import Node
from apportion.spec.model.constraints import (
    CORDON,
    NODE_NAME,
    WHOLE_CLUSTER,
    Constraints,
    Labels,
    Requirement,
    Selector,
    Taint,
)
from apportion.spec.output.phrases import Phrase, Say

NodeSet = int

PARTS = 1000  # Of a device, in which the CPU and memory that it brings are counted.

NOWHERE = -1
"""The node of a waiting task, or of one that runs on a node which the input lacks."""


_CLOSING_TAINTS = (
    CORDON.key,
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node-role.kubernetes.io/control-plane",
)


def is_schedulable(node: Node) -> bool:
    """Whether its room is there for tenants. Other taints are for them to tolerate."""
    return not any(t.key in _CLOSING_TAINTS and t.effect != "PreferNoSchedule" for t in node.taints)


def node_set(indexes: Iterable[int]) -> NodeSet:
    nodes = 0
    for index in indexes:
        nodes |= 1 << index
    return nodes


def members(nodes: NodeSet) -> Iterator[int]:
    while nodes:
        lowest = nodes & -nodes
        yield lowest.bit_length() - 1
        nodes ^= lowest


def contains(nodes: NodeSet, index: int) -> bool:
    return bool(nodes >> index & 1)


def _build(node: Node, devices: Sequence[str]) -> Hashable:
    """Equal for nodes whose CPU and memory for each device agree in the first five bits."""
    room = node.allocatable
    amounts = (
        (device, room.get(resource, 0) // room[device])
        for device in filter(room.get, devices)
        for resource in (CPU, "memory")
    )
    return tuple((device, n.bit_length(), n >> max(0, n.bit_length() - 5)) for device, n in amounts)


def _comes_with_devices(resource: str) -> bool:
    return not is_device(resource) and not is_volume_count(resource)


class Nodes:
    """The cluster's nodes, sorted by name, with the constraints that depend on a node alone."""

    def __init__(
        self, nodes: Iterable[Node], pools: Mapping[str, Labels], devices: Sequence[str] = ()
    ) -> None:
        """Nodes on which these guaranteed `devices` bring about as much form a pool of no name."""
        self.devices = devices
        self.all = sorted(nodes, key=lambda node: node.name)
        self.index = {node.name: index for index, node in enumerate(self.all)}
        self.everything: NodeSet = (1 << len(self.all)) - 1
        self.totals = total(node.allocatable for node in self.all)
        self._tainted: dict[Taint, NodeSet] = defaultdict(int)
        self._pools: list[tuple[str, ...]] = []
        self.by_pools: dict[tuple[str, ...], NodeSet] = defaultdict(int)
        builds: dict[Hashable, str] = {}
        for index, node in enumerate(self.all):
            inside = tuple(name for name in pools if pools[name].items() <= node.labels.items())
            if any(map(node.allocatable.get, devices)):
                inside += (builds.setdefault(_build(node, devices), f"@{len(builds)}"),)
            self._pools.append(inside)
            self.by_pools[inside] |= 1 << index
            for taint in node.taints:
                self._tainted[taint] |= 1 << index
        self._by_value: dict[str, dict[str | None, NodeSet]] = {
            WHOLE_CLUSTER: {"": self.everything}
        }
        self._eligible: dict[Constraints, NodeSet] = {}
        self._capacities: dict[str, int] = {}
        self._in_order: dict[tuple[str, ...], tuple[NodeSet, ...]] = {}
        self._brought: dict[tuple[str, ...], dict[tuple[str, str], Fraction]] = {}
        self.offering = {
            device: node_set(at for at, node in enumerate(self.all) if node.allocatable.get(device))
            for device in devices
        }

    def worth(self, request: Amounts, node: int) -> Iterator[tuple[str, str, int]]:
        """For each guaranteed device of a node, and each other resource that is asked there, how
        many parts of such a device would bring that much."""
        if (pools := self.pools(node)) not in self._brought:
            self._brought[pools] = self._most_brought(self.by_pools.get(pools, 0) * bool(pools))
        for (device, resource), each in self._brought[pools].items():
            if amount := request.get(resource):
                yield device, resource, max(1, amount * PARTS * each.denominator // each.numerator)

    def _most_brought(self, nodes: NodeSet) -> dict[tuple[str, str], Fraction]:
        most: dict[tuple[str, str], Fraction] = {}
        for room in (self.all[node].allocatable for node in members(nodes)):
            for device in filter(room.get, self.devices):
                for resource in filter(_comes_with_devices, filter(room.get, room)):
                    each = Fraction(room[resource], room[device])
                    most[device, resource] = max(each, most.get((device, resource), each))
        return most

    def capacity(self, key: str) -> int:
        """What the schedulable nodes have of a resource, perhaps within a pool."""
        if key not in self._capacities:
            resource, pool = split_pool(key)
            self._capacities[key] = sum(
                node.allocatable.get(resource, 0)
                for node, pools in zip(self.all, self._pools, strict=True)
                if (pool is None or pool in pools) and is_schedulable(node)
            )
        return self._capacities[key]

    def pools(self, index: int) -> tuple[str, ...]:
        return () if index == NOWHERE else self._pools[index]

    def in_order(self, pools: tuple[str, ...]) -> tuple[NodeSet, ...]:
        """The nodes of each of these pools, and last the rest. Each counts for its first pool."""
        if pools not in self._in_order:
            tiers = [0] * (len(pools) + 1)
            for inside, nodes in self.by_pools.items():
                tiers[next((n for n, pool in enumerate(pools) if pool in inside), -1)] |= nodes
            self._in_order[pools] = tuple(tiers)
        return self._in_order[pools]

    def rank(self, pools: tuple[str, ...], index: int) -> int:
        """Where a node comes in that order."""
        return next(n for n, tier in enumerate(self.in_order(pools)) if contains(tier, index))

    def by_value(self, key: str) -> Mapping[str | None, NodeSet]:
        """The nodes with each value of a label; None stands for those that lack it."""
        if key not in self._by_value:
            groups: dict[str | None, NodeSet] = defaultdict(int)
            for index, node in enumerate(self.all):
                groups[node.name if key == NODE_NAME else node.labels.get(key)] |= 1 << index
            self._by_value[key] = dict(groups)
        return self._by_value[key]

    def matching(self, selector: Selector) -> NodeSet:
        nodes = self.everything
        for requirement in selector:
            nodes &= self._meeting(requirement)
        return nodes

    def _meeting(self, requirement: Requirement) -> NodeSet:
        groups = self.by_value(requirement.key)
        if requirement.operator == "In":
            return sum(groups.get(value, 0) for value in set(requirement.values))
        return sum(nodes for value, nodes in groups.items() if requirement.accepts(value))

    def filtered_out(self, constraints: Constraints) -> Iterator[tuple[Phrase, NodeSet]]:
        for node_filter in constraints.node_filters:
            passing = 0
            for selector in node_filter.any_of:
                passing |= self.matching(selector)
            origin = node_filter.origin
            cause = Say.NOT_SELECTED() if origin == "nodeSelector" else Say.FILTERED(origin=origin)
            yield cause, self.everything & ~passing

    def untolerated(
        self, constraints: Constraints, effects: tuple[str, ...] = ("NoSchedule", "NoExecute")
    ) -> Iterator[tuple[Phrase, NodeSet]]:
        for taint, nodes in self._tainted.items():
            tolerated = any(each.tolerates(taint) for each in constraints.tolerations)
            if taint.effect in effects and not tolerated:
                closed = Say.CLOSED(why=taint.value or "cordoned")
                yield closed if taint.key == CORDON.key else Say.TAINTED(key=taint.key), nodes

    def objections(self, constraints: Constraints) -> list[tuple[Phrase, NodeSet]]:
        """Each cause that rules nodes out whatever runs on them, with those nodes."""
        return [*self.filtered_out(constraints), *self.untolerated(constraints)]

    def eligible(self, constraints: Constraints) -> NodeSet:
        if constraints not in self._eligible:
            self._eligible[constraints] = self.without(self.objections(constraints))
        return self._eligible[constraints]

    def without(self, objections: Iterable[tuple[Phrase, NodeSet]]) -> NodeSet:
        nodes = self.everything
        for _, ruled_out in objections:
            nodes &= ~ruled_out
        return nodes
