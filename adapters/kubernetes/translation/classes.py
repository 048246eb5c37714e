"""PriorityClasses, with the two that every cluster has, and Kueue's WorkloadPriorityClasses."""

from apportion.adapters.kubernetes.decoding import objects
from apportion.adapters.kubernetes.decoding.inventory import Inventory
from apportion.spec.model.cluster import SYSTEM_CRITICAL, PriorityClass

_BUILT_IN = {
    "system-cluster-critical": PriorityClass(SYSTEM_CRITICAL),
    "system-node-critical": PriorityClass(SYSTEM_CRITICAL + 1000),
}


def read_classes(inventory: Inventory) -> dict[str, PriorityClass]:
    of_workloads = workload_classes(inventory).values()
    return {name: PriorityClass(value) for name, value in of_workloads} | _pod_classes(inventory)


def workload_classes(inventory: Inventory) -> dict[str, tuple[str, int]]:
    of_pods = {name: each.priority for name, each in _pod_classes(inventory).items()}
    return {
        name: workload_class(name, entry.body.value, of_pods.get(name))
        for name, entry in inventory.of(objects.WorkloadPriorityClass).items()
    }


def workload_class(name: str, value: int, namesakes_value: int | None) -> tuple[str, int]:
    """The class and the priority that a WorkloadPriorityClass gives.

    Nothing in Kubernetes guards the label that names one. So it never makes a pod part of the
    system, nor gives it the policy's terms for a different PriorityClass of the same name.
    """
    value = min(value, SYSTEM_CRITICAL - 1)
    return name if namesakes_value in (None, value) else f"workload/{name}", value


def _pod_classes(inventory: Inventory) -> dict[str, PriorityClass]:
    return _BUILT_IN | {
        name: PriorityClass(entry.body.value, entry.body.preemption_policy != "Never")
        for name, entry in inventory.of(objects.PriorityClass).items()
    }


def default_class(inventory: Inventory) -> str:
    """Of several global defaults, Kubernetes takes the lowest."""
    entries = inventory.of(objects.PriorityClass).values()
    defaults = [(each.body.value, each.name) for each in entries if each.body.global_default]
    return min(defaults)[1] if defaults else ""
