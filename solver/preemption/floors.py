"""The victims that a group would have in a domain: a floor on them, and a set that is near it.

Limits, budgets, ties and the victims' own gangs are left out.
"""

from collections.abc import Sequence
from math import inf

import numpy as np

from apportion.core.state.affinity.groups import Demand, Group
from apportion.core.state.nodes import NodeSet, members
from apportion.solver.placement.domains import Floor
from apportion.solver.problem.candidates import Candidates
from apportion.solver.problem.node_arrays import NodeArrays, copies
from apportion.solver.problem.node_table import Floats, Ints, Mask

_NO_VICTIM: Floor = (-inf, 0)
_NO_ROOM: Floor = (inf, 0)
_SLACK = 1e-6  # So that rounding can only lower a floor.


class Floors:
    """Of the victims in `among`, beside the room that is `free`."""

    def __init__(
        self, arrays: NodeArrays, candidates: Candidates, free: Ints, among: Mask, ranks: Ints
    ) -> None:
        self._arrays, self._candidates = arrays, candidates
        self._free, self._among, self._ranks = free, among, ranks

    def of(self, group: Group, domains: Sequence[NodeSet]) -> list[Floor]:
        """The domains do not overlap."""
        each = [self._of(demand, domains) for demand in group.demands]
        return [max(row) for row in zip(*each, strict=True)]

    def _of(self, demand: Demand, domains: Sequence[NodeSet]) -> list[Floor]:
        candidates, free, count = self._candidates, self._free, len(domains)
        request = self._arrays.vectors(demand.works).min(axis=0)
        domain_of = np.full(
            len(free) + 1, count
        )  # The last node is NOWHERE; the last domain, none.
        for number, nodes in enumerate(domains):
            domain_of[list(members(nodes & demand.nodes))] = number

        def lacking(rooms: Ints) -> Floats:
            places = np.minimum(copies(request, rooms), demand.tasks)
            found = np.bincount(domain_of[:-1], places, count + 1)[:count]
            return demand.tasks - found.astype(np.float64)

        lack = lacking(free)
        floors = [_NO_ROOM if each > 0 else _NO_VICTIM for each in lack.tolist()]
        for rank in np.unique(self._ranks[self._among]).tolist():
            is_wanted = np.append(lack > 0, False)[domain_of[candidates.nodes]]
            if not (going := self._among & (self._ranks == rank) & is_wanted).any():
                continue
            hosts, table = _by_node(candidates.nodes[going], candidates.sizes[going])
            gains = _gains(request, free[hosts], -np.sort(-table, axis=1))
            free = free + candidates.freed(going)
            before, lack = lack, lacking(free)
            for number in np.flatnonzero((before > 0) & (lack <= 0)).tolist():
                best = np.sort(gains[domain_of[hosts] == number], axis=None)[::-1].cumsum()
                floors[number] = rank, int((best < before[number] - _SLACK).sum()) + 1
        return floors

    def likely(self, demand: Demand, domain: NodeSet, rank: float) -> Mask:
        """Victims enough for the tasks: all below `rank`, and of it those that make most places."""
        arrays, candidates = self._arrays, self._candidates
        request, inside = (
            arrays.vectors(demand.works).min(axis=0),
            arrays.mask(domain & demand.nodes),
        )
        among = self._among & np.append(inside, False)[candidates.nodes]
        likely: Mask = among & (self._ranks < rank)
        free = self._free + candidates.freed(likely)
        lack = demand.tasks - np.minimum(copies(request, free[inside]), demand.tasks).sum()
        rows = np.flatnonzero(among & (self._ranks == rank))
        if lack <= 0 or not len(rows):
            return likely
        asked = np.flatnonzero(request > 0)
        scarcest = asked[(free[inside][:, asked] // request[asked]).sum(axis=0).argmin()]
        keys = candidates.lost[rows], -candidates.sizes[rows, scarcest], candidates.nodes[rows]
        rows = rows[np.lexsort(keys)]
        hosts, table = _by_node(candidates.nodes[rows], candidates.sizes[rows])
        gains = _gains(request, free[hosts], table)
        order = np.argsort(-gains, axis=None, kind="stable")
        count = min(len(order), int((gains.ravel()[order].cumsum() < lack - _SLACK).sum()) + 1)
        taken = np.zeros(gains.shape, dtype=np.bool_)
        taken.ravel()[order[:count]] = True
        last = order[count - 1] // gains.shape[1]  # Part of the victims for a place makes none.
        taken[last] = gains[last] >= gains.ravel()[order[count - 1]] - _SLACK
        chosen = _by_node(candidates.nodes[rows], rows[:, None] + 1)[1][taken].ravel()
        likely[chosen[chosen > 0] - 1] = True
        return likely


def _by_node(nodes: Ints, vectors: Ints) -> tuple[Ints, Ints]:
    """The distinct ones of these sorted nodes, and each one's vectors, padded with zeroes."""
    hosts, firsts, counts = np.unique(nodes, return_index=True, return_counts=True)
    rows = np.arange(len(hosts)).repeat(counts)
    table = np.zeros((len(hosts), int(counts.max()), vectors.shape[1]), dtype=np.int64)
    table[rows, np.arange(len(nodes)) - firsts[rows]] = vectors
    return hosts, table


def _gains(request: Ints, free: Ints, victims: Ints) -> Floats:
    """For each node, how many more tasks fit with each further victim.

    Where only several together make a place, each is credited with a part of it: these are the
    slopes of the least concave curve that is nowhere below the true one.
    """
    most, rooms = victims.shape[1], np.concatenate([free[:, None], victims], axis=1).cumsum(axis=1)
    fitting = copies(request, rooms).astype(np.float64)
    gains = np.full((len(free), most), inf)
    for start in range(most):
        means = (fitting[:, start + 1 :] - fitting[:, start, None]) / np.arange(1, most - start + 1)
        steepest = np.maximum.accumulate(means[:, ::-1], axis=1)[:, ::-1]
        np.minimum(gains[:, start:], steepest, out=gains[:, start:])
    return gains
