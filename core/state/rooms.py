"""Free room by node, and a bounded search for a place for one job in it."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import reduce
from itertools import accumulate
from operator import and_, or_
from typing import Protocol

from apportion.core.state.affinity.groups import Groups, has_groups
from apportion.core.state.affinity.neighbours import Neighbours
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import Nodes, NodeSet, members, node_set
from apportion.core.state.quota.accounts import NODE, Postings
from apportion.core.state.work import Work
from apportion.spec.model.amounts import SLOTS, Amounts, add_to

_SEARCH_STEPS = 2000
_UNLIMITED = 2**62


class HasNodes(Protocol):
    @property
    def nodes(self) -> Nodes: ...


class Rooms:
    """Each node's free amounts under some use, indexed to find the nodes that a request fits."""

    def __init__(self, state: HasNodes, used: Postings) -> None:
        self._nodes, self._used = state.nodes, used
        self._columns: dict[str, tuple[list[int], list[NodeSet]]] = {}
        self._totals: dict[tuple[str, NodeSet], int] = {}

    def free(self, node: int, resource: str) -> int:
        host = self._nodes.all[node]
        size = host.allocatable.get(resource, _UNLIMITED if resource == SLOTS else 0)
        return size - self._used.get((NODE, host.name, resource), 0)

    def having(self, resource: str, amount: int) -> NodeSet:
        levels, at_least = self._column(resource)
        return at_least[bisect_left(levels, amount)]

    def fitting(self, request: Amounts) -> NodeSet:
        nodes = self._nodes.everything
        for resource, amount in request.items():
            nodes &= self.having(resource, amount)
        return nodes

    def roomiest(self, resource: str, among: NodeSet) -> NodeSet:
        _, at_least = self._column(resource)
        level = bisect_left(at_least, True, key=lambda nodes: not nodes & among)
        return at_least[level - 1] & among

    def total(self, resource: str, among: NodeSet) -> int:
        if (resource, among) not in self._totals:
            levels, at_least = self._column(resource)
            self._totals[resource, among] = sum(
                max(0, level) * ((at_least[i] ^ at_least[i + 1]) & among).bit_count()
                for i, level in enumerate(levels)
            )
        return self._totals[resource, among]

    def _column(self, resource: str) -> tuple[list[int], list[NodeSet]]:
        if resource not in self._columns:
            groups: dict[int, NodeSet] = defaultdict(int)
            for node in range(len(self._nodes.all)):
                groups[self.free(node, resource)] |= 1 << node
            levels = sorted(groups)
            at_least = list(accumulate((groups[n] for n in reversed(levels)), or_, initial=0))
            self._columns[resource] = (levels, at_least[::-1])
        return self._columns[resource]


def _kind(work: Work) -> Hashable:
    return frozenset(work.request.items()), work.constraints


