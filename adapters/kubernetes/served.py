"""Objects as an API server serves them. One that cannot be read must not stop the scheduler."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from apportion.adapters.fields import FieldError
from apportion.adapters.kubernetes.decoding import objects
from apportion.adapters.kubernetes.decoding.conform import conform
from apportion.adapters.kubernetes.decoding.inventory import Entry, Inventory
from apportion.adapters.kubernetes.decoding.kinds import CLUSTER_SCOPED, KIND_OF
from apportion.adapters.kubernetes.decoding.objects import Object, Pod
from apportion.adapters.kubernetes.decoding.reader import decoder_of
from apportion.adapters.kubernetes.translation.budgets import read_budgets
from apportion.adapters.kubernetes.translation.gangs import read_gangs
from apportion.adapters.kubernetes.translation.nodes import read_nodes
from apportion.adapters.kubernetes.translation.pods import LivePod
from apportion.adapters.kubernetes.translation.quotas import Quotas
from apportion.spec.errors import InputError

_ENOUGH_TO_COUNT = (
    *("containers", "initContainers", "resources", "overhead", "hostNetwork"),
    *("nodeName", "schedulerName", "priority", "priorityClassName", "restartPolicy"),
)


class Served(msgspec.Struct, frozen=True, gc=False):
    name: str  # With its namespace, if it has one.
    body: Object | None  # None if it is gone, or unreadable.
    fault: str = ""  # What could not be read. Of a pod, the body then holds the rest.


class _Name(msgspec.Struct):
    name: str = ""
    namespace: str = ""


class _Named(msgspec.Struct):
    metadata: _Name


_names = msgspec.json.Decoder(_Named)


def name_in(raw: msgspec.Raw) -> str:
    metadata = _names.decode(raw).metadata
    return f"{metadata.namespace}/{metadata.name}" if metadata.namespace else metadata.name


def read_served(kind: type[Object], raw: msgspec.Raw) -> Served:
    try:
        body: Object = decoder_of(kind).decode(raw)
    except msgspec.ValidationError:
        tree = msgspec.json.Decoder(float_hook=str).decode(raw)
        try:
            body = conform(tree, kind, lambda _: None)  # The server may be newer than this program.
        except FieldError as error:
            return Served(name_in(raw), _rest_of_pod(tree) if kind is Pod else None, str(error))
    name = body.metadata.name
    name = name if kind in CLUSTER_SCOPED else f"{body.namespace}/{name}"
    try:
        _check(name, body)
    except InputError as error:
        fault = f"{error.field}: {error.cause}"
        if not isinstance(body, Pod):
            return Served(name, None, fault)
        annotations = replace(body.metadata.annotations, kueue_count="")
        metadata = replace(body.metadata, annotations=annotations)
        return Served(name, replace(body, metadata=metadata), fault)
    return Served(name, body)


def entry_of(name: str, body: Object) -> Entry[Any]:
    return Entry(body, KIND_OF[type(body)], name, "", None)


def live_pod(name: str, pod: Pod) -> LivePod:
    return LivePod(
        name, pod.namespace, pod.metadata, pod.spec, pod.status, entry_of(name, pod), False
    )


def alone(name: str, body: Object) -> Inventory:
    inventory = Inventory()
    inventory.put(entry_of(name, body))
    return inventory


def _check(name: str, body: Object) -> None:
    """Raises now what would otherwise be raised when it is read among the others."""
    match body:
        case Pod() if body.metadata.annotations.kueue_count:
            read_gangs(Inventory(), [live_pod(name, body)])
        case objects.Node():
            read_nodes(alone(name, body))
        case objects.PodDisruptionBudget():
            read_budgets(alone(name, body), [])
        case objects.ResourceQuota():
            Quotas(alone(name, body), "")


def _rest_of_pod(tree: dict[str, Any]) -> Pod | None:
    spec = {key: value for key, value in tree["spec"].items() if key in _ENOUGH_TO_COUNT}
    status = {"phase": tree.get("status", {}).get("phase")}
    with suppress(FieldError):
        return conform(tree | {"spec": spec, "status": status}, Pod, lambda _: None)
    return None
