"""Whether so many pods could ever run at once, were the cluster theirs alone."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from apportion.spec.model.amounts import SLOTS, Amounts, add_to
from apportion.spec.model.cluster import Node, Task
from apportion.spec.model.constraints import NODE_NAME, Constraints, selects

_PASSING = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")  # A cordon, or a fault.


class Capacity:
    def __init__(
        self,
        nodes: Mapping[str, Node],
        daemons: Iterable[tuple[str, Amounts]],
        quotas: Mapping[str, Amounts],
    ) -> None:
        """`daemons` has the node and the request of each pod that never leaves."""
        self._nodes, self._quotas = nodes, quotas
        self._taken: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for node, request in daemons:
            add_to(self._taken[node], request)

    def holds(self, task: Task, count: int) -> bool:
        for quota, charge in task.quotas.items():
            if any(count * amount > self._quotas[quota][key] for key, amount in charge.items()):
                return False
        rules = task.constraints
        apart = {
            term.topology_key: set[str]()
            for term in rules.anti_affinity
            if term.tasks.matches(task.namespace, task.labels)
        }
        for node in self._nodes.values():
            if not (room := self._room(node, task.request)) or not _admits(node, rules):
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

    def _room(self, node: Node, request: Amounts) -> int:
        taken, offered = self._taken.get(node.name, {}), {SLOTS: 2**31, **node.allocatable}
        rooms = ((offered.get(key, 0) - taken.get(key, 0)) // n for key, n in request.items())
        return max(0, min(rooms))


def _admits(node: Node, rules: Constraints) -> bool:
    for taint in node.taints:
        lasts = taint.effect != "PreferNoSchedule" and not taint.key.startswith(_PASSING)
        if lasts and not any(each.tolerates(taint) for each in rules.tolerations):
            return False
    labels = {**node.labels, NODE_NAME: node.name} if rules.node_filters else {}
    filters = (each for each in rules.node_filters if each.origin != "volume")  # Each has its own.
    return all(any(selects(term, labels) for term in each.any_of) for each in filters)
