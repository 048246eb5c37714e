"""The kinds of node that a cluster has, and new nodes of each."""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from apportion.core.state.fold import has_node
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.cluster import Cluster, Node, Task
from apportion.spec.model.constraints import Labels, Taint

_HOSTNAME = "kubernetes.io/hostname"
# Cordons, failing health and scale-down are one node's lot; a new node has none of them.
_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "karpenter.sh/disrupted",
)
# On fewer nodes, a zone or a GPU model may well differ on each.
_NODES_TO_TELL_AN_ID = 20


@dataclass(frozen=True, eq=False, slots=True)
class NodeKind:
    example: Node
    labels: Labels  # Without those that identify one node.
    taints: tuple[Taint, ...]
    daemons: tuple[Task, ...]

    def new_name(self, number: int) -> str:
        """No real node has a plus in its name."""
        return f"{self.example.name}+{number}"

    def new_node(self, name: str) -> Node:
        labels = {key: self.labels.get(key, name) for key in self.example.labels}
        return Node(name, self.example.allocatable, labels, self.taints)


def is_daemon(task: Task) -> bool:
    return task.immovable and (task.owner or "").startswith("DaemonSet/")


def lasting(taints: Iterable[Taint]) -> tuple[Taint, ...]:
    return tuple(each for each in taints if not each.key.startswith(_PASSING_TAINTS))


def node_kinds(
    state: State, bound: Iterable[tuple[Work, int]], among: Container[str] | None = None
) -> list[NodeKind]:
    """`bound` is every task with its node, for the DaemonSet pods among them."""
    daemons: dict[int, list[Task]] = defaultdict(list)
    for work, index in bound:
        if is_daemon(work.task):
            daemons[index].append(work.task)
    ids = _identifying_keys(state.nodes.all)
    kinds: dict[Hashable, NodeKind] = {}
    # A node with no passing taint is the better example: its DaemonSet pods are all there.
    for index, node in sorted(enumerate(state.nodes.all), key=lambda pair: len(pair[1].taints)):
        if among is not None and node.name not in among:
            continue
        labels = {k: v for k, v in node.labels.items() if k not in ids and v != node.name}
        taints = lasting(node.taints)
        key = frozenset(node.allocatable.items()), frozenset(labels.items()), frozenset(taints)
        if key not in kinds and has_node(state.cluster, node.name):
            kinds[key] = NodeKind(node, labels, taints, tuple(daemons[index]))
    return sorted(kinds.values(), key=lambda kind: kind.example.name)


def _identifying_keys(nodes: Sequence[Node]) -> set[str]:
    values: dict[str, list[str]] = defaultdict(list)
    for node in nodes:
        for key, value in node.labels.items():
            values[key].append(value)
    unique = (
        k for k, seen in values.items() if len(set(seen)) == len(seen) >= _NODES_TO_TELL_AN_ID
    )
    return {_HOSTNAME, *unique}


def grown(cluster: Cluster, added: Mapping[str, NodeKind], *, charged: bool = True) -> Cluster:
    """With new nodes of these names. Their DaemonSet pods count in quotas if `charged`."""
    nodes = {name: kind.new_node(name) for name, kind in added.items()}
    daemons = (
        replace(
            task,
            name=f"{task.name}+{name}",
            node=name,
            gang=None,
            quotas=task.quotas if charged else {},
        )
        for name, kind in added.items()
        for task in kind.daemons
    )
    tasks = {**cluster.tasks, **{task.name: task for task in daemons}}
    return replace(cluster, nodes={**cluster.nodes, **nodes}, tasks=tasks)
