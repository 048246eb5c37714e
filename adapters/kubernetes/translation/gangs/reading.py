"""All that one pod's markers and owners say. A fault in them makes that pod wait, and no other."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from apportion.adapters.fields import FieldError
from apportion.adapters.kubernetes.decoding.annotations import KEY_OF, NO_ANNOTATIONS, Annotations
from apportion.adapters.kubernetes.decoding.workloads import BatchJob, Deployment, StatefulSet
from apportion.adapters.kubernetes.translation.gangs.inference import (
    Inferred,
    Lineage,
    inferred,
    lineage_of,
    wish_in,
)
from apportion.adapters.kubernetes.translation.gangs.lookup import Lookup
from apportion.adapters.kubernetes.translation.gangs.markers import marked
from apportion.adapters.kubernetes.translation.gangs.membership import (
    Membership,
    annotation_field,
    faulted,
    with_topology,
)
from apportion.adapters.kubernetes.translation.gangs.topology import (
    by_annotations,
    requires_a_level,
)
from apportion.adapters.kubernetes.translation.owners.batch import INDEX
from apportion.adapters.kubernetes.translation.pods import LivePod
from apportion.spec.model.constraints import Together

ITSELF = "\0"
"""In the name of a topology group, stands for that of a pod which belongs to no job."""

_WITHOUT_EFFECT = {
    "gpu_fraction": "a GPU is not shared, so the pod gets none",
    "gpu_memory": "a GPU is not shared, so the pod gets none",
    "koordinator_timeout": "a gang holds no room while it waits",
    "yunikorn_parameters": "a gang holds no room while it waits, and never starts in part",
    "yunikorn_queue": "the pod belongs to the tenant of its namespace",
}
_NEEDING = {
    "kueue_slice_size": ("kueue_slice",),
    "kueue_sets": ("kueue_required", "kueue_preferred"),
    "kai_segment_size": ("kai_segment_required", "kai_segment_preferred"),
    "yunikorn_groups": ("yunikorn_group",),
}
_OF_A_NAMED_GANG = ("kueue_count", "koordinator_minimum")
_OF_PODS_ONLY = (
    *("kueue_required", "kueue_preferred", "kueue_slice", "kueue_slices", "kai_segment_size"),
    *("koordinator_gang", "yunikorn_groups"),
)


class Reading(NamedTuple):
    membership: Membership = Membership()
    lineage: Lineage = Lineage()
    awaits_owner: bool = False  # It names one that is not known, and that may make it a member.


def read_pod(pod: LivePod, lookup: Lookup) -> Reading:
    """Depends on the pod's namespace, labels, annotations, owners and scheduling group alone."""
    lineage = lineage_of(pod, lookup)
    marker = None
    try:
        marker = marked(pod, lookup)
        wish = wish_in((*(each.metadata for each in lineage.bodies), pod.metadata))
    except FieldError as error:
        return Reading(faulted(marker or Membership(), error), lineage)
    guess = inferred(pod, lineage, wish, lookup)
    member = _both(marker, guess) if marker else guess.membership
    member = with_topology(member, _topology(pod, member, guess, lineage, lookup))
    for warning in _without_effect(pod, lineage, marker, wish):
        lookup.inventory.warn(warning)
    kind = lineage.owner.kind if lineage.owner and lineage.body is None else None
    if marker or kind is None or wish is False or (kind is Deployment and not wish):
        return Reading(member, lineage)
    is_likely = wish or (
        INDEX in pod.metadata.labels if kind is BatchJob else kind is not StatefulSet
    )
    if is_likely and not lookup.inventory.is_watched:
        name = lineage.subject.partition(" ")[0]
        lack = lookup.inventory.missing(f"lacks the {name} of some pods", f"{name.lower()}s")
        lookup.inventory.warn(f"pods that may be a gang are planned one by one: {lack}")
    return Reading(member, lineage, awaits_owner=True)


