"""The owners of pods that can be suspended, as the API server has them at this moment."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from apportion.adapters.kubeapi import ApiError, Client, KubeError
from apportion.adapters.kubeapi.client import Query
from apportion.service.kube.writes import Ref
from apportion.spec.model.cluster import SCHEDULER_NAME

_KUBEFLOW_LABEL = "training.kubeflow.org/job-name"
_KUEUE = "kueue"  # Its name as a field manager.
_ADMITTED_BY_KUEUE = ("kueue.x-k8s.io/podset", "kueue.x-k8s.io/managed")
_VERSION, _NAME = re.compile(r"v[a-z0-9]+"), re.compile(r"[a-z0-9][a-z0-9.-]*")


class Kind(NamedTuple):
    group: str
    plural: str
    field: tuple[str, ...] = ("spec", "suspend")
    label: str = ""  # Its pods have this label, with its name.
    through: str = ""  # Or else it runs them through an object of this kind.
    needs: str = ""  # A field of its spec without which its controller takes suspension as invalid.


_RUN_POLICY = ("spec", "runPolicy", "suspend")
KINDS = {
    "Job": Kind("batch", "jobs", label="batch.kubernetes.io/job-name"),
    "JobSet": Kind("jobset.x-k8s.io", "jobsets", label="jobset.sigs.k8s.io/jobset-name"),
    "TrainJob": Kind("trainer.kubeflow.org", "trainjobs", through="JobSet"),
    "PyTorchJob": Kind("kubeflow.org", "pytorchjobs", _RUN_POLICY, _KUBEFLOW_LABEL),
    "MPIJob": Kind("kubeflow.org", "mpijobs", _RUN_POLICY, _KUBEFLOW_LABEL),
    "RayCluster": Kind("ray.io", "rayclusters", label="ray.io/cluster"),
    "RayJob": Kind("ray.io", "rayjobs", through="RayCluster", needs="shutdownAfterJobFinishes"),
}


class _Reference(Struct, rename="camel"):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False


class _Manager(Struct, rename="camel"):
    manager: str = ""
    fields_v1: dict[str, Any] = {}


class Metadata(Struct, rename="camel"):
    name: str
    namespace: str
    uid: str
    resource_version: str
    labels: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[_Reference, ...] = ()
    managed_fields: tuple[_Manager, ...] = ()
    deletion_timestamp: datetime | None = None

    @property
    def ref(self) -> Ref:
        return Ref(f"{self.namespace}/{self.name}", self.uid)

    @property
    def controller(self) -> _Reference | None:
        return next((each for each in self.owner_references if each.controller), None)


class Body(Struct, rename="camel"):
    """A pod, or an owner."""

    metadata: Metadata
    spec: dict[str, Any] = {}
    status: dict[str, Any] = {}

    @property
    def has_finished(self) -> bool:
        return self.status.get("phase") in ("Succeeded", "Failed")


class Owner(NamedTuple):
    api_version: str
    kind: str
    body: Body

    @property
    def path(self) -> str:
        metadata = self.body.metadata
        return _path(self.api_version, self.kind, metadata.namespace, metadata.name)

    @property
    def is_suspended(self) -> bool:
        return _at({"spec": self.body.spec}, KINDS[self.kind].field) is True

    @property
    def is_claimed(self) -> bool:
        """Whether somebody else has set the field too, or has since."""
        keys = tuple(f"f:{key}" for key in KINDS[self.kind].field)
        return any(
            each.manager != SCHEDULER_NAME and _at(each.fields_v1, keys) is not None
            for each in self.body.metadata.managed_fields
        )

    @property
    def has_stopped(self) -> bool:
        """Whether its controller says that it is suspended."""
        status = self.body.status
        return status.get("jobDeploymentStatus") == "Suspended" or any(
            str(_at(each, ("type",))).endswith("Suspended") and _at(each, ("status",)) == "True"
            for each in status.get("conditions") or ()
        )


def read(client: Client, path: str) -> Body | None:
    """None if there is none."""
    try:
        return _decoded(client.request("GET", path))
    except ApiError as error:
        if error.status != 404:
            raise
        return None


def read_all(client: Client, path: str, query: Query) -> list[Body]:
    return [_decoded(raw) for raw in client.list_all(path, query).items]


def suspendable_owner(client: Client, pod: Body) -> tuple[Owner, str] | None:
    """The pod's topmost owner of those kinds, with the selector of its pods.

    None for a job that Kueue has admitted, as Kueue would resume it at once.
    """
    chain: dict[str, Owner] = {}
    child = pod.metadata
    while (parent := child.controller) and parent.kind not in chain and _is_known(parent):
        body = read(client, _path(parent.api_version, parent.kind, child.namespace, parent.name))
        if not body or body.metadata.uid != parent.uid:
            return None
        chain[parent.kind], child = Owner(parent.api_version, parent.kind, body), body.metadata
    if not chain or any(label in pod.metadata.labels for label in _ADMITTED_BY_KUEUE):
        return None
    top = chain[next(reversed(chain))]
    kind, managers = KINDS[top.kind], top.body.metadata.managed_fields
    runner = chain.get(kind.through or top.kind)
    if not runner or any(each.manager == _KUEUE for each in managers):
        return None
    if kind.needs and not top.body.spec.get(kind.needs):
        return None
    label, name = KINDS[runner.kind].label, runner.body.metadata.name
    return (top, f"{label}={name}") if pod.metadata.labels.get(label) == name else None


def _is_known(parent: _Reference) -> bool:
    """A tenant writes the reference, so it must not lead to any other path."""
    group, _, version = parent.api_version.partition("/")
    is_plain = _VERSION.fullmatch(version) and _NAME.fullmatch(parent.name)
    return bool(is_plain) and parent.kind in KINDS and KINDS[parent.kind].group == group


def _path(api_version: str, kind: str, namespace: str, name: str) -> str:
    return f"/apis/{api_version}/namespaces/{namespace}/{KINDS[kind].plural}/{name}"


def _at(tree: object, keys: tuple[str, ...]) -> object:
    for key in keys:
        tree = tree.get(key) if isinstance(tree, Mapping) else None
    return tree


def _decoded(raw: bytes | msgspec.Raw) -> Body:
    try:
        return msgspec.json.decode(raw, type=Body)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise KubeError(f"cannot read the answer: {error}") from None
