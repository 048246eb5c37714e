"""Constraints between tasks (ports, affinity, spread), reduced to marks on topology domains.

A placed task leaves its marks on its domains. Every rule between tasks is then a question
about one mark: is it absent here, is it present here, how often is it here?
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Literal

from msgspec.structs import replace

from apportion.core.state.nodes import NOWHERE, Nodes, NodeSet, members
from apportion.core.state.work import Work
from apportion.spec.model.amounts import is_device, is_volume_count
from apportion.spec.model.constraints import (
    ANY_ADDRESS,
    NODE_NAME,
    AffinityTerm,
    Spread,
    TaskSelector,
)

NO_DOMAIN = -1
POOLS = "$pool"  # The key of a topology whose domains are pools. No label can be spelt so.

_NAME = attrgetter("name")
_GANG_WEIGHT = 100  # The most that a preferred affinity can have.


class Topology:
    """Some nodes, in domains that do not overlap. `key` says what a domain is."""

    def __init__(self, nodes: Nodes, key: str, domains: Iterable[NodeSet]) -> None:
        self.key = key
        self.domains = list(filter(None, domains))
        self.covered: NodeSet = sum(self.domains)
        self.by_node = [NO_DOMAIN] * len(nodes.all)
        for domain, group in enumerate(self.domains):
            for node in members(group):
                self.by_node[node] = domain

    def domain(self, node: int) -> int:
        return NO_DOMAIN if node == NOWHERE else self.by_node[node]

    def within(self, nodes: NodeSet) -> list[NodeSet]:
        """What these nodes have of each domain, where that is anything."""
        parts, left = [], nodes & self.covered
        while left:
            parts.append(left & self.domains[self.by_node[(left & -left).bit_length() - 1]])
            left ^= parts[-1]
        return parts


@dataclass(frozen=True, eq=False, slots=True)
class Mark:
    kind: Literal["port", "anti-affinity", "affinity", "count", "gang"]
    topology: Topology
    for_volume: bool = False


@dataclass(frozen=True, slots=True)
class Skew:
    mark: Mark
    max_skew: int
    min_domains: int


@dataclass(frozen=True, slots=True)
class Ties:
    """All that links one task to others. Avoidance is mutual: each side avoids the other's mark."""

    leaves: tuple[Mark, ...] = ()
    avoids: tuple[Mark, ...] = ()
    needs: tuple[Mark, ...] = ()
    skews: tuple[Skew, ...] = ()
    likes: tuple[tuple[int, Mark], ...] = ()
    spreads: tuple[Mark, ...] = ()

    def need_groups(self) -> list[list[Mark]]:
        """The first of its kind needs no neighbour. That is judged for each of these apart."""
        gangs = [[mark] for mark in self.needs if mark.kind == "gang"]
        return [[mark for mark in self.needs if mark.kind != "gang"], *gangs]

    def groups(self) -> list[tuple[Mark, bool]]:
        """The mark of each group with which it shares a domain, and whether it has to."""
        required = [(mark, True) for mark in self.needs if mark.kind == "gang"]
        return required + [(mark, False) for _, mark in self.likes if mark.kind == "gang"]

    @property
    def order_matters(self) -> bool:
        """Whether placing another task can give this one a place that it lacked."""
        return bool(self.needs or self.skews)


UNTIED = Ties()


@dataclass(slots=True)
class _Gathered:
    leaves: list[Mark] = field(default_factory=list)
    avoids: list[Mark] = field(default_factory=list)
    needs: list[Mark] = field(default_factory=list)
    skews: list[Skew] = field(default_factory=list)
    likes: list[tuple[int, Mark]] = field(default_factory=list)
    spreads: list[Mark] = field(default_factory=list)

    def frozen(self) -> Ties:
        return Ties(
            tuple(dict.fromkeys(self.leaves)),
            tuple(dict.fromkeys(self.avoids)),
            tuple(self.needs),
            tuple(self.skews),
            tuple(self.likes),
            tuple(self.spreads),
        )


def is_tying(work: Work) -> bool:
    """Whether a task can tie itself to others. Any task can be tied by one that does."""
    own = work.constraints
    is_tied = own.host_ports or own.anti_affinity or own.together
    return bool(is_tied) or _seeks(work) or _has_topology(work)


def find_ties(works: Collection[Work], tying: Sequence[Work], nodes: Nodes) -> dict[Work, Ties]:
    """The ties that bear on some waiting task. A task without any is left out."""
    builder = _Builder(works, tying, nodes)
    builder.tie_ports()
    builder.tie_anti_affinity()
    builder.tie_together()
    builder.tie_gangs()
    for work in filter(_seeks, tying):
        builder.tie_waiting(work)
    return {work: gathered.frozen() for work, gathered in builder.ties.items()}


