"""A job's tasks as a tree of the groups that share a domain, and where each group could fit.

Counting can only overstate what fits. For tasks that are all alike it is exact.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from math import inf
from operator import or_
from typing import NamedTuple

from apportion.core.state.affinity.neighbours import Neighbours
from apportion.core.state.affinity.relations import Mark
from apportion.core.state.nodes import NodeSet
from apportion.core.state.work import Work


class Demand(NamedTuple):
    """So many tasks need room on these nodes, each for at least the least that `works` ask."""

    works: tuple[Work, ...]
    nodes: NodeSet
    tasks: int


@dataclass(eq=False)
class Group:
    tasks: list[Work]
    required: list[Mark] = field(default_factory=list)
    preferred: list[Mark] = field(default_factory=list)  # The finest first.
    children: list["Group"] = field(default_factory=list)  # The largest first.
    demands: list[Demand] = field(default_factory=list)
    kinds: list[tuple["Group", int]] = field(default_factory=list)  # Children that are alike.
    kind: int = 0  # Equal for groups that fit the same places.


Places = Callable[[tuple[Work, ...], NodeSet], int]
"""How many tasks that ask the least of what these do would fit on the nodes."""


def has_groups(neighbours: Neighbours, works: Sequence[Work]) -> bool:
    return len(works) > 1 and any(neighbours.ties(work).groups() for work in works)


class Groups:
    """Call `forget` whenever the room on a node changes."""

    def __init__(
        self,
        neighbours: Neighbours,
        works: Sequence[Work],
        allowed: Callable[[Work], NodeSet],
        places: Places,
    ) -> None:
        self._neighbours, self._places = neighbours, places
        self._counts: dict[NodeSet, dict[Hashable, int]] = defaultdict(dict)
        self._changed: NodeSet = 0
        self._kinds: dict[Hashable, int] = {}
        self.root = Group(list(works))
        self.paths = {work: [self.root] for work in works}  # From the root to the least group.
        for group in sorted(self._gather(works), key=lambda group: -len(group.tasks)):
            self._nest(group)
        firsts: dict[Hashable, Work] = {}
        kinds = {w: (firsts.setdefault(frozenset(w.request.items()), w), allowed(w)) for w in works}
        self._describe(self.root, kinds)

    def _gather(self, works: Sequence[Work]) -> Iterator[Group]:
        sharers: dict[tuple[Mark, bool], list[Work]] = defaultdict(list)
        for work in works:
            for bond in self._neighbours.ties(work).groups():
                sharers[bond].append(work)
        groups: dict[tuple[Work, ...], Group] = {}
        for (mark, required), tasks in sharers.items():
            group = groups.setdefault(tuple(tasks), Group(tasks))
            (group.required if required else group.preferred).append(mark)
        for group in groups.values():
            group.preferred.sort(key=lambda mark: -len(mark.topology.domains))
            yield group

    def _nest(self, group: Group) -> None:
        """A group that cuts across others is left out. Its marks still bind each task."""
        parent = self.paths[group.tasks[0]][-1]
        if len(group.tasks) == len(self.root.tasks):
            self.root.required, self.root.preferred = group.required, group.preferred
        elif all(self.paths[work][-1] is parent for work in group.tasks):
            parent.children.append(group)
            for work in group.tasks:
                self.paths[work].append(group)

    def _describe(self, group: Group, kinds: dict[Work, tuple[Work, NodeSet]]) -> None:
        counts = Counter(kinds[work] for work in group.tasks)
        demands = [Demand((work,), nodes, count) for (work, nodes), count in counts.items()]
        for resource in sorted({resource for work, _ in counts for resource in work.request}):
            if len(asking := [kind for kind in counts if resource in kind[0].request]) > 1:
                works = tuple(dict.fromkeys(work for work, _ in asking))
                nodes = reduce(or_, (nodes for _, nodes in asking))
                demands.append(Demand(works, nodes, sum(counts[kind] for kind in asking)))
        group.demands = list(dict.fromkeys(demands))
        alike: dict[int, list[Group]] = defaultdict(list)
        for child in group.children:
            self._describe(child, kinds)
            alike[child.kind].append(child)
        group.kinds = [(each[0], len(each)) for each in alike.values()]
        signature = (
            frozenset(counts.items()),
            frozenset(m if self._neighbours.present(m) else m.topology for m in group.required),
            frozenset((kind, len(each)) for kind, each in alike.items()),
        )
        group.kind = self._kinds.setdefault(signature, len(self._kinds))

    def in_order(self, works: Sequence[Work]) -> list[Work]:
        """Each group's tasks in a row, and otherwise as given."""
        ranks: dict[Group, int] = {}
        pending = [self.root]
        while pending:
            ranks[group := pending.pop()] = len(ranks)
            pending += reversed(group.children)
        last = len(ranks)
        return sorted(works, key=lambda work: [*(ranks[g] for g in self.paths[work]), last])

    def is_free(self, group: Group) -> bool:
        """Whether it has yet to choose one of the domains that it requires."""
        return not all(map(self._neighbours.present, group.required))

    def split(self, mark: Mark, nodes: NodeSet) -> list[NodeSet]:
        """The domains open to the tasks with this mark, as far as they lie in `nodes`."""
        if self._neighbours.present(mark):
            return list(filter(None, [nodes & self._neighbours.occupied(mark)]))
        return mark.topology.within(nodes)

    def domains(self, group: Group, nodes: NodeSet) -> list[NodeSet]:
        parts = [nodes]
        for mark in group.required:
            parts = [part for whole in parts for part in self.split(mark, whole)]
        return parts

    def holding(self, group: Group, nodes: NodeSet) -> list[NodeSet]:
        return [part for part in self.domains(group, nodes) if self.copies(group, part)]

    def copies(self, group: Group, domain: NodeSet) -> int:
        """How many such groups one of its domains has room for."""
        most = self.room(group, domain)
        for child, count in group.kinds if most >= 1 else ():
            most = min(
                most, sum(self.copies(child, d) for d in self.domains(child, domain)) // count
            )
        return int(most)

    def room(self, group: Group, nodes: NodeSet) -> float:
        """As `copies`, but with the fraction and regardless of the groups within."""
        if self._changed:
            for stale in [each for each in self._counts if each & self._changed]:
                del self._counts[stale]
            self._changed = 0
        least = inf
        for demand in group.demands:
            counts = self._counts[usable := nodes & demand.nodes]
            if demand.works not in counts:
                counts[demand.works] = self._places(demand.works, usable)
            least = min(least, counts[demand.works] / demand.tasks)
        return least

    def forget(self, node: int) -> None:
        self._changed |= 1 << node
