"""Nodes, as users see them."""

from typing import Literal

from msgspec import Struct

NodeState = Literal["ready", "cordoned", "draining", "drained", "pressure", "silent"]


class NodeView(Struct, frozen=True, kw_only=True):
    """Only a node that is `ready` gets new work. A drain goes on by itself until `drained`."""

    name: str
    state: NodeState
    cordoned: bool = False
    resources: dict[str, int]
    used: dict[str, int]
    labels: dict[str, str] = {}
    address: str = ""
    tasks: int = 0
    silent_for: int = 0  # Seconds since its agent was heard.
    message: str = ""  # The pressure, or what holds a drain up.


class NodeList(Struct, frozen=True, kw_only=True):
    nodes: tuple[NodeView, ...]
