"""The pods that an owner stands for, where the input holds none of its own."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from apportion.adapters.fields import FieldError
from apportion.adapters.kubernetes.decoding.frameworks import JobSet, TrainJob, VolcanoJob
from apportion.adapters.kubernetes.decoding.inventory import Entry, Inventory
from apportion.adapters.kubernetes.decoding.kinds import KIND_OF, owner_type
from apportion.adapters.kubernetes.decoding.objects import (
    Metadata,
    Object,
    OwnerReference,
    Pod,
    PodSpec,
    PodStatus,
)
from apportion.adapters.kubernetes.decoding.workloads import (
    BatchJob,
    Deployment,
    PodOwner,
    StatefulSet,
    Template,
)
from apportion.adapters.kubernetes.translation.admission import Admission
from apportion.adapters.kubernetes.translation.classes import default_class, read_classes
from apportion.adapters.kubernetes.translation.owners.table import OWNERS, owners_named
from apportion.adapters.kubernetes.translation.owners.trainjob import job_set_of
from apportion.adapters.kubernetes.translation.owners.workload import NewPod, Owner, has_ended
from apportion.adapters.kubernetes.translation.pods import LivePod
from apportion.adapters.kubernetes.translation.selectors import LabelIndex, label_selector
from apportion.spec.model.constraints import Labels
from apportion.spec.output.units import show_names

MOST_REPLICAS = 200_000  # Pods, and the claims that are made for them.

_COUNTED_IN: dict[type, str] = {
    BatchJob: "spec.parallelism",
    Deployment: "spec.replicas",
    StatefulSet: "spec.replicas",
}
_NO_STATUS = PodStatus()


class _Wanted(NamedTuple):
    pods: int
    owner: Owner[Any]
    entry: Entry[PodOwner]


def stand_ins(inventory: Inventory, admission: Admission, listed: list[LivePod]) -> list[LivePod]:
    """Adds to the inventory whatever else the owners' controllers would create."""
    _add_job_sets(inventory)
    if not any(inventory.of(owner.kind) for owner in OWNERS):
        return []
    origins, room = {pod.name: pod.origin for pod in listed}, MOST_REPLICAS
    pods: list[LivePod] = []
    priorities = {name: each.priority for name, each in read_classes(inventory).items()}
    priorities[""] = priorities.get(default_class(inventory), 0)
    # What one tenant has stored must not crowd out a manifest, or a smaller workload of another.
    order = sorted(_wanted(inventory), key=lambda each: (each.entry.body.is_stored, each.pods))
    for count, owner, entry in order:
        try:
            made = list(islice(owner.make(entry.body), room + 1)) if count <= room else None
            room -= len(made or ())  # Even if it comes to nothing, or the work would have no bound.
            if made is None or room < 0:
                raise _too_many(entry, count)
            own = list(_pods(entry, made, admission, priorities))
            _check_names(own, origins)
        except FieldError as error:
            inventory.refuse_or_leave_out(entry, error)
            continue
        for each in made:
            if isinstance(each, Object):
                _add(inventory, each, entry)
        origins |= dict.fromkeys((pod.name for pod in own), entry)
        pods += own
    return pods


def _add(inventory: Inventory, body: Object, maker: Entry[Object]) -> None:
    if (name := f"{body.namespace}/{body.metadata.name}") not in inventory.of(type(body)):
        inventory.put(Entry(body, KIND_OF[type(body)], name, maker.file, maker.line))


def _add_job_sets(inventory: Inventory) -> None:
    for name, entry in inventory.of(TrainJob).items():
        if name not in inventory.of(JobSet) and (job_set := job_set_of(entry.body, inventory)):
            _add(inventory, job_set, entry)


