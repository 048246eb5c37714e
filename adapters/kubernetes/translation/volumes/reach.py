"""The nodes from which a volume can be used, or for which one can be made."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property

from apportion.adapters.kubernetes.decoding.storage import PersistentVolume, StorageClass
from apportion.adapters.kubernetes.translation.selectors import LabelIndex, node_terms
from apportion.spec.model.cluster import Node
from apportion.spec.model.constraints import NODE_NAME, ZONE, NodeFilter, Requirement, Selector

Reach = frozenset[str]

ANYWHERE: tuple[Selector, ...] = ((),)

_REGION = "topology.kubernetes.io/region"
_CURRENT_LABEL = {
    ZONE: ZONE,
    _REGION: _REGION,
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
}
_IN_NO_ZONE = tuple(Requirement(key, "DoesNotExist") for key in _CURRENT_LABEL)


def volume_filters(volume: PersistentVolume) -> Iterator[NodeFilter]:
    """Raises FieldError."""
    if (required := volume.spec.node_affinity.required) is not None:
        yield NodeFilter("volume", node_terms(required, "spec.nodeAffinity.required"))
    for key, current in _CURRENT_LABEL.items():
        zones = tuple(zone.strip() for zone in volume.metadata.labels.get(key, "").split("__"))
        if not all(zones):
            continue
        # As in kube-scheduler, a node in no zone passes, and a new label stands in for the old.
        choices = [(Requirement(key, "In", zones),), _IN_NO_ZONE]
        if key != current:
            choices.append((Requirement(key, "DoesNotExist"), Requirement(current, "In", zones)))
        yield NodeFilter("volume", tuple(choices))


def provisioned_on(storage: StorageClass) -> tuple[Selector, ...]:
    """The class can make a volume for a node that any of these matches."""
    if storage.provisioner in ("", "kubernetes.io/no-provisioner"):
        return ()
    terms = (
        tuple(Requirement(each.key, "In", each.values) for each in term.match_label_expressions)
        for term in storage.allowed_topologies
    )
    return tuple(filter(None, terms)) if storage.allowed_topologies else ANYWHERE


def among(nodes: Reach) -> Selector:
    return (Requirement(NODE_NAME, "In", tuple(sorted(nodes))),)


class Reaches:
    """Finds the nodes that pass filters. Equal filters get the same set."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self.nodes, self.everything = nodes, frozenset(nodes)
        self._known: dict[tuple[NodeFilter, ...], Reach] = {}
        self._domains: dict[str, Counter[str | None]] = {}

    @cached_property
    def _index(self) -> LabelIndex[str]:
        return LabelIndex(({**n.labels, NODE_NAME: name}, name) for name, n in self.nodes.items())

    def domains(self, key: str) -> Counter[str | None]:
        """How many nodes have each value of a label."""
        if key not in self._domains:
            self._domains[key] = Counter(node.labels.get(key) for node in self.nodes.values())
        return self._domains[key]

    def is_whole(self, reach: Reach, key: str) -> bool:
        """Whether it is made of whole domains of a label."""
        values = Counter(self.nodes[name].labels.get(key) for name in reach)
        return None not in values and all(n == self.domains(key)[v] for v, n in values.items())

    def of(self, *filters: NodeFilter) -> Reach:
        if filters not in self._known:
            reach = self.everything
            for each in filters:
                reach &= {name for selector in each.any_of for name in self._index.select(selector)}
            self._known[filters] = reach
        return self._known[filters]
