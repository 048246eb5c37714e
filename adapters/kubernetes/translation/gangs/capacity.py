"""Whether so many pods could ever run at once, beside those that are there for good."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from apportion.adapters.kubernetes.translation.pods import LivePod
from apportion.spec.model.amounts import SLOTS, Amounts, add_to
from apportion.spec.model.cluster import Node, Task
from apportion.spec.model.constraints import NODE_NAME, Constraints, selects

_PASSING = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")  # A cordon, or a fault.


def is_lasting(pod: LivePod) -> bool:
    """Whether it never ends, and would be made again if it were deleted."""
    owners = pod.metadata.owner_references
    return pod.is_immovable or any(each.kind in ("ReplicaSet", "StatefulSet") for each in owners)


class Load(NamedTuple):
    """Of one lasting pod."""

    node: str
    priority: int
    request: Amounts
    quotas: Mapping[str, Amounts]


class Capacity:
    def __init__(self, quotas: Mapping[str, Amounts]) -> None:
        self._quotas = quotas
        self._loads: dict[str, Load] = {}
        self._charged: defaultdict[str, dict[str, int]] = defaultdict(dict)  # By quota.
        self._taken: defaultdict[str, dict[int, dict[str, int]]] = defaultdict(dict)  # By node.

    def put(self, pod: str, load: Load | None) -> None:
        for each, sign in ((self._loads.pop(pod, None), -1), (load, 1)):
            if each:
                add_to(self._taken[each.node].setdefault(each.priority, {}), each.request, sign)
                for quota, charge in each.quotas.items():
                    add_to(self._charged[quota], charge, sign)
        if load:
            self._loads[pod] = load

    def holds(self, nodes: Mapping[str, Node], task: Task, priority: int, count: int) -> bool:
        """Lasting pods of a lower priority can be evicted, but they keep their quota."""
        for quota, charge in task.quotas.items():
            ceilings, charged = self._quotas[quota], self._charged.get(quota, {})
            if any(count * n > ceilings[key] - charged.get(key, 0) for key, n in charge.items()):
                return False
        rules = task.constraints
        apart = {
            term.topology_key: set[str]()
            for term in rules.anti_affinity
            if term.tasks.matches(task.namespace, task.labels)
        }
        for node in nodes.values():
            if not (room := self._room(node, task.request, priority)) or not _admits(node, rules):
                continue
            domains = {key: node.labels[key] for key in apart if key in node.labels}
            if any(value in apart[key] for key, value in domains.items()):
                continue
            for key, value in domains.items():
                apart[key].add(value)
            count -= 1 if domains or rules.host_ports else room
            if count <= 0:
                return True
        return False

    def _room(self, node: Node, request: Amounts, priority: int) -> int:
        left = {SLOTS: 2**31, **node.allocatable}
        for own, taken in self._taken.get(node.name, {}).items():
            if own >= priority:
                add_to(left, taken, -1)
        return max(0, min(left.get(key, 0) // amount for key, amount in request.items()))


def _admits(node: Node, rules: Constraints) -> bool:
    for taint in node.taints:
        lasts = taint.effect != "PreferNoSchedule" and not taint.key.startswith(_PASSING)
        if lasts and not any(each.tolerates(taint) for each in rules.tolerations):
            return False
    labels = {**node.labels, NODE_NAME: node.name} if rules.node_filters else {}
    return all(any(selects(term, labels) for term in each.any_of) for each in rules.node_filters)
