"""The domains in which a gang's groups are tried."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from operator import or_

import numpy as np

from apportion.core.state.affinity.groups import Group, Groups, has_groups
from apportion.core.state.affinity.relations import POOLS
from apportion.core.state.draft import Draft
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet, contains
from apportion.core.state.work import Work
from apportion.solver.placement.scopes import within_limits
from apportion.solver.problem.node_arrays import NodeArrays, copies
from apportion.solver.problem.node_table import Ints

Floor = tuple[float, int]
"""The lowest rank that a group's dearest victims could have, and the fewest of that rank."""

Pricing = Callable[[Group, Sequence[NodeSet]], Sequence[Floor]]


class Domains:
    """For each of `choices`, call `begin`, then `of` and `place` task by task, and `end`.

    The choices are for the group that has most of the tasks. Every other takes its best domain.
    """

    def __init__(
        self,
        draft: Draft,
        arrays: NodeArrays,
        job: Job,
        scope: NodeSet,
        evicting: tuple[Ints, Pricing] | None = None,
    ) -> None:
        """`evicting` is what victims could free on each node, and their price."""
        self._draft, self._arrays, self._job, self._scope = draft, arrays, job, scope
        self._pricing = evicting[1] if evicting else None
        self._freed = evicting[0] if evicting else 0
        self._placed: list[tuple[Work, int]] = []
        self._chosen: dict[Group | None, NodeSet] = {}
        self._floors: dict[Hashable, dict[NodeSet, Floor]] = {}  # By kind of group.
        self._groups: Groups | None = None
        self.main: Group | None = None
        if has_groups(draft.neighbours, job.tasks):
            self._groups = Groups(draft.neighbours, job.tasks, draft.state.eligible, self._places)
            self.main = main_group(self._groups.root)

    @cached_property
    def _rooms(self) -> Ints:
        return self._arrays.free + self._freed

    def choices(self) -> Iterable[NodeSet]:
        """Without victims the tightest comes first; with them, the likely cheapest."""
        if len(self._job.tasks) > 1 and not self._holds_enough():
            return []
        if self._groups and self.main and (self.main.required or self.main.preferred):
            return _distinct(self._ranked(self._groups, self.main, self._scope))
        if (enclosures := self._draft.neighbours.enclosures(self._job.tasks)) is None:
            return [self._scope]
        arrays, free = self._arrays, np.maximum(self._arrays.free, 0)
        asked = arrays.vectors(self._job.tasks).sum(axis=0)
        most = np.maximum(self._rooms, 0)
        within = (part & self._scope for part in enclosures)
        roomy = [part for part in within if (most[arrays.mask(part)].sum(axis=0) >= asked).all()]

        def plenty(part: NodeSet) -> float:
            return float((free[arrays.mask(part)].sum(axis=0)[asked > 0] / asked[asked > 0]).min())

        return sorted(roomy, key=plenty, reverse=self._pricing is not None)

    def floor(self, choice: NodeSet) -> Floor | None:
        """On the victims that it would take, if the gang has to choose a domain."""
        return self._floors.get(self.main.kind, {}).get(choice) if self.main else None

    def in_order(self, works: Sequence[Work]) -> Sequence[Work]:
        """Pod affinity and spread are judged in the order that the job has."""
        if not self._groups or any(w.constraints.affinity or w.constraints.spread for w in works):
            return works
        return self._groups.in_order(works)

    def begin(self, choice: NodeSet) -> None:
        self._chosen = {self.main: choice}

    def end(self) -> None:
        while self._placed:
            self._count(*self._placed.pop(), -1)

    def of(self, work: Work) -> NodeSet:
        if not (groups := self._groups):
            return self._chosen[None]
        nodes = self._scope
        for group in groups.paths[work]:
            if group not in self._chosen:
                self._chosen[group] = next(self._ranked(groups, group, nodes), 0)
            nodes &= self._chosen[group]
        return nodes

    def place(self, work: Work, node: int) -> None:
        if self._groups:
            self._placed.append((work, node))
            self._count(work, node, 1)

    def _count(self, work: Work, node: int, times: int) -> None:
        self._rooms[node] -= self._arrays.vector(work) * times
        if self._groups:
            self._groups.forget(node)
        for known in self._floors.values():
            for stale in [nodes for nodes in known if contains(nodes, node)]:
                del known[stale]

    def _places(self, works: tuple[Work, ...], nodes: NodeSet) -> int:
        request = self._arrays.vectors(works).min(axis=0)
        places = copies(request, self._rooms[self._arrays.mask(nodes)])
        return int(np.minimum(places, 2**31).sum())

    def _holds_enough(self) -> bool:
        """Whether there are places for each role of a gang, were it alone."""
        if self._groups:
            return bool(self._groups.holding(self._groups.root, self._scope))
        eligible = self._draft.state.nodes.eligible
        return all(
            self._places(role[:1], eligible(role[0].constraints) & self._scope) >= len(role)
            for role in self._job.roles
        )

    def _ranked(self, groups: Groups, group: Group, nodes: NodeSet) -> Iterator[NodeSet]:
        if _is_pooled(group) and not self._pricing:
            nodes &= sum(within_limits(self._draft, group.tasks))
        domains = groups.holding(group, nodes)
        if _is_pooled(group) and len(group.required) == 1 and group is not self.main:
            domains = [sum(domains)]  # Its first task then goes by its tenant's order of pools.
        if self._pricing:  # A preference is not worth a victim.
            known = self._floors.setdefault(group.kind, {})
            if group.required and (fresh := [each for each in domains if each not in known]):
                known.update(zip(fresh, self._pricing(group, fresh), strict=True))
            yield from sorted(domains, key=lambda each: known.get(each, ()))
            return
        gang = self._job.gang if group is self.main else None
        wanted = len(gang.waiting) / len(self._job.tasks) if gang else 1
        for mark in group.preferred:
            parts = (part for domain in domains for part in groups.split(mark, domain))
            roomy = [part for part in parts if groups.copies(group, part)]
            yield from _tightest(groups, group, roomy, wanted)
        yield from _tightest(groups, group, domains, wanted)
        yield from domains


def _tightest(
    groups: Groups, group: Group, domains: list[NodeSet], wanted: float
) -> Iterator[NodeSet]:
    """First those with room for the group `wanted` times, since its extras must follow it.

    Each is cut down to the fewest of the smaller domains that the group prefers.
    """
    rooms = {domain: groups.room(group, domain) for domain in domains}
    for nodes in sorted(domains, key=lambda each: (-min(rooms[each], wanted), rooms[each])):
        fewest = nodes
        for mark in reversed(group.preferred):
            parts = sorted(groups.split(mark, fewest), key=lambda part: -groups.room(group, part))
            enough = (each for each in accumulate(parts, or_) if groups.copies(group, each))
            fewest = next(enough, fewest)
        yield fewest


def _distinct(choices: Iterable[NodeSet]) -> Iterator[NodeSet]:
    seen = set()
    for choice in choices:
        if choice not in seen:
            seen.add(choice)
            yield choice


def main_group(root: Group) -> Group:
    """The whole job, or else its workers where a launcher is outside their domain."""
    if root.required or root.preferred or not root.children:
        return root
    largest = root.children[0]
    is_most = 2 * len(largest.tasks) >= len(root.tasks)
    return largest if is_most and not _is_pooled(largest) else root


def _is_pooled(group: Group) -> bool:
    return any(mark.topology.key == POOLS for mark in group.required)
