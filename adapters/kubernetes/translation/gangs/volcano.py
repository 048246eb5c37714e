"""A pod's place in a Volcano PodGroup: its task, its subgroup and the tiers that bound them."""

from collections.abc import Iterator

from apportion.adapters.fields import FieldError, show
from apportion.adapters.kubernetes.decoding.annotations import VOLCANO_PREEMPTABLE
from apportion.adapters.kubernetes.decoding.groups import (
    HyperNode,
    NetworkTopology,
    SubGroupPolicy,
    VolcanoGroup,
    VolcanoSpec,
)
from apportion.adapters.kubernetes.decoding.objects import Metadata
from apportion.adapters.kubernetes.translation.gangs.hypernodes import tier_label, tier_names
from apportion.adapters.kubernetes.translation.gangs.lookup import Lookup
from apportion.adapters.kubernetes.translation.gangs.membership import (
    Membership,
    Shape,
    SubgroupRule,
    annotation_field,
    checked_name,
    with_topology,
)
from apportion.adapters.kubernetes.translation.owners.volcano import task_of
from apportion.adapters.kubernetes.translation.pods import LivePod
from apportion.adapters.kubernetes.translation.selectors import label_selector
from apportion.spec.model.constraints import Labels, Together, selects

_TRUE_IN_GO = ("1", "t", "T", "true", "True", "TRUE")
_MOST_POLICIES, _MOST_TERMS = 100, 500  # Each pod is tried against all of them.


def opts_out_of_volcano(metadata: Metadata) -> bool | None:
    """As in Volcano, an annotation outranks a label, and whatever is not true is false."""
    if (mark := metadata.annotations.volcano_preemptable) is None:
        mark = metadata.labels.get(VOLCANO_PREEMPTABLE)
    return None if mark is None else mark not in _TRUE_IN_GO


def in_volcano(pod: LivePod, lookup: Lookup) -> Membership | None:
    marks = pod.metadata.annotations
    if not (name := marks.group or marks.volcano_group):
        return None
    checked_name(name, annotation_field("group" if marks.group else "volcano_group"))
    if (group := lookup.get(VolcanoGroup, full := f"{pod.namespace}/{name}")) is None:
        return Membership(group=full, is_gang=True)
    spec, field = group.spec, f"PodGroup {full}: spec"
    try:
        _check_size(spec)
        shape, found = lookup.derived(_shape, spec), _subgroup(spec, pod.metadata.labels)
    except FieldError as error:
        raise error.under(field) from None
    member = Membership(
        group=full,
        is_gang=True,
        shape=shape,
        role=checked_name(task_of(pod.metadata), annotation_field("volcano_task")),
        subgroup=(found[0].name, found[1]) if found else None,
        class_name=spec.priority_class_name,
        queue=spec.queue,
        opts_out=opts_out_of_volcano(group.metadata),
    )
    member = with_topology(member, _within_tiers(name, spec.network_topology, lookup, field))
    if found is None:
        return member
    policy, field = found[0], f"{field}.subGroupPolicy"
    own = _within_tiers(f"{name}/{policy.name}/{found[1]}", policy.network_topology, lookup, field)
    return with_topology(member, own)


def _check_size(spec: VolcanoSpec) -> None:
    if len(spec.sub_group_policy) > _MOST_POLICIES:
        raise FieldError("subGroupPolicy", f"it has more than {_MOST_POLICIES} entries")
    terms = 0
    for policy in spec.sub_group_policy:
        terms += len(policy.match_label_keys)
        if wanted := policy.label_selector:
            expressions = wanted.match_expressions[: _MOST_TERMS + 1]
            terms += len(wanted.match_labels) + sum(len(each.values) or 1 for each in expressions)
        if terms > _MOST_TERMS:
            raise FieldError("subGroupPolicy", f"it selects by more than {_MOST_TERMS} values")


def _shape(spec: VolcanoSpec) -> Shape:
    # Volcano drops the minimums of tasks where they add up to more than that of the group.
    tasks = spec.min_task_member if sum(spec.min_task_member.values()) <= spec.min_member else {}
    rules = (
        SubgroupRule(
            checked_name(each.name, "subGroupPolicy"),
            max(1, each.sub_group_size),
            each.min_sub_groups,
        )
        for each in spec.sub_group_policy
    )
    return Shape(spec.min_member, tuple(sorted(tasks.items())), subgroups=tuple(rules))


def _subgroup(spec: VolcanoSpec, labels: Labels) -> tuple[SubGroupPolicy, str] | None:
    for place, policy in enumerate(spec.sub_group_policy):
        wanted, keys = policy.label_selector, policy.match_label_keys
        selector = (
            label_selector(wanted, f"subGroupPolicy[{place}].labelSelector") if wanted else ()
        )
        if (wanted or keys) and selects(selector, labels) and all(key in labels for key in keys):
            values = ",".join(labels[key] for key in keys) or "all"
            return policy, checked_name(values, f"subGroupPolicy[{place}].matchLabelKeys")
    return None


def _within_tiers(
    group: str, wanted: NetworkTopology | None, lookup: Lookup, field: str
) -> Iterator[Together]:
    """Volcano takes the lowest tier that has room, so those below the highest are preferred."""
    if wanted is None:
        return
    names = lookup.derived(tier_names, lookup.every(HyperNode))
    tiers, name = sorted(names), wanted.highest_tier_name
    if wanted.mode == "soft":
        if not tiers:
            lookup.inventory.warn("a soft networkTopology has no effect without HyperNodes")
        yield from (Together(group, tier_label(tier), required=False) for tier in reversed(tiers))
        return
    highest = (
        max((t for t in tiers if name in names[t]), default=-1)
        if name
        else wanted.highest_tier_allowed
    )
    if not (allowed := [tier for tier in reversed(tiers) if tier <= highest]):
        tier = show(name) if name else f"{highest} or below"
        lack = lookup.inventory.missing(f"has no HyperNode of tier {tier}", "hypernodes")
        raise FieldError(f"{field}.networkTopology", lack)
    yield from (Together(group, tier_label(tier), tier == allowed[0]) for tier in allowed)