def _both(marker: Membership, guess: Inferred) -> Membership:
    """The marker decides. The owner adds what does not go against it."""
    owned, shape = guess.membership, marker.shape
    marker = replace(
        marker, class_name=marker.class_name or owned.class_name, queue=marker.queue or owned.queue
    )
    if shape is None or owned.shape is None or marker.stage or marker.role_minimum:
        return marker
    if shape.minimum != guess.total:
        is_unlisted_head = guess.is_head and not shape.roles and not marker.subgroup
        return replace(marker, role=owned.role, role_minimum=1) if is_unlisted_head else marker
    indivisible = shape.indivisible or owned.shape.indivisible
    if shape.subgroups or (shape.roles and not guess.is_staged):
        return replace(marker, shape=replace(shape, indivisible=indivisible))
    return replace(
        marker,
        shape=replace(owned.shape, indivisible=indivisible, is_presumed=False),
        stage=owned.stage,
        joins=owned.joins,
        role=owned.role,
        subgroup=owned.subgroup,
    )


def _topology(
    pod: LivePod, member: Membership, guess: Inferred, lineage: Lineage, lookup: Lookup
) -> Iterator[Together]:
    owner, marks = lineage.bodies[0].metadata if lineage.bodies else None, pod.metadata.annotations
    if marks == NO_ANNOTATIONS and (owner is None or owner.annotations == NO_ANNOTATIONS):
        return
    if marks.koordinator_topology:
        raise FieldError(annotation_field("koordinator_topology"), "it is not evaluated")
    # To Kueue and to KAI, each pod of a Deployment is a job.
    is_alone = not member.is_gang and lineage.owner is not None and lineage.owner.kind is Deployment
    job = ITSELF if is_alone or not member.group else member.group.partition("/")[2]
    if is_alone and requires_a_level(marks, owner.annotations if owner else NO_ANNOTATIONS):
        lookup.inventory.warn(
            f"each pod of {lineage.subject} chooses a domain of its own; "
            f'to have them share one, set {KEY_OF["gang"]}: "true"'
        )
    yield from by_annotations(job, pod.metadata, owner, guess.position, lookup)


def _without_effect(
    pod: LivePod, lineage: Lineage, marker: Membership | None, wish: bool | int | None
) -> Iterator[str]:
    marks = pod.metadata.annotations
    if marks != NO_ANNOTATIONS:
        yield from _idle_on_a_pod(marks, marker)
    if wish and lineage.owner is None:
        yield "an annotation that asks for a gang has no effect on a pod without a known owner"
    if marker and (marks.gang or any(each.metadata.annotations.gang for each in lineage.bodies)):
        yield f"{KEY_OF['gang']} does not change the size of a gang that a marker gives"
    for body in lineage.bodies:
        if (above := body.metadata.annotations) != NO_ANNOTATIONS:
            if above.lws_subgroups and pod.is_manifest:
                yield f"{KEY_OF['lws_subgroups']} is not evaluated until the pods exist"
            for each in _OF_PODS_ONLY:
                if getattr(above, each) and not getattr(marks, each):
                    yield f"{KEY_OF[each]} has no effect on an owner; put it on its pods' template"


def _idle_on_a_pod(marks: Annotations, marker: Membership | None) -> Iterator[str]:
    for attribute, why in _WITHOUT_EFFECT.items():
        if getattr(marks, attribute):
            yield f"{KEY_OF[attribute]} has no effect here: {why}"
    if marks.koordinator_mode not in ("", "Strict"):
        yield f"{KEY_OF['koordinator_mode']} has no effect here: every gang is Strict"
    for attribute, needed in _NEEDING.items():
        if getattr(marks, attribute) and not any(getattr(marks, each) for each in needed):
            yield f"{KEY_OF[attribute]} has no effect without {KEY_OF[needed[0]]}"
    for attribute in () if marker else _OF_A_NAMED_GANG:
        if getattr(marks, attribute):
            yield f"{KEY_OF[attribute]} has no effect on a pod that names no gang"
