"""Nodes: their room, labels and taints."""

from apportion.adapters.fields import FieldError
from apportion.adapters.kubernetes.decoding import objects
from apportion.adapters.kubernetes.decoding.inventory import Inventory
from apportion.adapters.quantity import check_resource_name, parse_amount
from apportion.spec.model.amounts import SLOTS, is_volume_count
from apportion.spec.model.cluster import Node
from apportion.spec.model.constraints import CORDON, Taint
from apportion.spec.model.schedulers import HOLD_TAINT
from apportion.spec.output.units import show_names


def read_nodes(inventory: Inventory) -> dict[str, Node]:
    nodes = {}
    for name, entry in inventory.of(objects.Node).items():
        node = entry.body
        try:
            nodes[name] = Node(name, _allocatable(node), node.metadata.labels, _taints(node.spec))
        except FieldError as error:
            raise entry.fault(error) from None
    if bare := sorted(name for name, node in nodes.items() if not node.allocatable):
        inventory.warn(f"no status.allocatable, and so no room, on node {show_names(bare)}")
    return nodes


def _allocatable(node: objects.Node) -> dict[str, int]:
    field, quantities = "allocatable", node.status.allocatable
    if quantities is None:  # The API server's default.
        field, quantities = "capacity", node.status.capacity or {}
    amounts = {}
    for resource, value in quantities.items():
        try:
            # A kubelet may report names of its own, but in a hand-written node they are slips.
            if not (node.metadata.uid or resource.startswith(("attachable-volumes-", "storage"))):
                check_resource_name(resource, also=(SLOTS,))
            amount = parse_amount(resource, value)
        except FieldError as error:
            raise error.under(f"status.{field}.{resource}") from None
        # Attach limits come from the CSINode. What an old kubelet reports here binds nothing.
        if (amount or resource == SLOTS) and not is_volume_count(resource):
            amounts[resource] = amount
    return amounts


def _taints(spec: objects.NodeSpec) -> tuple[Taint, ...]:
    # Ours keeps only other schedulers off the node.
    taints = tuple(
        Taint(each.key, each.value, each.effect) for each in spec.taints if each.key != HOLD_TAINT
    )
    return (*taints, CORDON) if spec.unschedulable and CORDON not in taints else taints