def _wanted(inventory: Inventory) -> Iterator[_Wanted]:
    dependents, suspended = _Dependents(inventory), []
    for owner in OWNERS:
        for entry in inventory.of(owner.kind).values():
            try:
                if entry.body.metadata.deletion_timestamp or dependents.has_any(entry):
                    continue
            except FieldError as error:
                inventory.refuse_or_leave_out(entry, error)
                continue
            if not (workload := owner.describe(entry.body)).is_idle:
                yield _Wanted(workload.pods, owner, entry)
            elif not has_ended(entry.body):
                suspended.append(entry.subject)
    if suspended:
        names = show_names(sorted(suspended))
        inventory.warn(f"standing for no pod, as `suspend` is true: {names}")


def _too_many(entry: Entry[PodOwner], count: int) -> FieldError:
    field = _COUNTED_IN.get(type(entry.body), "spec")
    return FieldError(
        field, f"with its {count}, workloads stand for more than {MOST_REPLICAS:,} pods"
    )


def _pods(
    entry: Entry[PodOwner],
    made: list[NewPod | Object],
    admission: Admission,
    priorities: dict[str, int],
) -> Iterator[LivePod]:
    body, namespace = entry.body, entry.body.namespace
    version = "batch.volcano.sh/v1alpha1" if isinstance(body, VolcanoJob) else ""
    owners = (OwnerReference(entry.kind, body.metadata.name, True, version),)
    last: tuple[Template, PodSpec] | None = None
    for new in made:
        if isinstance(new, Object):
            continue
        if last is None or last[0] is not new.template:
            try:
                last = new.template, admission.admit(namespace, new.template.spec)
            except FieldError as error:
                raise error.under(new.path) from None
        own, spec = new.template.metadata, last[1]
        if new.volumes:
            volumes = {each.name: each for each in spec.volumes + new.volumes}
            spec = replace(spec, volumes=tuple(volumes.values()))
        labels = {**new.labels, **own.labels} if new.labels else own.labels
        if new.priority_label:
            named = priorities.get(spec.priority_class_name, 0)
            priority = named if spec.priority is None else spec.priority
            labels = {**labels, new.priority_label: str(priority)}
        metadata = Metadata(
            labels=labels,
            annotations=own.annotations,
            owner_references=owners,
            creation_timestamp=body.metadata.creation_timestamp,
        )
        name = f"{namespace}/{new.name}"
        yield LivePod(
            name, namespace, metadata, spec, _NO_STATUS, entry, True, new.deadline, new.path
        )


def _check_names(pods: list[LivePod], origins: dict[str, Entry[Object]]) -> None:
    own: dict[str, Entry[Object]] = {}
    for pod in pods:
        if other := origins.get(pod.name) or own.get(pod.name):
            cause = f"its pod {pod.name} would share its name with that of {other.subject}"
            raise FieldError("metadata.name", cause, "rename one")
        own[pod.name] = pod.origin


class _Dependents:
    """Tells whether the input holds a pod of an owner, finished or not, or a Job or the like."""

    def __init__(self, inventory: Inventory) -> None:
        self._named: set[tuple[type | None, str]] = set()
        orphans: defaultdict[str, list[tuple[Labels, str]]] = defaultdict(list)
        alike = set()
        for name, entry in inventory.of(Pod).items():
            namespace, metadata = entry.body.namespace, entry.body.metadata
            if not metadata.owner_references:
                orphans[namespace].append((metadata.labels, name))
            # Replicas share these, so the first stands for all.
            if (
                key := (namespace, id(metadata.labels), id(metadata.owner_references))
            ) not in alike:
                alike.add(key)
                self._named.update(
                    (o.kind, named) for o, named in owners_named(namespace, metadata)
                )
        for owner in OWNERS:
            for child in (entry.body for entry in inventory.of(owner.kind).values()):
                for each in child.metadata.owner_references:
                    self._named.add((owner_type(each), f"{child.namespace}/{each.name}"))
        self._orphans = {namespace: LabelIndex(pods) for namespace, pods in orphans.items()}

    def has_any(self, entry: Entry[PodOwner]) -> bool:
        if (type(entry.body), entry.name) in self._named:
            return True
        orphans, selector = self._orphans.get(entry.body.namespace), entry.body.selector
        if orphans is None or selector is None:
            return False
        wanted = label_selector(selector, "spec.selector")
        return bool(wanted and orphans.select(wanted))
