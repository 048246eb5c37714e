"""PriorityClasses, with the two that every cluster has."""

from apportion.adapters.kubernetes import objects
from apportion.adapters.kubernetes.inventory import Inventory
from apportion.spec.cluster import SYSTEM_CRITICAL, PriorityClass

_BUILT_IN = {
    "system-cluster-critical": PriorityClass(SYSTEM_CRITICAL),
    "system-node-critical": PriorityClass(SYSTEM_CRITICAL + 1000),
}


def read_classes(inventory: Inventory) -> dict[str, PriorityClass]:
    return _BUILT_IN | {
        name: PriorityClass(entry.body.value, entry.body.preemption_policy != "Never")
        for name, entry in inventory.of(objects.PriorityClass).items()
    }


def default_class(inventory: Inventory) -> str:
    """Of several global defaults, Kubernetes takes the lowest."""
    entries = inventory.of(objects.PriorityClass).values()
    defaults = [(each.body.value, each.name) for each in entries if each.body.global_default]
    return min(defaults)[1] if defaults else ""