def _seeks(work: Work) -> bool:
    own = work.constraints
    wishes = own.affinity or own.spread or own.preferred_spread or own.preferred_neighbours
    return bool(wishes) and not work.task.node


def _has_topology(work: Work) -> bool:
    terms = work.terms
    return bool(
        work.task.gang
        and (terms.required_topology or terms.preferred_topology or keeps_to_one_pool(work))
    )


def keeps_to_one_pool(work: Work) -> bool:
    return bool(work.tenant.terms.one_pool_per_role and work.tenant.pools)


def _role(work: Work) -> Hashable:
    """Equal members of a gang are still equal when each has its own volume."""
    own = work.constraints
    filters = tuple(each for each in own.node_filters if each.origin != "volume")
    shunned = tuple(term for term in own.anti_affinity if not _is_synthetic(term))
    rules = replace(
        own, node_filters=filters, anti_affinity=shunned, together=(), preferred_nodes=()
    )
    request = frozenset(each for each in work.request.items() if not is_volume_count(each[0]))
    return work.tenant, work.class_name, request, rules


def _is_synthetic(term: AffinityTerm) -> bool:
    """Whether it selects by a label that no pod can be given, as for a volume that one may use."""
    return any(each.key.startswith("$") for each in term.tasks.labels)


class _Finder:
    """Finds the tasks that a selector matches without testing them all."""

    def __init__(self, works: Collection[Work]) -> None:
        self._works = works
        self._by_label: dict[str, dict[str | None, list[Work]]] = {}

    def matching(self, selector: TaskSelector) -> list[Work]:
        candidates: Iterable[Work] = self._works
        if listed := next((each for each in selector.labels if each.operator == "In"), None):
            index = self._index(listed.key)
            candidates = [w for value in dict.fromkeys(listed.values) for w in index.get(value, ())]
        found = (w for w in candidates if selector.matches(w.task.namespace, w.task.labels))
        return sorted(found, key=_NAME)

    def _index(self, key: str) -> dict[str | None, list[Work]]:
        if key not in self._by_label:
            index = self._by_label[key] = defaultdict(list)
            for work in self._works:
                index[work.task.labels.get(key)].append(work)
        return self._by_label[key]


