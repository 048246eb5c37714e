"""A ledger's nodes as a cluster file, for `simulate` and `verify`."""

import json

from apportion.spec.model.amounts import CPU
from apportion.spec.model.cluster import Node
from apportion.spec.model.events import Event, NodeChanged, NodeLost


class Fleet:
    """The nodes that there were at `until`, or else at the last event."""

    def __init__(self, until: int | None) -> None:
        self._until = until
        self.nodes: dict[str, Node] = {}

    def see(self, event: Event) -> None:
        if self._until is not None and event.at > self._until:
            return
        if isinstance(event, NodeChanged):
            self.nodes[event.node.name] = event.node
        elif isinstance(event, NodeLost):
            self.nodes.pop(event.node, None)

    def text(self) -> str:
        """JSON, which is also YAML. A server's taints are passing states, so they are left out."""
        items = [_as_object(self.nodes[name]) for name in sorted(self.nodes)]
        return json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=2) + "\n"


def _as_object(node: Node) -> dict[str, object]:
    room = {key: f"{n}m" if key == CPU else str(n) for key, n in node.allocatable.items()}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": node.name, "labels": dict(node.labels)},
        "status": {"allocatable": room},
    }
