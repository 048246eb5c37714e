"""The four kinds that are named PodGroup, and the objects that give a topology its levels."""

from typing import Literal

from msgspec import field

from apportion.adapters.kubernetes.decoding.objects import (
    Count,
    Key,
    LabelSelector,
    Named,
    Object,
    Part,
    PositiveCount,
)

# scheduler-plugins, whose kind Koordinator shares


class CoschedulingSpec(Part, frozen=True):
    min_member: Count = 1
    schedule_timeout_seconds: int | None = None


class CoschedulingGroup(Object, frozen=True):
    spec: CoschedulingSpec = CoschedulingSpec()


# Volcano


class NetworkTopology(Part, frozen=True):
    mode: Literal["", "hard", "soft"] = "hard"
    highest_tier_allowed: Count = 1
    highest_tier_name: str = ""


class SubGroupPolicy(Part, frozen=True):
    name: str = ""
    sub_group_size: Count = 1
    min_sub_groups: Count = 0
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    network_topology: NetworkTopology | None = None


class VolcanoSpec(Part, frozen=True):
    min_member: Count = 1
    queue: str = "default"
    priority_class_name: str = ""
    min_task_member: dict[str, Count] = field(default_factory=dict)
    sub_group_policy: tuple[SubGroupPolicy, ...] = ()
    network_topology: NetworkTopology | None = None


class VolcanoGroup(Object, frozen=True):
    spec: VolcanoSpec = VolcanoSpec()


class Pattern(Part, frozen=True):
    pattern: str


class MemberSelector(Part, frozen=True):
    exact_match: Named | None = None
    regex_match: Pattern | None = None
    label_match: LabelSelector | None = None


class HyperNodeMember(Part, frozen=True):
    type: Literal["Node", "HyperNode"]
    selector: MemberSelector = MemberSelector()


class HyperNodeSpec(Part, frozen=True):
    tier: Count = 0
    tier_name: str = ""
    members: tuple[HyperNodeMember, ...] = ()


class HyperNode(Object, frozen=True):
    spec: HyperNodeSpec = HyperNodeSpec()


# Kubernetes


class GangPolicy(Part, frozen=True):
    min_count: PositiveCount | None = None  # Only a Job may leave it out.


class GroupPolicy(Part, frozen=True):
    gang: GangPolicy | None = None
    basic: Part | None = None


class TopologyKey(Part, frozen=True):
    key: Key


class GroupConstraints(Part, frozen=True):
    topology: tuple[TopologyKey, ...] = ()


class DisruptionMode(Part, frozen=True):
    single: Part | None = None
    all: Part | None = None


class NativeSpec(Part, frozen=True):
    scheduling_policy: GroupPolicy = GroupPolicy()
    scheduling_constraints: GroupConstraints = GroupConstraints()
    disruption_mode: DisruptionMode | str | None = None  # Text in v1alpha2.
    priority_class_name: str = ""
    parent_composite_pod_group_name: str = ""


class NativeGroup(Object, frozen=True):
    spec: NativeSpec = NativeSpec()


# KAI


class KaiConstraint(Part, frozen=True):
    topology: str = ""
    required_topology_level: str = ""
    preferred_topology_level: str = ""


class KaiSubGroup(Part, frozen=True):
    name: str = ""
    parent: str = ""
    min_member: Count | None = None
    min_sub_group: Count | None = None
    topology_constraint: KaiConstraint = KaiConstraint()


class KaiSpec(Part, frozen=True):
    min_member: Count | None = None
    min_sub_group: Count | None = None
    sub_groups: tuple[KaiSubGroup, ...] = ()
    topology_constraint: KaiConstraint = KaiConstraint()
    queue: str = ""
    priority_class_name: str = ""
    preemptibility: str = ""
    preemption_delay: str = ""


class KaiGroup(Object, frozen=True):
    spec: KaiSpec = KaiSpec()


# Kueue and KAI each have a kind named Topology.


class Level(Part, frozen=True):
    node_label: Key
    alias: str = ""


class TopologySpec(Part, frozen=True):
    levels: tuple[Level, ...] = ()  # The coarsest first.


class KueueTopology(Object, frozen=True):
    spec: TopologySpec = TopologySpec()


class KaiTopology(Object, frozen=True):
    spec: TopologySpec = TopologySpec()
