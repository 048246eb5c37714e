"""Requests for topology in annotations, as groups that stay in a domain."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from apportion.adapters.fields import FieldError, show, suggest
from apportion.adapters.kubernetes.decoding.annotations import Annotations
from apportion.adapters.kubernetes.decoding.groups import KaiConstraint, KaiTopology, KueueTopology
from apportion.adapters.kubernetes.decoding.inventory import Entry
from apportion.adapters.kubernetes.decoding.objects import Metadata, Part, PositiveCount
from apportion.adapters.kubernetes.translation.gangs.lookup import Lookup
from apportion.adapters.kubernetes.translation.gangs.membership import (
    annotation_field,
    checked_name,
    parsed,
    positive,
)
from apportion.adapters.kubernetes.translation.owners.jobset import job_in_set
from apportion.adapters.kubernetes.translation.owners.lws import segment_in_group
from apportion.adapters.kubernetes.translation.owners.workload import Position, number
from apportion.spec.model.constraints import Together

_LABEL = re.compile(r"([a-z0-9.-]{1,253}/)?[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
_POD_SET = "kueue.x-k8s.io/podset"
_INDEX = "kueue.x-k8s.io/pod-group-pod-index"


class _Slice(Part, frozen=True):
    topology: str
    size: PositiveCount


class _Slices(NamedTuple):
    field: str
    layers: Sequence[_Slice]


def node_label(text: str, field: str) -> str:
    if not _LABEL.fullmatch(text):
        raise FieldError(field, f"{show(text)} is not the key of a label")
    return text


def requires_a_level(pod: Annotations, owner: Annotations) -> bool:
    """Kueue's annotations are spent once it has admitted the pod."""
    of_kueue = not pod.kueue_workload and (
        pod.kueue_required or pod.kueue_slice or pod.kueue_slices
    )
    return bool(of_kueue or pod.kai_required or pod.kai_segment_required or owner.kai_required)


def by_annotations(
    job: str, pod: Metadata, owner: Metadata | None, position: Position, lookup: Lookup
) -> Iterator[Together]:
    if not pod.annotations.kai_group:  # KAI has written these into its PodGroup.
        yield from _by_kai(job, pod, owner, position, lookup)
    yield from _by_kueue(job, pod, position, lookup)
    yield from _by_exclusive_placement(job, pod)


def _by_exclusive_placement(job: str, pod: Metadata) -> Iterator[Together]:
    """The controllers send the rest of a group to the domain that its first pod has taken."""
    marks = pod.annotations
    if marks.lws_exclusive:
        yield Together(job, node_label(marks.lws_exclusive, annotation_field("lws_exclusive")))
    if marks.jobset_exclusive and marks.jobset_by_selector is None:
        key = node_label(marks.jobset_exclusive, annotation_field("jobset_exclusive"))
        yield Together(_under(job, job_in_set(pod)), key)


