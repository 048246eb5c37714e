"""Where a task may run, and where it would rather run. Every record here is hashable."""

import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

Labels = Mapping[str, str]
Operator = Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]

NODE_NAME = "$name"
"""The key by which a requirement tests a node's name. No label can be spelt so."""

WHOLE_CLUSTER = "$cluster"
"""The topology key of which every node has the same value."""

STRONG_PREFERENCE = 10_000
"""The weight of a preference for nodes that outranks packing. Kubernetes' weights end at 100."""

ANY_ADDRESS = "0.0.0.0"
ZONE = "topology.kubernetes.io/zone"

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(Struct, frozen=True):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Whether a label's value, or its absence, meets this requirement."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        have, bound = _int64(value), _int64(self.values[0] if self.values else None)
        if have is None or bound is None:
            return False
        return have > bound if self.operator == "Gt" else have < bound


Selector = tuple[Requirement, ...]
"""Matches when every requirement does, so the empty selector matches everything."""


def selects(selector: Selector, labels: Labels) -> bool:
    return all(each.accepts(labels.get(each.key)) for each in selector)


def _int64(text: str | None) -> int | None:
    if text is None or not _INTEGER.fullmatch(text):
        return None
    return int(text) if -(2**63) <= int(text) < 2**63 else None


class NodeFilter(Struct, frozen=True):
    """Passes a node that any one selector matches; with no selector it passes none."""

    origin: Literal["nodeSelector", "node affinity", "volume"]
    any_of: tuple[Selector, ...]


class Taint(Struct, frozen=True):
    key: str
    value: str = ""
    effect: str = "NoSchedule"


CORDON = Taint("node.kubernetes.io/unschedulable")


class Toleration(Struct, frozen=True):
    """An empty key or effect, or a value of None, is a wildcard."""

    key: str = ""
    value: str | None = None
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.effect in ("", taint.effect)
            and self.value in (None, taint.value)
        )


# Taints by which Kubernetes, an autoscaler or `serve` keeps work off a node.
RESERVED_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "karpenter.sh/unregistered",
    "apportion/",
)


def why_not_grantable(toleration: Toleration) -> str | None:
    """Why a policy cannot give this to pods that lack it, if it cannot."""
    if not toleration.key:
        return "it would tolerate every taint, even that of a cordon"
    if toleration.key.startswith(RESERVED_TAINTS):
        return "that taint marks a node that takes no work"
    if toleration.effect == "NoExecute":
        return "Kubernetes itself refuses or evicts a pod that does not tolerate a NoExecute taint"
    return None


def granted(tolerations: tuple[Toleration, ...]) -> tuple[Toleration, ...]:
    """What a tenant's tolerations add to its pods: only effects that the scheduler enforces."""
    return tuple(
        Toleration(each.key, each.value, effect)
        for each in tolerations
        for effect in ("NoSchedule", "PreferNoSchedule")
        if each.effect in ("", effect) and not why_not_grantable(each)
    )


class QuotaTraits(Struct, frozen=True):
    """What the scopes of a ResourceQuota ask about a pod."""

    class_name: str
    best_effort: bool
    has_deadline: bool
    crosses_namespaces: bool

    def as_labels(self) -> dict[str, str]:
        labels = {
            "BestEffort" if self.best_effort else "NotBestEffort": "",
            "Terminating" if self.has_deadline else "NotTerminating": "",
        }
        if self.crosses_namespaces:
            labels["CrossNamespacePodAffinity"] = ""
        if self.class_name:
            labels["PriorityClass"] = self.class_name
        return labels


class HostPort(Struct, frozen=True):
    port: int
    protocol: str = "TCP"
    address: str = ANY_ADDRESS


class TaskSelector(Struct, frozen=True):
    """Tasks by namespace and label. `namespaces` of None means all; the empty set, none."""

    namespaces: frozenset[str] | None
    labels: Selector

    def matches(self, namespace: str, labels: Labels) -> bool:
        in_scope = self.namespaces is None or namespace in self.namespaces
        return in_scope and selects(self.labels, labels)


class AffinityTerm(Struct, frozen=True):
    tasks: TaskSelector
    topology_key: str


class Spread(Struct, frozen=True):
    tasks: TaskSelector
    topology_key: str
    max_skew: int = 1
    min_domains: int = 1
    honours_filters: bool = True
    honours_taints: bool = False


class Together(Struct, frozen=True):
    """Tasks of one namespace that name the same group and key run in one domain of that key."""

    group: str
    key: str  # A label of nodes.
    required: bool = True
    later: tuple[
        tuple[str, int], ...
    ] = ()  # What its members that are made later will ask, in all.


class Constraints(Struct, frozen=True, cache_hash=True):
    node_filters: tuple[NodeFilter, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    affinity: tuple[AffinityTerm, ...] = ()
    anti_affinity: tuple[AffinityTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    together: tuple[Together, ...] = ()
    # Preferences come as (weight, what); a negative weight is an aversion.
    preferred_nodes: tuple[tuple[int, Selector], ...] = ()
    preferred_neighbours: tuple[tuple[int, AffinityTerm], ...] = ()
    preferred_spread: tuple[Spread, ...] = ()
