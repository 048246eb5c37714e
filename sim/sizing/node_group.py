"""The nodes whose number is in question, and the cluster with any number of them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import zip_longest

from msgspec.structs import replace

from apportion.adapters.fields import show, suggest
from apportion.adapters.workloads.openb import GPU_PRODUCT
from apportion.core.state.nodes import is_schedulable
from apportion.core.state.state import State
from apportion.solver.autoscale.node_kinds import NodeKind, grown, is_daemon, lasting, node_kinds
from apportion.spec.errors import InputError
from apportion.spec.model.amounts import CPU, Amounts, add_to, is_device
from apportion.spec.model.cluster import Cluster, Node, Task
from apportion.spec.model.constraints import ZONE, Labels, selects
from apportion.spec.model.policy import Policy
from apportion.spec.output.units import show_amounts, show_count, show_names

_MODEL_LABELS = (GPU_PRODUCT, "node.kubernetes.io/instance-type")
_MEMORY_TOLERANCE = 16  # Equal machines report a little more or less; up to a sixteenth is equal.


class NodeGroup:
    """Each number of nodes has those of every smaller one, spread evenly over the zones."""

    def __init__(
        self,
        cluster: Cluster,
        policy: Policy,
        members: Sequence[Node],
        kinds: Sequence[NodeKind],
        like: str | None,
    ) -> None:
        self._cluster = cluster
        # A zone's least node is the one to copy, so that no copy has more than a real one may.
        by_size = sorted(kinds, key=lambda kind: kind.example.allocatable.get("memory", 0))
        self._kinds = {_zone(kind.example): kind for kind in reversed(by_size)}
        self.example = by_size[0].example
        self.like = like or self.example.name
        works = State(cluster, policy, cluster.observed).staying
        hosts = {work.task.node for work in works if work.system and not work.task.immovable}
        zones: dict[str, list[Node]] = defaultdict(list)
        for node in sorted(members, key=lambda node: (node.name not in hosts, node.name)):
            if is_schedulable(node):
                zones[_zone(node)].append(node)
        rounds = zip_longest(*(zones[zone] for zone in sorted(zones)))
        self._present: list[Node] = [node for each in rounds for node in each if node]
        self._hosts, self.today = hosts, len(self._present)
        self.least = int(sum(map(is_schedulable, cluster.nodes.values())) == self.today)

    @property
    def room(self) -> Amounts:
        """Of one node, beside its DaemonSet pods."""
        room = dict(self.example.allocatable)
        for task in self._kinds[_zone(self.example)].daemons:
            add_to(room, task.request, -1)
        return {resource: amount for resource, amount in room.items() if amount > 0}

    def cluster_with(self, count: int) -> Cluster:
        gone = {node.name for node in self._present[count:]}
        cluster = self._cluster
        # Other pods wait rather than vanish, since their classes and budgets bear on a verdict.
        tasks = {
            name: replace(task, node=None, nominated=None, started=None)
            if task.node in gone or task.nominated in gone
            else task
            for name, task in cluster.tasks.items()
            if not (task.node in gone and (task.immovable or task.terminating))
        }
        nodes = {name: node for name, node in cluster.nodes.items() if name not in gone}
        sizes, added = Counter(map(_zone, self._present)), {}
        for number in range(count - self.today):
            zone = min(sorted(self._kinds), key=sizes.__getitem__)
            sizes[zone] += 1
            added[self._kinds[zone].new_name(number)] = self._kinds[zone]
        smaller = replace(cluster, nodes=nodes, tasks=tasks, promises={}, reservations={})
        return grown(smaller, added)

    def notes(self, count: int) -> list[str]:
        notes = []
        if len(self._kinds) > 1:
            zones = show_names([zone or "(none)" for zone in sorted(self._kinds)])
            notes.append(f"Nodes are added and removed so as to even out the zones {zones}.")
        if lost := [node.name for node in self._present[count:] if node.name in self._hosts]:
            notes.append(
                f"No room is kept elsewhere for the system's own pods on {show_names(lost)}, "
                "which would go."
            )
        return notes


def group_of(
    cluster: Cluster, policy: Policy, like: str | Cluster | None, pool: str | None
) -> NodeGroup:
    """`like` is a node's name, a `LABEL=VALUE`, or new nodes. With neither, there is one kind."""
    if like is not None and pool is not None:
        raise InputError("", "the kind of node is given twice", fix="name a node or a pool")
    if isinstance(like, Cluster):
        return _new_group(cluster, policy, like)
    nodes = sorted(cluster.nodes.values(), key=lambda node: node.name)
    if pool is not None:
        if pool not in policy.pools:
            fix = suggest(pool, policy.pools) or "define it under `pools`"
            raise InputError("", f"the policy has no pool {show(pool)}", fix=fix)
        members = _labelled(nodes, policy.pools[pool], f"is in the pool {show(pool)}")
    elif like is None:
        members = list(filter(is_schedulable, nodes)) or nodes
    elif "=" in like:
        key, _, value = like.partition("=")
        members = _labelled(nodes, {key: value}, f"has the label {show(like)}")
    elif like in cluster.nodes:
        members = [node for node in nodes if _is_alike(node, cluster.nodes[like], policy)]
    else:
        raise InputError("", f"no node is named {show(like)}", fix=suggest(like, cluster.nodes))
    _check_alike(members, policy, "choose one kind with `--like NODE`")
    kinds = _kinds_among(cluster, policy, members)
    return NodeGroup(cluster, policy, members, kinds, like if like in cluster.nodes else None)


