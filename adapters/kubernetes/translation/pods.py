"""The pods of the input that count."""

from collections.abc import Iterator

import msgspec

from apportion.adapters.fields import FieldError
from apportion.adapters.kubernetes.decoding.inventory import Entry, Inventory
from apportion.adapters.kubernetes.decoding.objects import Metadata, Object, Pod, PodSpec, PodStatus
from apportion.adapters.kubernetes.translation.admission import Admission
from apportion.spec.errors import InputError


class LivePod(msgspec.Struct, frozen=True, gc=False):
    name: str  # namespace/name
    namespace: str
    metadata: Metadata
    spec: PodSpec
    status: PodStatus
    origin: Entry[Object]  # The Pod itself, or the workload that stands for it.
    is_manifest: bool  # No API server has seen it.
    job_deadline: int | None = None
    path: str = ""  # Of its template, in that workload.

    @classmethod
    def of(cls, entry: Entry[Pod]) -> "LivePod":
        pod = entry.body
        return cls(entry.name, pod.namespace, pod.metadata, pod.spec, pod.status, entry, False)

    @property
    def is_immovable(self) -> bool:
        for owner in self.metadata.owner_references:
            if owner.kind in ("DaemonSet", "Node"):
                return True
        return self.metadata.annotations.mirror is not None

    def fault(self, error: FieldError) -> InputError:
        return self.origin.fault(error.under(self.path))


def is_live(pod: Pod) -> bool:
    """Whether it holds room, or waits for some."""
    if pod.status.phase in ("Succeeded", "Failed"):
        return False
    return pod.metadata.deletion_timestamp is None or bool(pod.spec.node_name)


def has_succeeded(pod: Pod) -> bool:
    """It still counts in its gang, unless it is being deleted, as for a restart."""
    return pod.status.phase == "Succeeded" and pod.metadata.deletion_timestamp is None


def listed_pods(inventory: Inventory, admission: Admission) -> Iterator[LivePod]:
    for entry in inventory.of(Pod).values():
        if not is_live(entry.body):
            continue
        pod = LivePod.of(entry)
        if not (pod.spec.node_name or pod.metadata.uid or pod.metadata.creation_timestamp):
            try:
                spec = admission.admit(pod.namespace, pod.spec)
            except FieldError as error:
                raise entry.fault(error) from None
            pod = msgspec.structs.replace(pod, spec=spec, is_manifest=True)
        yield pod
