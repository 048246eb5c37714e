"""The parts of Kubernetes objects that bear on scheduling. Decoding skips every other field."""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from apportion.adapters.kubernetes.decoding.annotations import SELECTED_NODE as SELECTED_NODE
from apportion.adapters.kubernetes.decoding.annotations import Annotations
from apportion.spec.model.constraints import Operator

Time = Annotated[datetime, Meta(tz=True)]
Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
PositiveCount = Annotated[int, Meta(ge=1, le=2**31 - 1)]
Priority = Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)]
Seconds = Annotated[int, Meta(ge=0, le=2**63 - 1)]
PortNumber = Annotated[int, Meta(ge=0, le=65535)]
Weight = Annotated[int, Meta(ge=1, le=100)]
Key = Annotated[str, Meta(min_length=1)]
Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
PreemptionPolicy = Literal["PreemptLowerPriority", "Never"]
RestartPolicy = Literal["", "Always", "OnFailure", "Never"]
InclusionPolicy = Literal["Honor", "Ignore"]
VolumeMode = Literal["Filesystem", "Block"]

Numeral = Any
"""Text or an integer, as written. It is checked where it is parsed."""

Quantities = dict[str, Numeral]

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Part(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """As a field's type, a part of which only the presence matters."""


class ClosedPart(Part, frozen=True, forbid_unknown_fields=True):
    """A part whose fields are all listed, so that a misspelt one is noticed."""


# Metadata


class OwnerReference(Part, frozen=True):
    kind: str
    name: str
    controller: bool = False
    api_version: str = ""
    uid: str = ""


class ManagedFields(Part, frozen=True):
    time: Time | None = None


class Metadata(Part, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    labels: dict[str, str] = {}
    annotations: Annotations = Annotations()
    owner_references: tuple[OwnerReference, ...] = ()
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None
    deletion_grace_period_seconds: int | None = None
    managed_fields: tuple[ManagedFields, ...] = ()


class Condition(Part, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: Time | None = None
    last_heartbeat_time: Time | None = None
    last_probe_time: Time | None = None
    last_update_time: Time | None = None

    @property
    def holds(self) -> bool:
        return self.status.lower() == "true"


class Status(Part, frozen=True):
    conditions: tuple[Condition, ...] = ()
    start_time: Time | None = None
    completion_time: Time | None = None


class Object(Part, frozen=True):
    api_version: str = ""
    kind: str = ""
    metadata: Metadata = Metadata()
    status: Status = Status()

    @property
    def namespace(self) -> str:
        return self.metadata.namespace or "default"

    @property
    def is_stored(self) -> bool:
        """Whether an API server has accepted it."""
        return bool(self.metadata.uid)

    def times(self) -> list[datetime | None]:
        """The moments that it records as past."""
        metadata, status = self.metadata, self.status
        times = [metadata.creation_timestamp, status.start_time, status.completion_time]
        for entry in metadata.managed_fields:
            times.append(entry.time)
        for each in status.conditions:
            times += (each.last_transition_time, each.last_heartbeat_time)
            times += (each.last_probe_time, each.last_update_time)
        return times


# Selectors and affinity


class Expression(ClosedPart, frozen=True):
    key: Key
    operator: Operator
    values: tuple[str, ...] = ()


class LabelSelector(ClosedPart, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()


class NodeTerm(ClosedPart, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(ClosedPart, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] = ()


class WeightedNodeTerm(ClosedPart, frozen=True):
    weight: Weight
    preference: NodeTerm = NodeTerm()


class NodeAffinity(ClosedPart, frozen=True):
    required: NodeSelector | None = field(default=None, name=REQUIRED)
    preferred: tuple[WeightedNodeTerm, ...] = field(default=(), name=PREFERRED)


class PodTerm(ClosedPart, frozen=True):
    topology_key: Key
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class WeightedPodTerm(ClosedPart, frozen=True):
    weight: Weight
    pod_affinity_term: PodTerm


class PodAffinity(ClosedPart, frozen=True):
    required: tuple[PodTerm, ...] = field(default=(), name=REQUIRED)
    preferred: tuple[WeightedPodTerm, ...] = field(default=(), name=PREFERRED)


class Affinity(ClosedPart, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()

    def pod_terms(self) -> Iterator[PodTerm]:
        for side in (self.pod_affinity, self.pod_anti_affinity):
            yield from side.required
            yield from (weighted.pod_affinity_term for weighted in side.preferred)


class SpreadConstraint(ClosedPart, frozen=True):
    topology_key: Key
    max_skew: PositiveCount
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"] = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: PositiveCount = 1
    node_affinity_policy: InclusionPolicy = "Honor"
    node_taints_policy: InclusionPolicy = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class Toleration(ClosedPart, frozen=True):
    key: str = ""
    operator: Literal["", "Equal", "Exists", "Gt", "Lt"] = ""
    value: str = ""
    effect: Literal["", Effect] = ""
    toleration_seconds: int | None = None


# Pods


class Named(Part, frozen=True):
    name: str


class Resources(ClosedPart, frozen=True):
    requests: Quantities = {}
    limits: Quantities = {}
    claims: tuple[Part, ...] = ()


class Port(Part, frozen=True):
    container_port: PortNumber = 0
    host_port: PortNumber = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: Literal["", "TCP", "UDP", "SCTP"] = ""


class Container(Part, frozen=True):
    name: str = ""
    resources: Resources = Resources()
    ports: tuple[Port, ...] = ()
    restart_policy: RestartPolicy = ""


class ClaimSource(Part, frozen=True):
    claim_name: Key


class ClaimResources(Part, frozen=True):
    requests: Quantities = field(default_factory=dict)


class ClaimSpec(Part, frozen=True):
    volume_name: str = ""
    storage_class_name: str | None = None
    volume_attributes_class_name: str = ""
    volume_mode: VolumeMode = "Filesystem"
    resources: ClaimResources = ClaimResources()
    selector: LabelSelector | None = None
    access_modes: tuple[str, ...] = ()


class ClaimTemplate(Part, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class EphemeralSource(Part, frozen=True):
    volume_claim_template: ClaimTemplate | None = None


class Volume(Part, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None
    aws_elastic_block_store: Part | None = None
    gce_persistent_disk: Part | None = None
    iscsi: Part | None = None
    rbd: Part | None = None


class SchedulingGroup(Part, frozen=True):
    pod_group_name: str = ""


class PodSpec(Part, frozen=True):
    containers: Annotated[tuple[Container, ...], Meta(min_length=1)]
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: Quantities | None = None
    runtime_class_name: str = ""
    scheduler_name: str = ""
    node_name: str = ""
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    host_network: bool = False
    subdomain: str = ""
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[Named, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    scheduling_group: SchedulingGroup | None = None
    workload_ref: Part | None = None
    priority_class_name: str = ""
    priority: Priority | None = None
    preemption_policy: PreemptionPolicy | None = None
    restart_policy: RestartPolicy = ""
    active_deadline_seconds: Annotated[int, Meta(ge=1, le=2**63 - 1)] | None = None
    termination_grace_period_seconds: Seconds = 30


class Run(Part, frozen=True):
    started_at: Time | None = None
    finished_at: Time | None = None


class ContainerState(Part, frozen=True):
    running: Run | None = None
    terminated: Run | None = None


class ContainerStatus(Part, frozen=True):
    name: str = ""
    resources: Resources | None = None
    allocated_resources: Quantities | None = None
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()


class PodStatus(Status, frozen=True):
    phase: Literal["", "Pending", "Running", "Succeeded", "Failed", "Unknown"] = ""
    nominated_node_name: str = ""
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resources: Resources | None = None
    allocated_resources: Quantities | None = None


class Pod(Object, frozen=True, kw_only=True):
    spec: PodSpec
    status: PodStatus = PodStatus()

    def times(self) -> list[datetime | None]:
        times = Object.times(self)
        for each in self.status.container_statuses + self.status.init_container_statuses:
            for run in (each.state.running, each.state.terminated, each.last_state.terminated):
                if run is not None:
                    times += (run.started_at, run.finished_at)
        return times


# Nodes


class Taint(ClosedPart, frozen=True):
    key: Key
    effect: Effect
    value: str = ""
    time_added: Time | None = None


class NodeSpec(Part, frozen=True):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class NodeStatus(Status, frozen=True):
    allocatable: Quantities | None = None
    capacity: Quantities | None = None


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    def times(self) -> list[datetime | None]:
        return Object.times(self) + [taint.time_added for taint in self.spec.taints]


# Namespaces and classes


class Namespace(Object, frozen=True):
    pass


class PriorityClass(Object, frozen=True, kw_only=True):
    value: Priority
    global_default: bool = False
    preemption_policy: PreemptionPolicy = "PreemptLowerPriority"


class WorkloadPriorityClass(Object, frozen=True, kw_only=True):
    value: Priority


class RuntimeOverhead(Part, frozen=True):
    pod_fixed: Quantities = {}


class RuntimeScheduling(Part, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object, frozen=True):
    overhead: RuntimeOverhead = RuntimeOverhead()
    scheduling: RuntimeScheduling = RuntimeScheduling()


class DeviceClassSpec(Part, frozen=True):
    extended_resource_name: str = ""


class DeviceClass(Object, frozen=True):
    spec: DeviceClassSpec = DeviceClassSpec()


# Every other kind


class LeaseSpec(Part, frozen=True):
    renew_time: Time | None = None


class Other(Object, frozen=True):
    """Read only for its name and its times. Events and Leases have the freshest."""

    event_time: Time | None = None
    last_timestamp: Time | None = None
    spec: LeaseSpec = LeaseSpec()

    def times(self) -> list[datetime | None]:
        return [*Object.times(self), self.event_time, self.last_timestamp, self.spec.renew_time]