def _new_group(cluster: Cluster, policy: Policy, new: Cluster) -> NodeGroup:
    nodes = list(new.nodes.values())
    _check_alike(nodes, policy, "give one node, or one for each zone")
    kinds = [
        NodeKind(
            kind.example,
            kind.labels,
            kind.taints,
            kind.daemons or _daemons_for(kind, cluster.tasks.values()),
        )
        for kind in _kinds_among(new, policy, nodes)
    ]
    return NodeGroup(cluster, policy, (), kinds, None)


def _daemons_for(kind: NodeKind, tasks: Iterable[Task]) -> tuple[Task, ...]:
    """One pod of each DaemonSet that may select it. A pod's affinity names only its own node."""

    def suits(task: Task) -> bool:
        rules = task.constraints
        selectors = (each.any_of[0] for each in rules.node_filters if each.origin == "nodeSelector")
        taints = (each for each in kind.taints if each.effect != "PreferNoSchedule")
        return all(selects(each, kind.labels) for each in selectors) and all(
            any(each.tolerates(taint) for each in rules.tolerations) for taint in taints
        )

    found = {(t.namespace, t.owner): t for t in tasks if is_daemon(t) and not t.terminating}
    return tuple(filter(suits, found.values()))


def _kinds_among(cluster: Cluster, policy: Policy, members: Sequence[Node]) -> list[NodeKind]:
    usable = {node.name: node for node in list(filter(is_schedulable, members)) or members}
    state = State(cluster, policy, cluster.observed)
    bound = ((work, work.node) for work in state.staying)
    return node_kinds(state, bound, usable)


def _labelled(nodes: Sequence[Node], labels: Labels, what: str) -> list[Node]:
    if found := [node for node in nodes if labels.items() <= node.labels.items()]:
        return found
    raise InputError("", f"no node {what}", fix="describe a new one with `--new-node FILE`")


def _check_alike(nodes: Sequence[Node], policy: Policy, fix: str) -> None:
    if not nodes:
        raise InputError("", "there is no node to copy", fix="give one with `--new-node FILE`")
    examples: list[Node] = []
    for node in nodes:
        if not any(_is_alike(node, example, policy) for example in examples):
            examples.append(node)
    if len(examples) > 1:
        kinds = show_names([f"{n.name} ({show_amounts(_compared(n))})" for n in examples])
        cause = (
            f"the nodes are of {show_count(len(examples), 'kind')}, by size, model, taints and "
            f"pools: {kinds}"
        )
        raise InputError("", cause, fix=fix)


def _compared(node: Node) -> Mapping[str, int]:
    room = node.allocatable
    return {r: n for r, n in room.items() if n and (is_device(r) or r in (CPU, "memory"))}


def _is_alike(one: Node, other: Node, policy: Policy) -> bool:
    def traits(node: Node) -> Hashable:
        return (
            frozenset((r, n) for r, n in _compared(node).items() if r != "memory"),
            frozenset(lasting(node.taints)),
            tuple(map(node.labels.get, _MODEL_LABELS)),
            tuple(labels.items() <= node.labels.items() for labels in policy.pools.values()),
        )

    less, more = sorted(node.allocatable.get("memory", 0) for node in (one, other))
    return (more - less) * _MEMORY_TOLERANCE <= more and traits(one) == traits(other)


def _zone(node: Node) -> str:
    return node.labels.get(ZONE, "")
