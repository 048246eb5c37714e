"""What an API server has stored for one tenant must not stop the others, even if unreadable."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from apportion.adapters.fields import FieldError, printable
from apportion.adapters.kubernetes.decoding.inventory import Entry, Inventory
from apportion.adapters.kubernetes.decoding.limits import (
    LimitRange,
    PodDisruptionBudget,
    ResourceQuota,
)
from apportion.adapters.kubernetes.decoding.objects import (
    Container,
    Node,
    Object,
    PodSpec,
    PodStatus,
)
from apportion.adapters.kubernetes.translation.admission import Admission
from apportion.adapters.kubernetes.translation.budgets import read_budgets
from apportion.adapters.kubernetes.translation.nodes import read_nodes
from apportion.adapters.kubernetes.translation.pods import LivePod
from apportion.adapters.kubernetes.translation.quotas import Quotas
from apportion.spec.errors import InputError
from apportion.spec.model.cluster import Task

_READERS: dict[type[Object], Callable[[Inventory], object]] = {
    Node: read_nodes,
    PodDisruptionBudget: lambda inventory: read_budgets(inventory, []),
    ResourceQuota: lambda inventory: Quotas(inventory, ""),
    LimitRange: Admission,
}


def alone(entry: Entry[Object]) -> Inventory:
    inventory = Inventory()
    inventory.put(entry)
    return inventory


def fault_in(entry: Entry[Object]) -> str:
    """What would be raised when it is read among the others."""
    if read := _READERS.get(type(entry.body)):
        try:
            read(alone(entry))
        except InputError as error:
            return f"{error.field}: {error.cause}"
    return ""


def leave_out_unreadable(inventory: Inventory) -> None:
    for kind in (PodDisruptionBudget, ResourceQuota, LimitRange):
        for entry in list(inventory.of(kind).values()):
            if entry.body.is_stored and (fault := fault_in(entry)):
                inventory.warn(f"{entry.subject} is left out: {fault}")
                inventory.remove(kind, entry.name)


def readable_task(pod: LivePod, make: Callable[[LivePod], Task]) -> Task:
    """What cannot be read keeps a pod waiting. A bound one counts for what can be."""
    fault = pod.origin.unread
    for simpler in _ever_simpler(pod):
        try:
            task = make(simpler)
        except FieldError as error:
            fault = fault or str(error)
        except InputError as error:
            fault = fault or f"{error.subject}: {error.field}: {error.cause}"
        else:
            break
    return replace(task, unsupported=(printable(fault),)) if fault else task


def _ever_simpler(pod: LivePod) -> Iterator[LivePod]:
    yield pod
    spec = replace(
        pod.spec, affinity=None, tolerations=(), topology_spread_constraints=(), volumes=()
    )
    yield replace(pod, spec=spec)
    bare = PodSpec((Container(),), node_name=spec.node_name, priority=spec.priority or 0)
    yield replace(pod, spec=bare, status=PodStatus())
