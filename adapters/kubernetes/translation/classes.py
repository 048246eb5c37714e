"""PriorityClasses, with the two that every cluster has, and Kueue's WorkloadPriorityClasses."""

from apportion.adapters.kubernetes.decoding import objects
from apportion.adapters.kubernetes.decoding.inventory import Inventory
from apportion.spec.model.cluster import SYSTEM_CRITICAL, PriorityClass

_BUILT_IN = {
    "system-cluster-critical": PriorityClass(SYSTEM_CRITICAL),
    "system-node-critical": PriorityClass(SYSTEM_CRITICAL + 1000),
}


def read_classes(inventory: Inventory) -> dict[str, PriorityClass]:
    """A pod of a WorkloadPriorityClass carries its value, so a shared name does no harm."""
    of_workloads = {
        name: PriorityClass(entry.body.value)
        for name, entry in inventory.of(objects.WorkloadPriorityClass).items()
    }
    of_pods = {
        name: PriorityClass(entry.body.value, entry.body.preemption_policy != "Never")
        for name, entry in inventory.of(objects.PriorityClass).items()
    }
    return of_workloads | _BUILT_IN | of_pods


def default_class(inventory: Inventory) -> str:
    """Of several global defaults, Kubernetes takes the lowest."""
    entries = inventory.of(objects.PriorityClass).values()
    defaults = [(each.body.value, each.name) for each in entries if each.body.global_default]
    return min(defaults)[1] if defaults else ""
