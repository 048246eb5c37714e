"""The pods that count: those of the input, and those that its Deployments and Jobs stand for."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from apportion.adapters.fields import FieldError
from apportion.adapters.kubernetes.decoding.inventory import Entry, Inventory
from apportion.adapters.kubernetes.decoding.objects import (
    BatchJob,
    Deployment,
    Metadata,
    Object,
    OwnerReference,
    Pod,
    PodSpec,
    PodStatus,
)
from apportion.adapters.kubernetes.translation.admission import Admission
from apportion.adapters.kubernetes.translation.selectors import LabelIndex, label_selector
from apportion.spec.errors import InputError
from apportion.spec.model.constraints import Labels

MOST_REPLICAS = 200_000

_Workload = Entry[Deployment] | Entry[BatchJob]
_NO_STATUS = PodStatus()


class LivePod(msgspec.Struct, frozen=True, gc=False):
    name: str  # namespace/name
    namespace: str
    metadata: Metadata
    spec: PodSpec
    status: PodStatus
    origin: Entry[Object]  # The Pod itself, or the workload that stands for it.
    is_manifest: bool  # No API server has seen it.
    job_deadline: int | None = None

    def fault(self, error: FieldError) -> InputError:
        is_template = self.origin.kind != "Pod"
        return self.origin.fault(error.under("spec.template") if is_template else error)


def live_pods(inventory: Inventory) -> list[LivePod]:
    admission = Admission(inventory)
    pods = list(_listed(inventory, admission))
    workloads: list[_Workload] = [
        *inventory.of(Deployment).values(),
        *inventory.of(BatchJob).values(),
    ]
    if workloads:
        owners = _Owners(inventory)
        counts = [(each, _replicas(each)) for each in workloads if not owners.has_pods(each)]
        _check_replicas(counts)
        origins = {pod.name: pod.origin for pod in pods}
        for workload, count in counts:
            for pod in _stand_ins(workload, count, admission):
                if (other := origins.setdefault(pod.name, workload)) is not workload:
                    cause = f"its pod {pod.name} would share its name with that of {other.subject}"
                    raise workload.fault(FieldError("metadata.name", cause, "rename one"))
                pods.append(pod)
    return pods


def workload_of(namespace: str, owner: OwnerReference) -> tuple[str, str]:
    """The kind and the name of the workload behind a pod's owner."""
    if owner.kind == "ReplicaSet":  # Named after its Deployment, plus a hash.
        return "Deployment", f"{namespace}/{owner.name.rpartition('-')[0]}"
    return owner.kind, f"{namespace}/{owner.name}"


def is_live(pod: Pod) -> bool:
    """Whether it holds room, or waits for some."""
    if pod.status.phase in ("Succeeded", "Failed"):
        return False
    return pod.metadata.deletion_timestamp is None or bool(pod.spec.node_name)


def _listed(inventory: Inventory, admission: Admission) -> Iterator[LivePod]:
    for name, entry in inventory.of(Pod).items():
        pod = entry.body
        metadata, spec, status = pod.metadata, pod.spec, pod.status
        if not is_live(pod):
            continue
        if is_manifest := not (spec.node_name or metadata.uid or metadata.creation_timestamp):
            try:
                spec = admission.admit(pod.namespace, spec)
            except FieldError as error:
                raise entry.fault(error) from None
        yield LivePod(name, pod.namespace, metadata, spec, status, entry, is_manifest)


class _Owners:
    """Tells whether the input holds any pod of a workload, finished or not."""

    def __init__(self, inventory: Inventory) -> None:
        self._named: set[tuple[str, str]] = set()
        orphans: defaultdict[str, list[tuple[Labels, str]]] = defaultdict(list)
        for name, entry in inventory.of(Pod).items():
            namespace, metadata = entry.body.namespace, entry.body.metadata
            if not metadata.owner_references:
                orphans[namespace].append((metadata.labels, name))
            for owner in metadata.owner_references:
                self._named.add(workload_of(namespace, owner))
        self._orphans = {namespace: LabelIndex(pods) for namespace, pods in orphans.items()}

    def has_pods(self, workload: _Workload) -> bool:
        if (workload.kind, workload.name) in self._named:
            return True
        orphans, selector = self._orphans.get(workload.body.namespace), workload.body.spec.selector
        if orphans is None or selector is None:
            return False
        try:
            wanted = label_selector(selector, "spec.selector")
        except FieldError as error:
            raise workload.fault(error) from None
        return bool(wanted and orphans.select(wanted))


def _replicas(workload: _Workload) -> int:
    body = workload.body
    if body.metadata.deletion_timestamp is not None:
        return 0
    if isinstance(body, Deployment):
        return body.spec.replicas
    has_ended = any(c.type in ("Complete", "Failed") and c.holds for c in body.status.conditions)
    if has_ended or body.spec.suspend:
        return 0
    parallelism, completions = body.spec.parallelism, body.spec.completions
    return parallelism if completions is None else min(parallelism, completions)


def _check_replicas(counts: list[tuple[_Workload, int]]) -> None:
    if sum(count for _, count in counts) > MOST_REPLICAS:
        workload, count = max(counts, key=lambda pair: pair[1])
        field = "spec.replicas" if workload.kind == "Deployment" else "spec.parallelism"
        cause = f"with its {count}, workloads stand for more than {MOST_REPLICAS:,} pods"
        raise workload.fault(FieldError(field, cause))


def _stand_ins(workload: _Workload, count: int, admission: Admission) -> Iterator[LivePod]:
    body = workload.body
    name, namespace, template = body.metadata.name, body.namespace, body.spec.template
    try:
        spec = admission.admit(namespace, template.spec)
    except FieldError as error:
        raise workload.fault(error.under("spec.template")) from None
    labels, deadline = template.metadata.labels, None
    if isinstance(body, BatchJob):
        # The API server adds these labels, and a Job's affinity often selects by them.
        labels = {"job-name": name, "batch.kubernetes.io/job-name": name} | labels
        deadline = body.spec.active_deadline_seconds
        # Kubernetes admits no Job whose pods restart always, so the default cannot be meant.
        spec = replace(spec, restart_policy=spec.restart_policy or "Never")
    metadata = Metadata(
        labels=labels,
        annotations=template.metadata.annotations,
        owner_references=(OwnerReference(workload.kind, name, controller=True),),
        creation_timestamp=body.metadata.creation_timestamp,
    )
    first = LivePod("", namespace, metadata, spec, _NO_STATUS, workload, True, deadline)
    return (replace(first, name=f"{workload.name}-{index}") for index in range(count))
