"""The next cluster, from the last one and the events since."""

from collections.abc import Iterable

from msgspec.structs import replace

from apportion.spec import events as event_types
from apportion.spec import timing
from apportion.spec.amounts import SLOTS
from apportion.spec.cluster import Cluster, Node, Promise
from apportion.spec.constraints import Taint
from apportion.spec.events import Event

_LOST = Taint("apportion/lost")


def lost(node: Node) -> Node:
    """A lost node stays, with no room, while its tasks may run: they still count in its pools."""
    return Node(node.name, {SLOTS: 0}, node.labels, (_LOST,))


def has_node(cluster: Cluster, name: str) -> bool:
    return name in cluster.nodes and _LOST not in cluster.nodes[name].taints


def fold(cluster: Cluster, events: Iterable[Event]) -> Cluster:
    folding = Folding(cluster)
    for event in events:
        folding.apply(event)
    return folding.result()


class Folding:
    """A cluster that events change in place. A task that is gone leaves it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._observed = cluster, cluster.observed
        self.tasks, self.nodes = dict(cluster.tasks), dict(cluster.nodes)
        self.promises, self._lanes = dict(cluster.promises), dict(cluster.lanes)
        self._budgets, self._gangs = dict(cluster.budgets), dict(cluster.gangs)

    def result(self) -> Cluster:
        return replace(
            self._cluster,
            tasks=dict(self.tasks),
            nodes=dict(self.nodes),
            promises=dict(self.promises),
            lanes=dict(self._lanes),
            budgets=dict(self._budgets),
            gangs=dict(self._gangs),
            observed=self._observed,
        )

    def apply(self, event: Event) -> None:
        self._observed = max(self._observed, event.at)
        kinds = event_types
        match event:
            case kinds.Placed(after=()):
                self._bind(event)
            case kinds.Placed():
                self._change(event.task, nominated=event.node)
            case kinds.Evicted():
                self._change(event.task, terminating=True, until=event.until)
                for budget in self.tasks[event.task].budgets:
                    self._budgets[budget] -= 1
            case kinds.TimedOut() | kinds.Cancelled() if self.tasks[event.task].node:
                self._change(event.task, terminating=True, until=event.until)
            case kinds.Rebooked():
                self._change(event.task, until=event.until)
            case kinds.Promised():
                self.promises[event.job] = Promise(event.lane, event.due, event.nodes)
                taken_until = self._lanes.get(event.lane, event.due)
                self._lanes[event.lane] = timing.lane_taken_until(taken_until, event.due)
            case kinds.Withdrawn():
                del self.promises[event.job]
            case kinds.Submitted():
                self.tasks[event.task.name] = event.task
                if event.task.gang:
                    self._gangs[event.task.gang] = event.min_member
            case kinds.Cancelled() | kinds.Released() | kinds.LeaseExpired() | kinds.Finished():
                self._drop_if_lost_and_empty(self.tasks.pop(event.task).node)
            case kinds.NodeChanged():
                self.nodes[event.node.name] = event.node
            case kinds.NodeLost():
                self.nodes[event.node] = lost(self.nodes[event.node])
                self._drop_if_lost_and_empty(event.node)

    def _drop_if_lost_and_empty(self, name: str | None) -> None:
        node = self.nodes.get(name or "")
        if node and _LOST in node.taints and all(t.node != name for t in self.tasks.values()):
            del self.nodes[node.name]

    def _bind(self, event: event_types.Placed) -> None:
        held = next((job for job, p in self.promises.items() if event.task in p.nodes), None)
        self._change(
            event.task,
            node=event.node,
            started=event.at,
            until=event.until,
            nominated=None,
            on_promise=held is not None,
        )
        if held and all(t in self.tasks and self.tasks[t].node for t in self.promises[held].nodes):
            del self.promises[held]

    def _change(self, task: str, **fields: object) -> None:
        self.tasks[task] = replace(self.tasks[task], **fields)
