"""The markers by which a pod says what gang it is in. The first that it has counts."""

from collections.abc import Callable
from functools import lru_cache

from msgspec.structs import replace

from apportion.adapters.fields import FieldError
from apportion.adapters.kubernetes.decoding.groups import CoschedulingGroup, NativeGroup
from apportion.adapters.kubernetes.decoding.objects import Count, Key, Part
from apportion.adapters.kubernetes.translation.gangs.kai import in_kai
from apportion.adapters.kubernetes.translation.gangs.lookup import Lookup
from apportion.adapters.kubernetes.translation.gangs.membership import (
    Membership,
    Shape,
    annotation_field,
    checked_name,
    faulted,
    parsed,
    positive,
    with_topology,
)
from apportion.adapters.kubernetes.translation.gangs.topology import node_label
from apportion.adapters.kubernetes.translation.gangs.volcano import in_volcano
from apportion.adapters.kubernetes.translation.owners.batch import goes_as_one
from apportion.adapters.kubernetes.translation.pods import LivePod
from apportion.spec.model.constraints import Together

_COSCHEDULING = "scheduling.x-k8s.io/pod-group"
_LIGHTWEIGHT = "pod-group.scheduling.sigs.k8s.io/name"
_LIGHTWEIGHT_MINIMUM = "pod-group.scheduling.sigs.k8s.io/min-available"
_KUEUE = "kueue.x-k8s.io/pod-group-name"
_YUNIKORN_APPS = "yunikorn.apache.org/app-id", "applicationId", "spark-app-selector"
_MOST_BUNDLED = 100  # Each pod has its own copy of the list.


def marked(pod: LivePod, lookup: Lookup) -> Membership | None:
    """Raises FieldError."""
    for read in _MARKERS:
        if found := read(pod, lookup):
            return found
    return None


def _in_coscheduling(pod: LivePod, lookup: Lookup) -> Membership | None:
    if not (name := pod.metadata.labels.get(_COSCHEDULING)):
        return None
    group = lookup.get(CoschedulingGroup, full := f"{pod.namespace}/{name}")
    if group is None:
        return Membership(group=full, is_gang=True)
    if group.spec.schedule_timeout_seconds:
        lookup.inventory.warn("a PodGroup's scheduleTimeoutSeconds has no effect here")
    bundle = group.metadata.annotations.koordinator_bundle
    return _bundled(pod.namespace, name, group.spec.min_member, bundle)


def _in_koordinator(pod: LivePod, lookup: Lookup) -> Membership | None:
    labels, marks = pod.metadata.labels, pod.metadata.annotations
    if not (name := labels.get(_LIGHTWEIGHT) or marks.koordinator_gang):
        return None
    checked_name(name, annotation_field("koordinator_gang"))
    if text := labels.get(_LIGHTWEIGHT_MINIMUM):
        minimum = positive(text, f"metadata.labels.{_LIGHTWEIGHT_MINIMUM}")
    else:
        minimum = positive(marks.koordinator_minimum, annotation_field("koordinator_minimum"))
    return _bundled(pod.namespace, name, minimum, marks.koordinator_bundle)


def _bundled(namespace: str, name: str, minimum: int, bundle: str) -> Membership:
    """Gangs that Koordinator starts together are the roles of one."""
    field, own = annotation_field("koordinator_bundle"), f"{namespace}/{name}"
    if bundle.count(",") >= _MOST_BUNDLED:
        raise FieldError(field, f"it lists more than {_MOST_BUNDLED} gangs")
    if len(gangs := sorted({own, *(parsed(bundle, list[str], field) if bundle else ())})) == 1:
        return Membership(group=own, is_gang=True, shape=Shape(minimum))
    if not all(each.startswith(f"{namespace}/") for each in gangs):
        raise FieldError(field, "a group of gangs across namespaces is not evaluated")
    names = [checked_name(each.partition("/")[2], field) for each in gangs]
    shape = Shape(1, tuple((each, 1) for each in names))
    return Membership(group=gangs[0], is_gang=True, shape=shape, role=name, role_minimum=minimum)


def _in_kueue(pod: LivePod, lookup: Lookup) -> Membership | None:
    marks = pod.metadata.annotations
    if not (name := marks.kueue_group or pod.metadata.labels.get(_KUEUE)):
        return None
    group = f"{pod.namespace}/{checked_name(name, annotation_field('kueue_group'))}"
    if marks.kueue_fast == "true":  # Its other pods may be made only once this one runs.
        return Membership(group=group)
    count = marks.kueue_count
    shape = Shape(positive(count, annotation_field("kueue_count"))) if count else None
    return Membership(group=group, is_gang=True, shape=shape)


def _in_native(pod: LivePod, lookup: Lookup) -> Membership | None:
    if pod.spec.scheduling_group is None or not (name := pod.spec.scheduling_group.pod_group_name):
        return None
    if (group := lookup.get(NativeGroup, full := f"{pod.namespace}/{name}")) is None:
        return Membership(group=full, is_gang=True)
    spec, policy = group.spec, group.spec.scheduling_policy
    minimum = policy.gang.min_count if policy.gang else None
    if policy.basic is not None and goes_as_one(spec):
        minimum = 1
    member = Membership(
        group=full,
        is_gang=policy.basic is None or minimum is not None,
        shape=Shape(minimum, indivisible=goes_as_one(spec)) if minimum else None,
        class_name=spec.priority_class_name,
    )
    if spec.parent_composite_pod_group_name:
        field = f"PodGroup {full}: spec.parentCompositePodGroupName"
        return faulted(member, FieldError(field, "it is not evaluated"))
    field = f"PodGroup {full}: spec.schedulingConstraints.topology"
    keys = (node_label(each.key, field) for each in spec.scheduling_constraints.topology)
    return with_topology(member, (Together(name, key) for key in keys))


class _TaskGroup(Part, frozen=True):
    name: Key
    min_member: Count


@lru_cache(maxsize=64)
def _task_groups(text: str) -> Shape:
    field = annotation_field("yunikorn_groups")
    groups = parsed(text, list[_TaskGroup], field)
    roles = {checked_name(each.name, field): each.min_member for each in groups}
    return Shape(sum(roles.values()), tuple(roles.items()))


def _in_yunikorn(pod: LivePod, lookup: Lookup) -> Membership | None:
    labels, marks = pod.metadata.labels, pod.metadata.annotations
    if not (role := marks.yunikorn_group):
        return None
    if "spark-role" in labels:
        cause = "a driver makes its executors only once it runs"
        lookup.inventory.warn(f"YuniKorn's task groups have no effect on Spark's pods: {cause}")
        return None
    field = annotation_field("yunikorn_app")
    if not (app := marks.yunikorn_app or next(filter(None, map(labels.get, _YUNIKORN_APPS)), "")):
        raise FieldError(field, "a pod in a task group needs it, or the label applicationId")
    member = Membership(
        group=f"{pod.namespace}/{checked_name(app, field)}",
        is_gang=True,
        role=checked_name(role, annotation_field("yunikorn_group")),
    )
    # Only the first pod of an application need list the groups.
    return (
        replace(member, shape=_task_groups(marks.yunikorn_groups))
        if marks.yunikorn_groups
        else member
    )


_MARKERS: tuple[Callable[[LivePod, Lookup], Membership | None], ...] = (
    *(_in_coscheduling, in_volcano, _in_kueue, _in_native),
    *(in_kai, _in_koordinator, _in_yunikorn),
)