def _by_kueue(job: str, pod: Metadata, position: Position, lookup: Lookup) -> Iterator[Together]:
    marks = pod.annotations
    if not (
        marks.kueue_required or marks.kueue_preferred or marks.kueue_slice or marks.kueue_slices
    ):
        return
    if marks.kueue_workload:  # Kueue has admitted it, and gives it its domain as a nodeSelector.
        return
    own = position.pod_set or pod.labels.get(_POD_SET) or marks.kueue_role
    pod_set = _under(job, checked_name(own, annotation_field("kueue_role")))
    joined = checked_name(marks.kueue_sets, annotation_field("kueue_sets"))
    levels = partial(_kueue_levels, lookup.every(KueueTopology))
    for attribute in ("kueue_required", "kueue_preferred"):
        if level := getattr(marks, attribute):
            for key in levels(node_label(level, annotation_field(attribute))):
                yield Together(
                    _under(job, joined) if joined else pod_set, key, attribute == "kueue_required"
                )
    field, layers = _kueue_slices(marks, position)
    label = marks.kueue_index_label or _INDEX
    rank = number(pod.labels.get(label)) if position.rank is None else position.rank
    for layer in layers:
        group = _slice(pod_set, layer.size, _ranked(rank, field) // layer.size)
        yield from (Together(group, key) for key in levels(node_label(layer.topology, field)))


def _kueue_slices(marks: Annotations, position: Position) -> _Slices:
    if marks.kueue_slices:
        field = annotation_field("kueue_slices")
        if len(layers := parsed(marks.kueue_slices, list[_Slice], field)) > 3:
            raise FieldError(field, "it has more than three layers")
        return _Slices(field, layers)
    if not marks.kueue_slice:
        return _Slices("", ())
    text = marks.kueue_slice_size or str(position.slice_size or "")
    size = positive(text, annotation_field("kueue_slice_size"))
    return _Slices(annotation_field("kueue_slice"), (_Slice(marks.kueue_slice, size),))


def _kueue_levels(topologies: Mapping[str, Entry[KueueTopology]], level: str) -> list[str]:
    """With the levels above it in every Topology that has it: racks of two blocks share names."""
    lists = ([each.node_label for each in t.body.spec.levels] for t in topologies.values())
    above = sorted(keys[: keys.index(level)] for keys in lists if level in keys) or [[]]
    return [*(key for key in above[0] if all(key in keys for keys in above)), level]


def _by_kai(
    job: str, pod: Metadata, owner: Metadata | None, position: Position, lookup: Lookup
) -> Iterator[Together]:
    """The annotations of an owner are for the whole job, and those of a pod for its set."""
    own, above = pod.annotations, owner.annotations if owner else Annotations()
    topology, pod_set = own.kai_topology or above.kai_topology, _under(job, position.pod_set)
    for group, marks in ((job, above), (pod_set, own)):
        wanted = KaiConstraint(topology, marks.kai_required, marks.kai_preferred)
        field = annotation_field("kai_required" if marks.kai_required else "kai_preferred")
        yield from by_kai_constraint(group, wanted, lookup, field)
    if own.kai_segment_required or own.kai_segment_preferred:
        size = positive(own.kai_segment_size, field := annotation_field("kai_segment_size"))
        if (segment := segment_in_group(pod, size)) is None:
            group = _slice(pod_set, size, _ranked(position.rank, field) // size)
        else:
            group = _slice(job, size, segment)
        wanted = KaiConstraint(topology, own.kai_segment_required, own.kai_segment_preferred)
        field = "kai_segment_required" if own.kai_segment_required else "kai_segment_preferred"
        yield from by_kai_constraint(group, wanted, lookup, annotation_field(field))


def by_kai_constraint(
    group: str, wanted: KaiConstraint, lookup: Lookup, field: str
) -> Iterator[Together]:
    for level, required in (
        (wanted.required_topology_level, True),
        (wanted.preferred_topology_level, False),
    ):
        if level:
            keys = _kai_levels(wanted.topology, level, lookup, field)
            yield from (Together(group, key, required) for key in keys)


def _kai_levels(name: str, level: str, lookup: Lookup, field: str) -> list[str]:
    """With the levels above it. Without its Topology, a level can only be taken for a label."""
    if not name or (topology := lookup.get(KaiTopology, name)) is None:
        return [node_label(level, field)]
    levels = topology.spec.levels
    for place, each in enumerate(levels):
        if level in (each.node_label, each.alias):
            return [above.node_label for above in levels[: place + 1]]
    fix = suggest(level, (each.node_label for each in levels))
    raise FieldError(field, f"{show(level)} is no level of Topology {name}", fix)


def _under(job: str, part: str) -> str:
    return f"{job}/{part}" if part else job


def _slice(pod_set: str, size: int, index: int) -> str:
    return f"{pod_set}/{size}-pod slice {index}"


def _ranked(rank: int | None, field: str) -> int:
    if rank is None:
        raise FieldError(field, "a slice is of consecutive ranks, and the pod has no index label")
    return rank
