"""The part that a job's required levels have in its wait."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from functools import cached_property, partial, reduce
from operator import and_

from apportion.core.explain.diagnoses import Diagnosis
from apportion.core.state.affinity.groups import Group, Groups, Places, has_groups
from apportion.core.state.affinity.relations import POOLS, Mark
from apportion.core.state.draft import Draft
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet, members
from apportion.core.state.rooms import Rooms
from apportion.core.state.work import Work
from apportion.spec.output.phrases import LONGEST_LABEL, Phrase, Say
from apportion.spec.output.plan import PendingReason as Reason

_MOST_RESPELT = 100  # Tenants can name new labels without end, and each is compared with all.


class Domains:
    def __init__(self, draft: Draft) -> None:
        self._nodes, self._neighbours = draft.state.nodes, draft.neighbours
        self._near: dict[str, list[str]] = {}

    def unknown_level(self, job: Job) -> Diagnosis | None:
        absent = (mark for mark in self._required(job.tasks) if not mark.topology.covered)
        if (key := next((mark.topology.key for mark in absent), None)) is None:
            return None
        if key not in self._near and len(self._near) < _MOST_RESPELT:
            self._near[key] = get_close_matches(key[:LONGEST_LABEL], self._labels, n=1)
        cause = Say.NO_LEVEL(level=key)
        if near := self._near.get(key):
            cause = Say.DID_YOU_MEAN(cause=cause, near=near[0])
        return Diagnosis(Reason.CONSTRAINT, cause, Say.NAME_A_LEVEL())

    def objections(self, work: Work) -> Iterator[tuple[Phrase, NodeSet]]:
        everything = self._nodes.everything
        for mark in self._required([work]):
            yield Say.UNLABELLED(level=mark.topology.key), everything & ~mark.topology.covered
            if occupied := self._neighbours.occupied(mark):
                yield Say.OUTSIDE(level=mark.topology.key), everything & ~occupied

    def joined(self, job: Job) -> Phrase | None:
        """The domain to which its group has tied it."""
        places = []
        for mark in self._required(job.tasks):
            if occupied := self._neighbours.occupied(mark):
                key, node = mark.topology.key, self._nodes.all[next(members(occupied))]
                places.append(Say.DOMAIN(level=key, value=node.labels.get(key, node.name)))
        return Say.MUST_JOIN(domains=tuple(dict.fromkeys(places))) if places else None

    def unheld(self, job: Job, rooms: Rooms, allowed: Callable[[Work], NodeSet]) -> Phrase | None:
        """The narrowest of its groups that no domain has room for, if counting finds one."""
        if not has_groups(self._neighbours, job.tasks):
            return None
        places = partial(_places, rooms)
        groups = Groups(self._neighbours, job.tasks, allowed, places)
        return next(self._shortfalls(groups, groups.root, places), None)

    def _shortfalls(self, groups: Groups, group: Group, places: Places) -> Iterator[Phrase]:
        for child, _ in group.kinds:
            yield from self._shortfalls(groups, child, places)
        domains = groups.domains(group, self._nodes.everything)
        if any(groups.copies(group, domain) for domain in domains):
            return
        levels = _levels(group) if groups.is_free(group) else ()
        shares = Say.MUST_SHARE(size=len(group.tasks), levels=levels)
        if any(work.terms.required_topology in levels for work in group.tasks):
            shares = Say.UNDER_RULES(singly=shares, rules=("`required_topology`",))
        for works, nodes, count in group.demands if levels else ():
            if (most := max((places(works, nodes & d) for d in domains), default=0)) < count:
                code = Say.HOLDS_AT_MOST if count == len(group.tasks) else Say.HOLDS_OF_ALIKE
                yield code(shares=shares, most=most, alike=count)
        for child, count in group.kinds:
            held = (sum(groups.copies(child, d) for d in groups.domains(child, e)) for e in domains)
            if (inner := _levels(child)) and (most := max(held, default=0)) < count:
                parts = Say.PARTS(count=count, size=len(child.tasks), levels=inner, most=most)
                yield Say.WITHIN(parts=parts, levels=levels) if levels else parts
        if levels:
            yield Say.HOLDS_NOT_ALL(shares=shares)

    def _required(self, works: Iterable[Work]) -> Iterator[Mark]:
        marks = dict.fromkeys(mark for work in works for mark in self._neighbours.ties(work).needs)
        return (mark for mark in marks if mark.kind == "gang" and mark.topology.key != POOLS)

    @cached_property
    def _labels(self) -> list[str]:
        return sorted({key for node in self._nodes.all for key in node.labels})


def _levels(group: Group) -> tuple[str, ...]:
    keys = (mark.topology.key for mark in group.required)
    return tuple(dict.fromkeys(key for key in keys if key != POOLS))


def _places(rooms: Rooms, works: tuple[Work, ...], nodes: NodeSet) -> int:
    least = reduce(and_, (Counter(work.request) for work in works))
    return sum(
        min((rooms.free(node, key) // n for key, n in least.items()), default=len(works))
        for node in members(nodes & rooms.fitting(least))
    )
