"""The gang that a pod's owner implies, and the annotations that overrule it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec.structs import replace

from apportion.adapters.fields import FieldError, show
from apportion.adapters.kubernetes.decoding.frameworks import JobSet, TrainJob
from apportion.adapters.kubernetes.decoding.kinds import KIND_OF
from apportion.adapters.kubernetes.decoding.objects import Metadata
from apportion.adapters.kubernetes.decoding.workloads import BatchJob, PodOwner, StatefulSet
from apportion.adapters.kubernetes.translation.gangs.lookup import Lookup
from apportion.adapters.kubernetes.translation.gangs.membership import (
    Membership,
    Shape,
    SubgroupRule,
    annotation_field,
    positive,
)
from apportion.adapters.kubernetes.translation.gangs.topology import requires_a_level
from apportion.adapters.kubernetes.translation.owners.table import owners_named
from apportion.adapters.kubernetes.translation.owners.workload import (
    Owner,
    PodSet,
    Position,
    Workload,
    reference_to,
)
from apportion.adapters.kubernetes.translation.pods import LivePod
from apportion.spec.model.constraints import Together


class Lineage(NamedTuple):
    bodies: tuple[PodOwner, ...] = ()  # The pod's owners that are known, the topmost first.
    owner: Owner[Any] | None = None  # The kind that decides on its gang.
    name: str = ""  # Of that one.
    body: PodOwner | None = None  # None if it is not known.

    @property
    def subject(self) -> str:
        return f"{KIND_OF[self.owner.kind]} {self.name}" if self.owner else ""

    @property
    def group(self) -> str:
        """No PodGroup can have this name."""
        return self.name.replace("/", f"/{KIND_OF[self.owner.kind]}/", 1) if self.owner else ""


class Inferred(NamedTuple):
    membership: Membership
    position: Position = Position()
    total: int | None = None  # What a PodGroup for all of its stages would have as its minimum.
    is_head: bool = False
    is_staged: bool = False


def lineage_of(pod: LivePod, lookup: Lookup) -> Lineage:
    found = []
    for owner, name in owners_named(pod.namespace, pod.metadata):
        body, reference = lookup.get(owner.kind, name), reference_to(owner.kind, pod.metadata)
        if body and reference and body.is_stored and reference.uid not in ("", body.metadata.uid):
            body = None  # Another of the same name.
        found.append((owner, name, body))
    if not found:
        return Lineage()
    bodies = [body for _, _, body in found if body]
    if isinstance(top := found[0][2], JobSet) and (above := reference_to(TrainJob, top.metadata)):
        train_job = lookup.get(TrainJob, f"{pod.namespace}/{above.name}")
        bodies = [train_job, *bodies] if train_job else bodies
    return Lineage(tuple(bodies), *found[0])


def wish_in(marked: Iterable[Metadata]) -> bool | int | None:
    """Whether to be a gang, or else its minimum, by the first of these to say. May raise."""
    for marks in (each.annotations for each in marked):
        if marks.gang in ("true", "false"):
            return marks.gang == "true"
        if marks.gang and not marks.gang.isdecimal():
            cause = f"{show(marks.gang)} is not true, false or a number of pods"
            raise FieldError(annotation_field("gang"), cause)
        for attribute in ("gang", "kai_minimum", "volcano_minimum"):
            if text := getattr(marks, attribute):
                return positive(text, annotation_field(attribute))
        if marks.kai_skip == "true":
            return False
    return None


def inferred(pod: LivePod, lineage: Lineage, wish: bool | int | None, lookup: Lookup) -> Inferred:
    if lineage.owner is None or lineage.body is None:
        return Inferred(Membership(group=lineage.group))
    owner = lineage.owner
    body = owner.as_of(lineage.body, pod.metadata)
    workload, position = lookup.derived(owner.describe, body), owner.locate(body, pod.metadata)
    group = f"{lineage.group}/{position.copy}" if position.copy else lineage.group
    member = Membership(
        group=group,
        together=tuple(Together(group.partition("/")[2], key) for key in workload.topology_keys),
        class_name=workload.class_name,
        queue=workload.queue,
    )
    if wish and workload.is_serial:
        cause = "it makes each pod once the last is ready; set podManagementPolicy: Parallel"
        lookup.inventory.warn(f"{lineage.subject} cannot be a gang: {cause}")
    if wish is None and _is_placed_whole(body, pod.metadata, workload):
        wish = True
    if not (workload.is_gang if wish is None else wish) or workload.is_serial:
        return Inferred(member, position)
    gang = lookup.derived(_Gang, workload)
    if gang.pods < 2 or (own := gang.sets.get(position.role)) is None:
        return Inferred(member, position)
    stated = workload.minimum if wish is None or wish is True else wish
    member = replace(
        member,
        is_gang=True,
        shape=gang.shape(own.stage, stated, is_sure=wish is not None),
        stage=own.stage,
        joins=own.joins,
        role=own.role,
        subgroup=(own.role, position.subgroup) if own.subgroup_size else None,
    )
    return Inferred(member, position, stated or gang.minimum, own.is_head, gang.is_staged)


def _is_placed_whole(body: PodOwner, pod: Metadata, workload: Workload) -> bool:
    """Pod by pod, the first would choose a domain with no regard for the rest."""
    if not isinstance(body, BatchJob | StatefulSet):
        return False
    stated = body.spec.scheduling if isinstance(body, BatchJob) else None
    if stated and stated.scheduling_policy.basic is not None:
        return False
    is_asked = requires_a_level(pod.annotations, body.metadata.annotations)
    return is_asked or bool(workload.topology_keys)


class _Gang:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._shapes: dict[tuple[str, int | None, bool], Shape] = {}
        self.sets = {each.role: each for each in workload.sets}
        self.pods = sum(each.count for each in workload.sets)
        self.minimum = sum(each.minimum for each in workload.sets)
        self.is_staged = any(each.stage for each in workload.sets)

    def shape(self, stage: str, stated: int | None, *, is_sure: bool) -> Shape:
        if (key := (stage, stated, is_sure)) not in self._shapes:
            sets = [each for each in self.sets.values() if each.stage == stage]
            shape = self._shape(sets, None if stage else stated)
            self._shapes[key] = replace(
                shape, is_presumed=self._workload.is_presumed and not is_sure
            )
        return self._shapes[key]

    def _shape(self, sets: list[PodSet], stated: int | None) -> Shape:
        roles = {each.role: min(each.minimum, each.count) for each in sets}
        minimum = sum(roles.values())
        if stated is not None and stated < minimum:
            roles = {each.role: min(1, each.count) for each in sets if each.is_head}
        return Shape(
            minimum if stated is None else min(stated, sum(each.count for each in sets)),
            tuple(roles.items()) if len(self.sets) > 1 else (),
            # One who gives a lower minimum than the owner does knows that pods can be spared.
            self._workload.indivisible
            and (stated is None or stated >= minimum or stated == self._workload.minimum),
            tuple(
                SubgroupRule(each.role, each.subgroup_size) for each in sets if each.subgroup_size
            ),
            tuple((each.role, each.succeeded) for each in sets if each.succeeded),
        )
