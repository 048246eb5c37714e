"""A real cluster as a few large nodes. Totals stay true, so a policy's amounts need no scaling."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from apportion.core.state.nodes import Nodes
from apportion.spec.errors import InputError
from apportion.spec.model.amounts import SLOTS, is_device, total
from apportion.spec.model.cluster import Cluster, Node
from apportion.spec.model.constraints import CORDON
from apportion.spec.model.policy import Policy

MOST_NODES = 8


def families(cluster: Cluster, policy: Policy) -> list[list[Node]]:
    """The open nodes, grouped by their pools and their kinds of device. Devices come first."""
    nodes = Nodes((n for n in cluster.nodes.values() if CORDON not in n.taints), policy.pools)
    if not nodes.all:
        fix = "give a cluster with Node objects, as `kubectl get nodes -o json` prints them"
        raise InputError("", "the cluster has no uncordoned node", fix=fix)
    grouped: dict[Hashable, list[Node]] = defaultdict(list)
    for index, node in enumerate(nodes.all):
        grouped[nodes.pools(index), _devices(node), SLOTS in node.allocatable].append(node)
    return sorted(grouped.values(), key=lambda family: not _devices(family[0]))


def merged_families(cluster: Cluster, policy: Policy) -> list[list[Node]]:
    """Each family keeps its share of MOST_NODES, and at least two if it has them."""
    real = families(cluster, policy)
    count = sum(map(len, real))
    topology = sorted({c.required_topology or "" for c in policy.classes.values()} - {""})
    merged = []
    for family in real:
        family.sort(key=lambda node: [node.labels.get(label, "") for label in topology])
        size = len(family)
        parts = min(size, max(2, MOST_NODES * size // count))
        cuts = (family[size * n // parts : size * (n + 1) // parts] for n in range(parts))
        merged.append([_merge(members, topology) for members in cuts])
    return merged


def stand_in(cluster: Cluster, policy: Policy) -> Cluster:
    """Without its pods, taints, quotas and disruption budgets."""
    nodes = {node.name: node for family in merged_families(cluster, policy) for node in family}
    return Cluster(nodes=nodes, classes=cluster.classes, default_class=cluster.default_class)


def _devices(node: Node) -> frozenset[str]:
    return frozenset(key for key, amount in node.allocatable.items() if amount and is_device(key))


def _merge(members: Sequence[Node], topology: Sequence[str]) -> Node:
    first, *rest = members
    labels = {
        key: value
        for key, value in first.labels.items()
        if key in topology or all(node.labels.get(key) == value for node in rest)
    }
    name = f"{first.name}+{len(rest)}" if rest else first.name
    return Node(name, total(node.allocatable for node in members), labels)
