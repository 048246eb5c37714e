"""A pod's place in a KAI PodGroup, whose subgroups form a tree."""

from collections import defaultdict
from typing import NamedTuple

from apportion.adapters.fields import FieldError, show
from apportion.adapters.kubernetes.decoding.groups import KaiGroup, KaiSpec, KaiSubGroup
from apportion.adapters.kubernetes.translation.gangs.lookup import Lookup
from apportion.adapters.kubernetes.translation.gangs.membership import (
    Membership,
    Shape,
    annotation_field,
    checked_name,
    with_topology,
)
from apportion.adapters.kubernetes.translation.gangs.topology import by_kai_constraint
from apportion.adapters.kubernetes.translation.pods import LivePod

_SUBGROUP = "kai.scheduler/subgroup-name"
_DEEPEST = 16


class _Branch(NamedTuple):
    path: tuple[KaiSubGroup, ...]  # From the top down to itself.
    stage: str  # The nearest of those that its parent can do without.


class _Tree(NamedTuple):
    leaves: dict[str, _Branch]
    shapes: dict[str, Shape]  # By stage.


def in_kai(pod: LivePod, lookup: Lookup) -> Membership | None:
    if not (name := pod.metadata.annotations.kai_group):
        return None
    full = f"{pod.namespace}/{checked_name(name, annotation_field('kai_group'))}"
    if (group := lookup.get(KaiGroup, full)) is None:
        return Membership(group=full, is_gang=True)
    spec, field = group.spec, f"PodGroup {full}: spec.topologyConstraint"
    if spec.preemption_delay:
        lookup.inventory.warn("a PodGroup's preemptionDelay has no effect here")
    tree, role = lookup.derived(_tree, spec), pod.metadata.labels.get(_SUBGROUP, "")
    if not spec.sub_groups:
        role, branch = "", _Branch((), "")
    elif role in tree.leaves:
        branch = tree.leaves[role]
    else:
        cause = f"{show(role)} is no subgroup of PodGroup {full} that can hold pods"
        raise FieldError(f"metadata.labels.{_SUBGROUP}", cause)
    # Where any one subgroup at the top is enough, each can start without the others.
    is_free = spec.min_sub_group in (0, 1) and any(
        top.name == branch.stage for top in branch.path[:1]
    )
    member = Membership(
        group=full,
        is_gang=True,
        shape=tree.shapes[branch.stage],
        stage=branch.stage,
        follows=bool(branch.stage) and not is_free,
        role=role,
        class_name=spec.priority_class_name,
        queue=spec.queue,
        opts_out=spec.preemptibility == "non-preemptible",
    )
    scopes: dict[str, KaiSpec | KaiSubGroup] = {
        name: spec,
        **{f"{name}/{each.name}": each for each in branch.path},
    }
    for scope, own in scopes.items():
        member = with_topology(
            member, by_kai_constraint(scope, own.topology_constraint, lookup, field)
        )
    return member


def _tree(spec: KaiSpec) -> _Tree:
    """Of a parent's subgroups the first `minSubGroup` are needed, and each other is a gang."""
    children: defaultdict[str, list[KaiSubGroup]] = defaultdict(list)
    for each in {each.name: each for each in spec.sub_groups if each.name}.values():
        children[each.parent].append(each)
    leaves: dict[str, _Branch] = {}
    roles: defaultdict[str, dict[str, int]] = defaultdict(dict)

    def descend(parent: str, needed: int | None, above: _Branch) -> None:
        for place, each in enumerate(children[parent] if len(above.path) < _DEEPEST else ()):
            is_needed = needed is None or place < needed
            branch = _Branch((*above.path, each), above.stage if is_needed else each.name)
            if each.name in children:
                descend(each.name, each.min_sub_group, branch)
            else:
                leaves[each.name] = branch
                roles[branch.stage][each.name] = each.min_member or 0

    descend("", spec.min_sub_group, _Branch((), ""))
    shapes = {stage: Shape(sum(own.values()), tuple(own.items())) for stage, own in roles.items()}
    return _Tree(leaves, shapes if spec.sub_groups else {"": Shape(spec.min_member or 1)})
