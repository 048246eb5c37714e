"""A pod's selectors, tolerations, ports, affinity and spread, as Constraints."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from apportion.adapters.fields import FieldError, show
from apportion.adapters.kubernetes.decoding import objects
from apportion.adapters.kubernetes.decoding.inventory import Inventory
from apportion.adapters.kubernetes.translation.namespaces import Namespaces
from apportion.adapters.kubernetes.translation.selectors import (
    equalities,
    label_selector,
    node_term,
    node_terms,
)
from apportion.spec.model.constraints import (
    ANY_ADDRESS,
    AffinityTerm,
    Constraints,
    HostPort,
    Labels,
    NodeFilter,
    Requirement,
    Selector,
    Spread,
    TaskSelector,
    Together,
    Toleration,
)
from apportion.spec.output.units import show_names

_NO_TASKS = TaskSelector(frozenset(), ())
_NO_AFFINITY = objects.Affinity()

_encode = msgspec.json.Encoder().encode


class Placement(NamedTuple):
    constraints: Constraints
    unsupported: tuple[str, ...]


class Placements:
    """Translates each distinct set of constraints once, so that equal pods share it."""

    def __init__(self, inventory: Inventory, namespaces: Namespaces) -> None:
        self._inventory, self._namespaces = inventory, namespaces
        self._by_text: dict[bytes, Placement] = {}
        self._shared: dict[Constraints, Constraints] = {}

    def of(self, namespace: str, labels: Labels, spec: objects.PodSpec) -> Placement:
        spread, ports = spec.topology_spread_constraints, _host_ports(spec)
        context = (namespace, _labels_used(labels, spec)) if spec.affinity or spread else None
        key = _encode((spec.node_selector, spec.tolerations, spec.affinity, spread, ports, context))
        if (placement := self._by_text.get(key)) is None:
            translation = _Translation(self._inventory, self._namespaces, namespace, labels)
            constraints = self._share(translation.constraints(spec, ports))
            placement = self._by_text[key] = Placement(constraints, tuple(translation.unsupported))
        return placement

    def with_groups(self, constraints: Constraints, together: tuple[Together, ...]) -> Constraints:
        return self._share(replace(constraints, together=together))

    def _share(self, constraints: Constraints) -> Constraints:
        return self._shared.setdefault(constraints, constraints)


def _labels_used(labels: Labels, spec: objects.PodSpec) -> list[str | None]:
    keys = [key for each in spec.topology_spread_constraints for key in each.match_label_keys]
    for term in spec.affinity.pod_terms() if spec.affinity else ():
        keys += term.match_label_keys + term.mismatch_label_keys
    return [labels.get(key) for key in keys]


def _host_ports(spec: objects.PodSpec) -> tuple[HostPort, ...]:
    containers = spec.containers
    if spec.init_containers:
        containers += tuple(c for c in spec.init_containers if c.restart_policy == "Always")
    ports: dict[HostPort, None] = {}
    for container in containers:
        for port in container.ports:
            if number := port.host_port or (port.container_port if spec.host_network else 0):
                ports[HostPort(number, port.protocol or "TCP", port.host_ip or ANY_ADDRESS)] = None
    return tuple(ports)


class _Translation:
    def __init__(
        self, inventory: Inventory, namespaces: Namespaces, namespace: str, labels: Labels
    ) -> None:
        self._inventory = inventory
        self._namespaces, self._namespace, self._labels = namespaces, namespace, labels
        self.unsupported: list[str] = []

    def constraints(self, spec: objects.PodSpec, ports: tuple[HostPort, ...]) -> Constraints:
        affinity = spec.affinity or _NO_AFFINITY
        attracts, repels = affinity.pod_affinity, affinity.pod_anti_affinity
        return Constraints(
            node_filters=tuple(_node_filters(spec.node_selector, affinity.node_affinity)),
            tolerations=tuple(dict.fromkeys(self._tolerations(spec.tolerations))),
            host_ports=ports,
            affinity=tuple(self._required(attracts, "podAffinity")),
            anti_affinity=tuple(self._required(repels, "podAntiAffinity")),
            spread=tuple(self._spread(spec, "DoNotSchedule")),
            preferred_nodes=tuple(_preferred_nodes(affinity.node_affinity)),
            preferred_neighbours=(
                *self._preferred(attracts, "podAffinity", 1),
                *self._preferred(repels, "podAntiAffinity", -1),
            ),
            preferred_spread=tuple(self._spread(spec, "ScheduleAnyway")),
        )

    def _tolerations(self, tolerations: tuple[objects.Toleration, ...]) -> Iterator[Toleration]:
        for index, each in enumerate(tolerations):
            field = f"spec.tolerations[{index}]"
            if each.operator in ("Gt", "Lt"):
                self.unsupported.append(f"{field}.operator: {each.operator} is not evaluated")
            elif each.operator != "Exists":
                if not each.key:
                    fix = "give one, or write `operator: Exists` to tolerate every taint"
                    raise FieldError(f"{field}.key", "is missing", fix)
                yield Toleration(each.key, each.value, each.effect)
            elif each.value:
                cause = f"Exists takes no value, but has {show(each.value)}"
                raise FieldError(f"{field}.value", cause, "remove it, or write `operator: Equal`")
            else:
                yield Toleration(each.key, None, each.effect)

    def _required(self, side: objects.PodAffinity, name: str) -> Iterator[AffinityTerm]:
        for index, term in enumerate(side.required):
            field = f"spec.affinity.{name}.{objects.REQUIRED}[{index}]"
            tasks, undecided = self._tasks(term, field)
            if undecided:
                lack = f"lacks the labels of namespace {show_names(sorted(undecided))}"
                cause = self._inventory.missing(lack, "namespaces")
                self.unsupported.append(f"{field}.namespaceSelector: {cause}")
                # For a bound pod, keeping too many away is the safe error.
                tasks = TaskSelector(None, tasks.labels)
            yield AffinityTerm(tasks, term.topology_key)

    def _preferred(
        self, side: objects.PodAffinity, name: str, sign: int
    ) -> Iterator[tuple[int, AffinityTerm]]:
        for index, weighted in enumerate(side.preferred):
            term = weighted.pod_affinity_term
            field = f"spec.affinity.{name}.{objects.PREFERRED}[{index}].podAffinityTerm"
            tasks, _ = self._tasks(term, field)
            yield sign * weighted.weight, AffinityTerm(tasks, term.topology_key)

    def _tasks(self, term: objects.PodTerm, field: str) -> tuple[TaskSelector, frozenset[str]]:
        """The tasks that a term selects, and the namespaces of which that cannot be told."""
        if term.label_selector is None:
            return _NO_TASKS, frozenset()
        selector = self._narrowed(
            label_selector(term.label_selector, f"{field}.labelSelector"),
            term.match_label_keys,
            term.mismatch_label_keys,
        )
        listed = frozenset(term.namespaces)
        if term.namespace_selector is None:
            return TaskSelector(listed or frozenset((self._namespace,)), selector), frozenset()
        if not (wanted := label_selector(term.namespace_selector, f"{field}.namespaceSelector")):
            return TaskSelector(None, selector), frozenset()
        picked, undecided = self._namespaces.select(wanted)
        return TaskSelector(listed | picked, selector), undecided - listed

    def _narrowed(
        self, selector: Selector, same: tuple[str, ...], different: tuple[str, ...] = ()
    ) -> Selector:
        """The API server may have merged these keys in already, so repeats are dropped."""
        own = self._labels
        matches = (Requirement(key, "In", (own[key],)) for key in same if key in own)
        mismatches = (Requirement(key, "NotIn", (own[key],)) for key in different if key in own)
        return tuple(dict.fromkeys((*selector, *matches, *mismatches)))

    def _spread(self, spec: objects.PodSpec, when_unsatisfiable: str) -> Iterator[Spread]:
        for index, each in enumerate(spec.topology_spread_constraints):
            if each.when_unsatisfiable != when_unsatisfiable:
                continue
            tasks = _NO_TASKS  # For spread, an empty selector counts no pod either.
            if each.label_selector is not None:
                field = f"spec.topologySpreadConstraints[{index}].labelSelector"
                selector = label_selector(each.label_selector, field)
                if selector := self._narrowed(selector, each.match_label_keys):
                    tasks = TaskSelector(frozenset((self._namespace,)), selector)
            yield Spread(
                tasks,
                each.topology_key,
                each.max_skew,
                each.min_domains,
                honours_filters=each.node_affinity_policy == "Honor",
                honours_taints=each.node_taints_policy == "Honor",
            )


def _node_filters(labels: Labels | None, affinity: objects.NodeAffinity) -> Iterator[NodeFilter]:
    if labels:
        yield NodeFilter("nodeSelector", (equalities(labels),))
    if affinity.required is not None:
        field = f"spec.affinity.nodeAffinity.{objects.REQUIRED}"
        yield NodeFilter("node affinity", node_terms(affinity.required, field))


def _preferred_nodes(affinity: objects.NodeAffinity) -> Iterator[tuple[int, Selector]]:
    for index, each in enumerate(affinity.preferred):
        field = f"spec.affinity.nodeAffinity.{objects.PREFERRED}[{index}].preference"
        if selector := node_term(each.preference, field):
            yield each.weight, selector