class _Builder:
    def __init__(self, works: Collection[Work], tying: Sequence[Work], nodes: Nodes) -> None:
        self.ties: dict[Work, _Gathered] = defaultdict(_Gathered)
        self._works, self._tying, self._nodes = works, tying, nodes
        self._everyone = _Finder(works)
        self._waiting = _Finder([work for work in works if not work.task.node])
        self._topologies: dict[tuple[str, NodeSet], Topology] = {}
        self._by_pool: dict[tuple[str, ...], Topology] = {}
        self._marks: dict[Hashable, Mark] = {}

    def tie_ports(self) -> None:
        users: dict[tuple[int, str], dict[str, list[Work]]] = defaultdict(lambda: defaultdict(list))
        for work in self._tying:
            for port in work.constraints.host_ports:
                users[port.port, port.protocol][port.address].append(work)
        for by_address in users.values():
            if all(work.task.node for works in by_address.values() for work in works):
                continue
            marks = {address: Mark("port", self._topology(NODE_NAME)) for address in by_address}
            for address, works in by_address.items():
                rivals = [other for other in marks if ANY_ADDRESS in (address, other)]
                for work in works:
                    self.ties[work].leaves.append(marks[address])
                    self.ties[work].avoids += [marks[each] for each in (address, *rivals)]

    def tie_anti_affinity(self) -> None:
        owners: dict[AffinityTerm, list[Work]] = defaultdict(list)
        for work in self._tying:
            for term in work.constraints.anti_affinity:
                owners[term].append(work)
        for term, works in owners.items():
            finder = self._waiting if all(work.task.node for work in works) else self._everyone
            if not (matched := finder.matching(term.tasks)):
                continue
            topology = self._topology(term.topology_key)
            owned, met = (Mark("anti-affinity", topology, _is_synthetic(term)) for _ in range(2))
            for side, own, other in ((works, owned, met), (matched, met, owned)):
                for work in side:
                    self.ties[work].leaves.append(own)
                    self.ties[work].avoids.append(other)

    def tie_together(self) -> None:
        groups: dict[tuple[str, str, str], dict[Work, bool]] = defaultdict(dict)
        for work in self._tying:
            for each in () if work.task.terminating else work.constraints.together:
                group = groups[work.task.namespace, each.group, each.key]
                group[work] = each.required or group.get(work, False)
        for (_, _, key), group in groups.items():
            self._tie_group(key, group)

    def _tie_group(self, key: str, required: Mapping[Work, bool]) -> None:
        """Sharing a domain is an affinity of each member for the others."""
        if waiting := [work for work in required if not work.task.node]:
            mark = Mark("gang", self._topology(key))
            for work in required:
                self.ties[work].leaves.append(mark)
            for work in waiting:
                if required[work]:
                    self.ties[work].needs.append(mark)
                else:
                    self.ties[work].likes.append((_GANG_WEIGHT, mark))

    def tie_gangs(self) -> None:
        """What a class or a tenant asks of its gangs."""
        gangs: dict[str, list[Work]] = defaultdict(list)
        names = {work.task.gang for work in self._tying if _has_topology(work)}
        members = [work for work in self._works if work.task.gang in names] if names else []
        for work in sorted(members, key=_NAME):
            if work.task.gang and not work.task.terminating:
                gangs[work.task.gang].append(work)
        for works in gangs.values():
            if all(work.task.node for work in works):
                continue
            # A launcher or a head sends no gradients, and often has no node among the others.
            near = [work for work in works if any(map(is_device, work.request))] or works
            required = {work.terms.required_topology for work in works}
            keys = required | {work.terms.preferred_topology for work in works}
            for key in sorted(filter(None, keys)):
                self._tie_group(key, dict.fromkeys(near, key in required))
            self._tie_roles(works)

    def _tie_roles(self, members: Sequence[Work]) -> None:
        """A role that keeps to one pool is a gang whose domains are its tenant's pools."""
        marks: dict[Hashable, Mark] = {}
        for work in filter(keeps_to_one_pool, members):
            if (pools := work.tenant.pools) not in self._by_pool:
                listed = self._nodes.in_order(pools)[:-1]
                self._by_pool[pools] = Topology(self._nodes, POOLS, listed)
            mark = marks.setdefault(_role(work), Mark("gang", self._by_pool[pools]))
            self.ties[work].leaves.append(mark)
            if not work.task.node:
                self.ties[work].needs.append(mark)

    def tie_waiting(self, work: Work) -> None:
        constraints = work.constraints
        # One neighbour has to match every affinity term at once.
        wanted = tuple(term.tasks for term in constraints.affinity)
        for term in constraints.affinity:
            topology = self._topology(term.topology_key)
            self.ties[work].needs.append(self._mark("affinity", wanted, topology))
        for spread in constraints.spread:
            mark = self._spread_mark(work, spread, constraints.spread)
            self.ties[work].skews.append(Skew(mark, spread.max_skew, spread.min_domains))
        for spread in constraints.preferred_spread:
            self.ties[work].spreads.append(self._spread_mark(work, spread, (spread,)))
        for weight, term in constraints.preferred_neighbours:
            mark = self._mark("count", (term.tasks,), self._topology(term.topology_key))
            self.ties[work].likes.append((weight, mark))

    def _spread_mark(self, work: Work, spread: Spread, siblings: Sequence[Spread]) -> Mark:
        nodes, constraints = self._nodes, work.constraints
        scope = nodes.everything
        for sibling in siblings:
            scope &= self._topology(sibling.topology_key).covered
        if spread.honours_filters:
            scope &= nodes.without(nodes.filtered_out(constraints))
        if spread.honours_taints:
            scope &= nodes.without(nodes.untolerated(constraints))
        return self._mark("count", (spread.tasks,), self._topology(spread.topology_key, scope))

    def _mark(
        self,
        kind: Literal["affinity", "count"],
        selectors: tuple[TaskSelector, ...],
        topology: Topology,
    ) -> Mark:
        key = (kind, selectors, topology)
        if key not in self._marks:
            mark = self._marks[key] = Mark(kind, topology)
            for work in self._everyone.matching(selectors[0]):
                if all(each.matches(work.task.namespace, work.task.labels) for each in selectors):
                    self.ties[work].leaves.append(mark)
        return self._marks[key]

    def _topology(self, key: str, scope: NodeSet | None = None) -> Topology:
        scope = self._nodes.everything if scope is None else scope
        if (key, scope) not in self._topologies:
            groups = self._nodes.by_value(key).items()
            domains = (group & scope for value, group in groups if value is not None)
            self._topologies[key, scope] = Topology(self._nodes, key, domains)
        return self._topologies[key, scope]
