"""Exclusive placement, by which JobSet and LeaderWorkerSet give a group a domain to itself."""

from hashlib import sha1

from msgspec.structs import replace

from apportion.adapters.kubernetes.decoding.objects import (
    Affinity,
    Expression,
    LabelSelector,
    PodTerm,
)
from apportion.adapters.kubernetes.decoding.workloads import Template
from apportion.adapters.kubernetes.translation.owners.workload import with_spec


def group_key(namespace: str, name: str) -> str:
    """The value of the label by which both controllers tell one group from another."""
    return sha1(f"{namespace}/{name}".encode(), usedforsecurity=False).hexdigest()


def other_groups(label: str, level: str) -> PodTerm:
    return PodTerm(
        level, LabelSelector({}, (Expression(label, "Exists"),)), mismatch_label_keys=(label,)
    )


def shunning(template: Template, term: PodTerm) -> Template:
    affinity = template.spec.affinity or Affinity()
    repels = affinity.pod_anti_affinity
    repels = replace(repels, required=(*repels.required, term))
    return with_spec(template, affinity=replace(affinity, pod_anti_affinity=repels))
