"""Puts the Cluster together from the inventory."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from msgspec import ValidationError, convert
from msgspec.structs import replace

from apportion.adapters.fields import FieldError, printable
from apportion.adapters.kubernetes.decoding.annotations import CHECKPOINTED_AT
from apportion.adapters.kubernetes.decoding.inventory import Inventory
from apportion.adapters.kubernetes.decoding.objects import (
    DeviceClass,
    Metadata,
    Namespace,
    Pod,
    Time,
)
from apportion.adapters.kubernetes.decoding.typos import is_our_name_misspelt
from apportion.adapters.kubernetes.translation.admission import Admission
from apportion.adapters.kubernetes.translation.budgets import read_budgets
from apportion.adapters.kubernetes.translation.classes import default_class, read_classes
from apportion.adapters.kubernetes.translation.faults import leave_out_unreadable, readable_task
from apportion.adapters.kubernetes.translation.gangs.capacity import Capacity, lasting
from apportion.adapters.kubernetes.translation.gangs.hypernodes import Tiers
from apportion.adapters.kubernetes.translation.gangs.later import TopologyGroups
from apportion.adapters.kubernetes.translation.gangs.membership import Membership
from apportion.adapters.kubernetes.translation.gangs.tracker import Gangs
from apportion.adapters.kubernetes.translation.gangs.volcano import opts_out_of_volcano
from apportion.adapters.kubernetes.translation.namespaces import Namespaces
from apportion.adapters.kubernetes.translation.nodes import read_nodes
from apportion.adapters.kubernetes.translation.owners.deadlines import max_runtime
from apportion.adapters.kubernetes.translation.owners.stand_ins import stand_ins
from apportion.adapters.kubernetes.translation.placement import Placements
from apportion.adapters.kubernetes.translation.pods import (
    LivePod,
    has_succeeded,
    is_live,
    listed_pods,
)
from apportion.adapters.kubernetes.translation.queues import Queues
from apportion.adapters.kubernetes.translation.quotas import Quotas
from apportion.adapters.kubernetes.translation.resources import Demands
from apportion.adapters.kubernetes.translation.volumes import Volumes
from apportion.adapters.quantity import LEAST_BARE_BYTES
from apportion.spec.model.amounts import Amounts
from apportion.spec.model.cluster import SCHEDULER_NAME, Cluster, Deletion, Node, Task
from apportion.spec.output.units import show_names

_RECREATING = ("ReplicaSet", "Deployment", "StatefulSet", "DaemonSet", "Job")


def build_cluster(inventory: Inventory) -> Cluster:
    leave_out_unreadable(inventory)
    tiers, admission = Tiers(inventory), Admission(inventory)
    nodes = {name: tiers.labelled(node) for name, node in read_nodes(inventory).items()}
    pods = list(listed_pods(inventory, admission))
    pods += stand_ins(inventory, admission, pods)
    gangs, volumes, tasks = Gangs(inventory), Volumes(inventory, nodes, pods), {}
    maker = TaskMaker(inventory, nodes, pods, gangs)
    for entry in inventory.of(Pod).values():
        if not is_live(entry.body):
            maker.capacity.put(entry.name, lasting(ended := LivePod.of(entry)))
            gangs.put(entry.name, ended if has_succeeded(entry.body) else None)
    for pod in pods:
        gangs.put(pod.name, pod)
        if maker.quotas.covers(pod.namespace):
            maker.capacity.put(pod.name, lasting(pod))
    gangs.refresh(maker.capacity.could_run_whole)

    def make(pod: LivePod) -> Task:
        return volumes.apply(pod, maker.task(pod))

    for pod in pods:
        try:
            tasks[pod.name] = readable_task(pod, make) if pod.origin.body.is_stored else make(pod)
        except FieldError as error:
            raise pod.fault(error) from None
    named = {pod.name: pod.spec.scheduler_name for pod in pods if not pod.spec.node_name}
    others = {
        p.name: p.spec.scheduler_name for p in pods if p.spec.scheduler_name != SCHEDULER_NAME
    }
    for name in filter(is_our_name_misspelt, set(named.values()) - {"", SCHEDULER_NAME}):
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
        gangs=gangs.sizes,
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
        self, inventory: Inventory, nodes: Mapping[str, Node], pods: list[LivePod], gangs: Gangs
    ) -> None:
        self._inventory, self._gangs = inventory, gangs
        self.turn_to(pods)
        self.quotas, self._demands = Quotas(inventory, default_class(inventory)), Demands()
        self.capacity = Capacity(self.quotas, self._demands)
        self._queues = Queues(inventory)
        self._groups = TopologyGroups(inventory)
        labels = {name: each.body.metadata.labels for name, each in inventory.of(Namespace).items()}
        self._placements = Placements(
            inventory, Namespaces(labels, {pod.namespace for pod in pods})
        )
        self.only_by_claim = only_by_claim(inventory, nodes)

    def turn_to(self, pods: list[LivePod]) -> None:
        self.budgets = read_budgets(self._inventory, pods)

    def task(self, pod: LivePod) -> Task:
        metadata, spec, namespace = pod.metadata, pod.spec, pod.namespace
        demand = self._demands.of(spec, pod.status)
        constraints, unsupported = self._placements.of(namespace, metadata.labels, spec)
        reading, seat = self._gangs.reading(pod.name), self._gangs.seat(pod.name)
        if (member := reading.membership).together:
            groups = self._groups.of(pod, reading, seat)
            constraints = self._placements.with_groups(constraints, groups)
        # Where a bound pod could go matters only if an owner could recreate it there.
        if spec.node_name and not metadata.owner_references:
            unsupported = ()
        else:
            unsupported += (*self._unsupported(pod, demand.request), *member.unsupported)
        queue, class_name, priority = self._queues.of(pod, reading)
        preempts = None if spec.preemption_policy is None else spec.preemption_policy != "Never"
        quotas = self.quotas.charges(namespace, spec, demand)
        if member.class_name == class_name != spec.priority_class_name:
            # As if the pod had named its group's class itself: a quota may be what limits that.
            named = replace(spec, priority_class_name=class_name)
            quotas = {**quotas, **self.quotas.charges(namespace, named, demand)}
            preempts = None if preempts else preempts
        return Task(
            name=pod.name,
            namespace=namespace,
            queue=queue,
            request=demand.request,
            labels=metadata.labels,
            constraints=constraints,
            gang=seat.gang,
            role=seat.role,
            gang_terms=seat.terms,
            owner=_owner(metadata) if metadata.owner_references else None,
            source=pod.origin.file,
            class_name=class_name,
            priority=priority,
            preempts=preempts,
            opts_out=self._opts_out(metadata) or _opts_out_with_its_group(metadata, member),
            immovable=pod.is_immovable,
            service=spec.restart_policy in ("", "Always"),
            max_runtime=max_runtime(pod, reading.lineage.bodies),
            grace=spec.termination_grace_period_seconds,
            quotas=quotas,
            budgets=self.budgets.spent_by.get(pod.name, ()),
            gates=tuple([gate.name for gate in spec.scheduling_gates]) + seat.gates,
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


def _opts_out_with_its_group(metadata: Metadata, member: Membership) -> bool:
    own = opts_out_of_volcano(metadata)
    return bool(member.opts_out if own is None else own)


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


def _seconds(moment: datetime | None) -> int | None:
    return None if moment is None else int(moment.timestamp())
