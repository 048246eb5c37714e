"""Puts the Cluster together from the inventory."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from msgspec import ValidationError, convert

from apportion.adapters.fields import FieldError, printable
from apportion.adapters.kubernetes.decoding.inventory import Inventory
from apportion.adapters.kubernetes.decoding.objects import (
    CHECKPOINTED_AT,
    KUEUE_TOPOLOGY,
    VOLCANO_PREEMPTABLE,
    DeviceClass,
    Metadata,
    Namespace,
    Time,
    VolcanoGroup,
)
from apportion.adapters.kubernetes.decoding.typos import is_our_name_misspelt
from apportion.adapters.kubernetes.translation.budgets import read_budgets
from apportion.adapters.kubernetes.translation.classes import default_class, read_classes
from apportion.adapters.kubernetes.translation.gangs import read_gangs
from apportion.adapters.kubernetes.translation.namespaces import Namespaces
from apportion.adapters.kubernetes.translation.nodes import read_nodes
from apportion.adapters.kubernetes.translation.placement import Placements
from apportion.adapters.kubernetes.translation.pods import LivePod, live_pods
from apportion.adapters.kubernetes.translation.queues import Queues
from apportion.adapters.kubernetes.translation.quotas import Quotas
from apportion.adapters.kubernetes.translation.resources import Demands
from apportion.adapters.kubernetes.translation.volumes import Volumes
from apportion.adapters.quantity import LEAST_BARE_BYTES
from apportion.spec.model.amounts import Amounts
from apportion.spec.model.cluster import SCHEDULER_NAME, Cluster, Deletion, Node, Task
from apportion.spec.output.units import show_names

_RECREATING = ("ReplicaSet", "Deployment", "StatefulSet", "DaemonSet", "Job")
_TRUE_IN_GO = ("1", "t", "T", "true", "True", "TRUE")


def build_cluster(inventory: Inventory) -> Cluster:
    nodes, pods = read_nodes(inventory), live_pods(inventory)
    maker = TaskMaker(inventory, nodes, pods)
    volumes, tasks = Volumes(inventory, nodes, pods), {}
    for pod in pods:
        try:
            tasks[pod.name] = volumes.apply(pod, maker.task(pod))
        except FieldError as error:
            raise pod.fault(error) from None
    named = {pod.name: pod.spec.scheduler_name for pod in pods if not pod.spec.node_name}
    others = {task: name for task, name in named.items() if name not in ("", SCHEDULER_NAME)}
    for name in filter(is_our_name_misspelt, set(others.values())):
        inventory.warn(f"the schedulerName {name!r} looks like a misspelling of {SCHEDULER_NAME}")
    if tiny := [
        task for task in named if 0 < tasks[task].request.get("memory", 0) < LEAST_BARE_BYTES
    ]:
        slip = "as with 512m or 512 written for 512Mi"
        inventory.warn(f"asking for next to no memory, {slip}: {show_names(tiny)}")
    return Cluster(
        nodes=volumes.nodes,
        tasks=tasks,
        classes=read_classes(inventory),
        default_class=default_class(inventory),
        gangs=maker.gangs.sizes,
        quotas=maker.quotas.ceilings,
        quota_scopes=maker.quotas.scopes,
        budgets=maker.budgets.allowed,
        observed=inventory.observed,
        skipped=inventory.skipped,
        other_schedulers=others,
        warnings=inventory.warnings,
    )


class TaskMaker:
    def __init__(
        self, inventory: Inventory, nodes: Mapping[str, Node], pods: list[LivePod]
    ) -> None:
        self._inventory = inventory
        self.turn_to(pods)
        self.quotas = Quotas(inventory, default_class(inventory))
        self._demands = Demands()
        self._queues = Queues(inventory)
        labels = {name: each.body.metadata.labels for name, each in inventory.of(Namespace).items()}
        self._placements = Placements(
            inventory, Namespaces(labels, {pod.namespace for pod in pods})
        )
        self.only_by_claim = only_by_claim(inventory, nodes)

    def turn_to(self, pods: list[LivePod]) -> None:
        """Whole gangs."""
        self.gangs = read_gangs(self._inventory, pods)
        self.budgets = read_budgets(self._inventory, pods)

    def task(self, pod: LivePod) -> Task:
        metadata, spec, namespace = pod.metadata, pod.spec, pod.namespace
        demand = self._demands.of(spec, pod.status)
        constraints, unsupported = self._placements.of(namespace, metadata.labels, spec)
        gang = self.gangs.gang_of.get(pod.name)
        # Where a bound pod could go matters only if an owner could recreate it there.
        if spec.node_name and not metadata.owner_references:
            unsupported = ()
        else:
            unsupported += (
                *self._unsupported(pod, demand.request),
                *self.gangs.unsupported.get(gang or "", ()),
            )
        policy, deadline = spec.preemption_policy, spec.active_deadline_seconds
        if pod.job_deadline is not None:
            deadline = min(pod.job_deadline, deadline or pod.job_deadline)
        queue, class_name, priority = self._queues.of(pod, gang)
        return Task(
            name=pod.name,
            namespace=namespace,
            queue=queue,
            request=demand.request,
            labels=metadata.labels,
            constraints=constraints,
            gang=gang,
            owner=_owner(metadata) if metadata.owner_references else None,
            source=pod.origin.file,
            class_name=class_name,
            priority=priority,
            preempts=None if policy is None else policy != "Never",
            opts_out=self._opts_out(metadata) or self._opts_out_of_volcano(metadata, gang),
            immovable=_is_immovable(metadata),
            service=spec.restart_policy in ("", "Always"),
            max_runtime=deadline,
            grace=spec.termination_grace_period_seconds,
            quotas=self.quotas.charges(namespace, spec, demand),
            budgets=self.budgets.spent_by.get(pod.name, ()),
            gates=tuple([gate.name for gate in spec.scheduling_gates]),
            unsupported=unsupported and tuple(map(printable, unsupported)),
            created=_seconds(metadata.creation_timestamp),
            started=_seconds(pod.status.start_time),
            checkpointed=self._checkpointed(metadata),
            node=spec.node_name or None,
            nominated=None if spec.node_name else pod.status.nominated_node_name or None,
            terminating=metadata.deletion_timestamp is not None,
            deletion=_deletion(pod),
        )

    def _unsupported(self, pod: LivePod, request: Amounts) -> Iterator[str]:
        for index, claim in enumerate(pod.spec.resource_claims):
            yield (
                f"spec.resourceClaims[{index}]: {claim.name} needs dynamic resource allocation,"
                " which is not evaluated; ask for the device under resources.limits"
            )
        for resource in sorted(self.only_by_claim & request.keys()):
            yield (
                f"resources.requests.{resource}: only a DeviceClass offers it, and dynamic"
                " resource allocation is not evaluated"
            )
        if pod.spec.workload_ref is not None:
            yield "spec.workloadRef: it is not evaluated; use spec.schedulingGroup and a PodGroup"
        # A pod that Kueue has seen is gated until Kueue turns this into a nodeSelector.
        if pod.is_manifest and pod.metadata.annotations.kueue_topology:
            yield f"metadata.annotations.{KUEUE_TOPOLOGY}: it is not evaluated"

    def _checkpointed(self, metadata: Metadata) -> int | None:
        """Anybody can write an annotation, so a bad one must not spoil the whole input."""
        if (text := metadata.annotations.checkpointed_at) is None:
            return None
        try:
            return _seconds(convert(text, Time))
        except ValidationError:
            self._inventory.warn(f"a {CHECKPOINTED_AT} that is not an RFC 3339 time is ignored")
            return None

    def _opts_out(self, metadata: Metadata) -> bool:
        for mark in (metadata.labels.get("preemptible"), metadata.annotations.preemptible):
            if mark is None or mark.lower() == "true":
                continue
            if mark.lower() == "false":
                return True
            self._inventory.warn(f'preemptible: "{mark}" protects no pod; only "false" does')
        return metadata.labels.get("kai.scheduler/preemptibility") == "non-preemptible"

    def _opts_out_of_volcano(self, metadata: Metadata, gang: str | None) -> bool:
        """As in Volcano, an annotation outranks a label, and whatever is not true is false."""
        group = self._inventory.of(VolcanoGroup).get(gang) if gang else None
        for each in (metadata, group.body.metadata) if group else (metadata,):
            for mark in (
                each.annotations.volcano_preemptable,
                each.labels.get(VOLCANO_PREEMPTABLE),
            ):
                if mark is not None:
                    return mark not in _TRUE_IN_GO
        return False


def only_by_claim(inventory: Inventory, nodes: Mapping[str, Node]) -> set[str]:
    """The resources that a DeviceClass offers, and no node does."""
    return {
        resource
        for entry in inventory.of(DeviceClass).values()
        if (resource := entry.body.spec.extended_resource_name)
        and not any(resource in node.allocatable for node in nodes.values())
    }


def _owner(metadata: Metadata) -> str | None:
    for owner in metadata.owner_references:
        if owner.controller or owner.kind in _RECREATING:
            return f"{owner.kind}/{owner.name}"
    return None


def _deletion(pod: LivePod) -> Deletion | None:
    if (due := _seconds(pod.metadata.deletion_timestamp)) is None:
        return None
    grace = pod.metadata.deletion_grace_period_seconds
    return Deletion(
        due - (pod.spec.termination_grace_period_seconds if grace is None else grace), due
    )


def _is_immovable(metadata: Metadata) -> bool:
    for owner in metadata.owner_references:
        if owner.kind in ("DaemonSet", "Node"):
            return True
    return metadata.annotations.mirror is not None


def _seconds(moment: datetime | None) -> int | None:
    return None if moment is None else int(moment.timestamp())