class Search:
    """A depth-first search that gives up after a fixed number of steps back."""

    def __init__(
        self,
        rooms: Rooms,
        allowed: Callable[[Work], NodeSet],
        *,
        neighbours: Neighbours | None = None,
        booked: Mapping[int, Amounts] | None = None,
        preference: Callable[[int], int] | None = None,
    ) -> None:
        self._rooms, self._allowed, self._neighbours = rooms, allowed, neighbours
        self._preference = preference
        self._booked: dict[int, dict[str, int]] = defaultdict(dict)
        self._booked.update({node: dict(amounts) for node, amounts in (booked or {}).items()})
        self._scope: NodeSet = -1
        self._groups: Groups | None = None
        self._full: dict[Hashable, NodeSet] = {}  # By kind of task: what `take` has used up.
        self.gave_up = False

    def find(self, job: Job) -> tuple[int, ...] | None:
        """A node for each task. None proves that there is no place, unless `gave_up`."""
        enclosures = self._neighbours.enclosures(job.tasks) if self._neighbours else None
        self._groups, self._scope = None, -1
        if self._neighbours and len(job.roles) > 1 and has_groups(self._neighbours, job.tasks):
            self._groups = Groups(self._neighbours, job.tasks, self._candidates, self._places)
        for self._scope in [-1] if enclosures is None else enclosures:
            if self._passes_counting(job) and (nodes := self._descend(job)):
                return nodes
        return None

    def _descend(self, job: Job) -> tuple[int, ...] | None:
        tasks = list(job.tasks)
        if not any(work.constraints.affinity for work in tasks):
            tasks = self._groups.in_order(tasks) if self._groups else tasks
            tasks.sort(key=lambda work: self._candidates(work).bit_count())
        # Where no order of choices can do better than another, the first dead end is final.
        ties = self._neighbours.ties if self._neighbours else lambda _: None
        alike = len({(_kind(work), ties(work)) for work in tasks}) == 1
        final = alike and (not self._neighbours or self._neighbours.is_simple(tasks[0]))
        chosen: dict[Work, int] = {}
        options = [self._options(tasks[0])]
        retreats = 0
        while options and len(chosen) < len(tasks) and retreats <= (0 if final else _SEARCH_STEPS):
            work = tasks[len(chosen)]
            if (node := next(options[-1], None)) is not None:
                chosen[work] = node
                self._book(work, node, 1)
                options += [self._options(after) for after in tasks[len(chosen) : len(chosen) + 1]]
            else:
                options.pop()
                retreats += 1
                if chosen:
                    self._book(*chosen.popitem(), -1)
        self.gave_up |= retreats > _SEARCH_STEPS
        for work, node in chosen.items():
            self._book(work, node, -1)
        return tuple(chosen[work] for work in job.tasks) if len(chosen) == len(tasks) else None

    def take(self, job: Job) -> tuple[int, ...] | None:
        """As `find`, and the room is then taken for all later jobs. Neighbours are not kept."""
        if nodes := self.find(job):
            for work, node in zip(job.tasks, nodes, strict=True):
                add_to(self._booked[node], work.request)
                # So that the next of its kind does not look again at the nodes that it passed.
                looked_at = self._rooms.fitting(work.request) & (2 << node) - 1
                known = self._full.get(_kind(work), 0)
                passed = members(looked_at & self._allowed(work) & ~known)
                full = (each for each in passed if not self._copies(work, each))
                self._full[_kind(work)] = known | node_set(full)
        return nodes

    def places(self, work: Work) -> int:
        """How many copies of a task there is room for, ties between them aside."""
        return sum(self._copies(work, node) for node in members(self._candidates(work)))

    def _passes_counting(self, job: Job) -> bool:
        """Whether each role would fit, were it alone."""
        if self._groups:
            return bool(self._groups.holding(self._groups.root, self._scope))
        for role in job.roles:
            places = (self._copies(role[0], node) for node in members(self._candidates(role[0])))
            if not any(count >= len(role) for count in accumulate(places)):
                return False
        return True

    def _candidates(self, work: Work) -> NodeSet:
        scope = self._scope & (~self._full.get(_kind(work), 0) if self._full else -1)
        return scope & self._allowed(work) & self._rooms.fitting(work.request)

    def _places(self, works: tuple[Work, ...], nodes: NodeSet) -> int:
        least = reduce(and_, (Counter(work.request) for work in works))
        return sum(self._room_for(least, node) for node in members(nodes))

    def _copies(self, work: Work, node: int) -> int:
        return self._room_for(work.request, node)

    def _room_for(self, request: Amounts, node: int) -> int:
        booked = self._booked.get(node, {})
        fits = (
            (self._rooms.free(node, resource) - booked.get(resource, 0)) // amount
            for resource, amount in request.items()
        )
        return max(0, min(fits, default=_UNLIMITED))

    def _options(self, work: Work) -> Iterator[int]:
        nodes = self._candidates(work)
        if groups := self._groups:
            within = self._scope
            for group in groups.paths[work]:
                domains = groups.holding if groups.is_free(group) else groups.domains
                within = sum(domains(group, within))
            nodes &= within
        for _, closed in self._neighbours.objections(work) if self._neighbours else ():
            nodes &= ~closed
        order = sorted(members(nodes), key=self._preference) if self._preference else members(nodes)
        return (node for node in order if self._copies(work, node))

    def _book(self, work: Work, node: int, times: int) -> None:
        add_to(self._booked[node], work.request, times)
        if self._groups:
            self._groups.forget(node)
        if self._neighbours:
            (self._neighbours.add if times > 0 else self._neighbours.remove)(work, node)
