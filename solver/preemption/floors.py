"""For each of some domains, a floor on the victims that would make room for a group in it."""

from collections.abc import Sequence
from math import inf

import numpy as np

from apportion.core.state.affinity.groups import Demand, Group
from apportion.core.state.nodes import NodeSet, members
from apportion.solver.placement.domains import Floor
from apportion.solver.problem.candidates import Candidates
from apportion.solver.problem.node_arrays import NodeArrays, copies
from apportion.solver.problem.node_table import Floats, Ints, Mask

NO_VICTIM: Floor = (-inf, 0)
_NO_ROOM: Floor = (inf, 0)
_SLACK = 1e-6  # So that rounding can only lower a floor.


def floors(
    arrays: NodeArrays,
    candidates: Candidates,
    free: Ints,
    among: Mask,
    ranks: Ints,
    group: Group,
    domains: Sequence[NodeSet],
) -> list[Floor]:
    """The domains do not overlap. Limits, budgets, ties and the victims' gangs are left out."""
    each = [_for(arrays, candidates, free, among, ranks, d, domains) for d in group.demands]
    return [max(row) for row in zip(*each, strict=True)]


def _for(
    arrays: NodeArrays,
    candidates: Candidates,
    free: Ints,
    among: Mask,
    ranks: Ints,
    demand: Demand,
    domains: Sequence[NodeSet],
) -> list[Floor]:
    request, count = arrays.vectors(demand.works).min(axis=0), len(domains)
    domain_of = np.full(len(free) + 1, count)  # The last node is NOWHERE; the last domain, none.
    for number, nodes in enumerate(domains):
        domain_of[list(members(nodes & demand.nodes))] = number

    def lacking(rooms: Ints) -> Floats:
        places = np.minimum(copies(request, rooms), demand.tasks)
        found = np.bincount(domain_of[:-1], places, count + 1)[:count]
        return demand.tasks - found.astype(np.float64)

    lack = lacking(free)
    found = [_NO_ROOM if each > 0 else NO_VICTIM for each in lack.tolist()]
    for rank in np.unique(ranks[among]).tolist():
        going = among & (ranks == rank) & np.append(lack > 0, False)[domain_of[candidates.nodes]]
        if not going.any():
            continue
        hosts, gains = _gains(request, free, candidates.nodes[going], candidates.sizes[going])
        free = free + candidates.freed(going)
        before, lack = lack, lacking(free)
        for number in np.flatnonzero((before > 0) & (lack <= 0)).tolist():
            best = np.sort(gains[domain_of[hosts] == number], axis=None)[::-1].cumsum()
            found[number] = rank, int((best < before[number] - _SLACK).sum()) + 1
    return found


def _gains(request: Ints, free: Ints, nodes: Ints, sizes: Ints) -> tuple[Ints, Floats]:
    """For each node, at most how many more tasks fit with each further victim.

    Where only several victims together make a place, each is credited with a part of it.
    """
    hosts, firsts, counts = np.unique(nodes, return_index=True, return_counts=True)
    asked, most = request > 0, int(counts.max())
    rows = np.arange(len(hosts)).repeat(counts)
    table = np.zeros((len(hosts), most + 1, int(asked.sum())), dtype=np.int64)
    table[rows, np.arange(len(nodes)) - firsts[rows]] = sizes[:, asked]
    table = np.roll(-np.sort(-table, axis=1), 1, axis=1).cumsum(axis=1)  # None, the largest, ...
    fitting = copies(request[asked], free[hosts][:, None, asked] + table).astype(np.float64)
    # The slopes of the least concave curve that is nowhere below `fitting`.
    gains = np.full((len(hosts), most), inf)
    for start in range(most):
        means = (fitting[:, start + 1 :] - fitting[:, start, None]) / np.arange(1, most - start + 1)
        steepest = np.maximum.accumulate(means[:, ::-1], axis=1)[:, ::-1]
        np.minimum(gains[:, start:], steepest, out=gains[:, start:])
    return hosts, gains
