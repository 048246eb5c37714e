"""Gangs, by the markers of scheduler-plugins, Volcano, Kueue and Kubernetes itself."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from apportion.adapters.fields import FieldError, show
from apportion.adapters.kubernetes.decoding.inventory import Inventory
from apportion.adapters.kubernetes.decoding.objects import (
    KUEUE_COUNT,
    CoschedulingGroup,
    NativeGroup,
    VolcanoGroup,
)
from apportion.adapters.kubernetes.translation.pods import LivePod

_Family = Literal["coscheduling", "volcano", "kueue", "native"]

_POSITIVE = re.compile(r"[1-9][0-9]{0,8}")


class Gangs(NamedTuple):
    sizes: dict[str, int | None]
    gang_of: dict[str, str]  # By the name of the pod.
    unsupported: dict[str, tuple[str, ...]]  # By the name of the gang.


def read_gangs(inventory: Inventory, pods: Iterable[LivePod]) -> Gangs:
    members: defaultdict[tuple[str, _Family], list[LivePod]] = defaultdict(list)
    for pod in pods:
        if (marker := gang_marker(pod)) is not None:
            members[f"{pod.namespace}/{marker[1]}", marker[0]].append(pod)
    gangs = Gangs({}, {}, {})
    for (name, family), group in sorted(members.items(), key=lambda item: item[0]):
        if family == "native" and _is_basic(inventory, name):
            continue
        size = _size(inventory, name, family, group)
        if gangs.sizes.setdefault(name, size) != size:
            inventory.warn(f"gang {name} has two kinds of marker that disagree on its size")
            gangs.sizes[name] = None
        gangs.gang_of.update((pod.name, name) for pod in group)
        if rules := tuple(_unsupported_rules(inventory, name, family, len(group))):
            gangs.unsupported[name] = rules
    return gangs


def gang_marker(pod: LivePod) -> tuple[_Family, str] | None:
    labels, annotations = pod.metadata.labels, pod.metadata.annotations
    if name := labels.get("scheduling.x-k8s.io/pod-group"):
        return "coscheduling", name
    if name := annotations.group or annotations.volcano_group:
        return "volcano", name
    if name := annotations.kueue_group or labels.get("kueue.x-k8s.io/pod-group-name"):
        return "kueue", name
    if (group := pod.spec.scheduling_group) is not None and group.pod_group_name:
        return "native", group.pod_group_name
    return None


def _is_basic(inventory: Inventory, name: str) -> bool:
    """A native PodGroup with the basic policy groups pods, but starts them one by one."""
    entry = inventory.of(NativeGroup).get(name)
    return entry is not None and entry.body.spec.scheduling_policy.basic is not None


def _size(inventory: Inventory, name: str, family: _Family, group: list[LivePod]) -> int | None:
    if family == "kueue":
        counts = {_kueue_count(pod) for pod in group if pod.metadata.annotations.kueue_count}
        if len(counts) > 1:
            inventory.warn(f"the pods of gang {name} disagree on its size: {sorted(counts)}")
        return counts.pop() if len(counts) == 1 else None
    if family == "native":
        native = inventory.of(NativeGroup).get(name)
        policy = native.body.spec.scheduling_policy.gang if native else None
        return policy.min_count if policy else None
    groups = inventory.of(VolcanoGroup) if family == "volcano" else inventory.of(CoschedulingGroup)
    return max(1, groups[name].body.spec.min_member) if name in groups else None


def _kueue_count(pod: LivePod) -> int:
    if not _POSITIVE.fullmatch(text := pod.metadata.annotations.kueue_count):
        cause = f"{show(text)} is not a positive whole number"
        raise pod.fault(FieldError(f"metadata.annotations.{KUEUE_COUNT}", cause))
    return int(text)


def _unsupported_rules(
    inventory: Inventory, name: str, family: _Family, members: int
) -> Iterator[str]:
    fields = []
    if family == "native" and (native := inventory.of(NativeGroup).get(name)):
        if native.body.spec.scheduling_constraints.topology:
            fields.append("schedulingConstraints.topology")
    elif family == "volcano" and (volcano := inventory.of(VolcanoGroup).get(name)):
        spec = volcano.body.spec
        if spec.sub_group_policy:
            fields.append("subGroupPolicy")
        if spec.network_topology is not None and spec.network_topology.mode != "soft":
            fields.append("networkTopology")
        # Minimums by role matter only when there are several roles and a choice of members.
        if len(spec.min_task_member) > 1 and members > spec.min_member:
            fields.append("minTaskMember")
    return (f"spec.{field} of PodGroup {name}: it is not evaluated" for field in fields)
