"""Openings: for each node, each set of victims and the room that it would leave."""

from dataclasses import dataclass

import numpy as np

from apportion.core.state.nodes import NOWHERE
from apportion.solver.problem.candidates import Candidates
from apportion.solver.problem.node_arrays import fits
from apportion.solver.problem.node_table import Ints, Mask

_MOST_OPENINGS = 600_000
_MOST_ENUMERATED = 12


@dataclass(frozen=True, slots=True)
class _Block:
    nodes: Ints
    rooms: Ints
    counts: Ints  # How many victims each opening has.
    victims: Ints  # Those of all the openings, end to end.


class Openings:
    """Every subset of a node's victims is listed, unless the node is crowded.

    A crowded node gets a sample of real openings, and one *notional* opening for each number of
    victims: the most room that so many could leave, at the least that they could cost. Notional
    openings keep the lower bound true, and are never used in a plan.
    """

    def __init__(
        self, candidates: Candidates, free: Ints, among: Mask, requests: Ints, fit: Mask
    ) -> None:
        """`fit[shape, node]` says where each of `requests` is eligible."""
        self._candidates, self._free = candidates, free
        useful = np.zeros(len(free), dtype=np.bool_)
        cleared = free + candidates.freed(among)
        for request, eligible in zip(requests, fit, strict=True):
            useful |= eligible & fits(request, cleared)
        rows = np.flatnonzero(among & (candidates.nodes != NOWHERE) & useful[candidates.nodes])
        bulk = (candidates.sizes[rows] / np.maximum(cleared[candidates.nodes[rows]], 1)).sum(axis=1)
        self._rows = rows[np.lexsort((-bulk, candidates.nodes[rows]))]
        self._held = np.bincount(candidates.nodes[rows], minlength=len(free))
        self._first = np.cumsum(self._held) - self._held
        depth = _MOST_ENUMERATED
        while depth and (2 ** np.minimum(self._held[useful], depth)).sum() > _MOST_OPENINGS:
            depth -= 1
        smallest = requests.min(axis=0, initial=2**62)
        sizes = np.unique(self._held[useful]).tolist()
        groups = [np.flatnonzero(useful & (self._held == size)) for size in sizes]
        blocks = [self._real(nodes, depth, smallest) for nodes in groups]
        self._crowded = [
            self._victims_on(nodes) for nodes in groups if self._held[nodes[0]] > depth
        ]
        notional = [self._notional(victims) for victims in self._crowded]
        empty = np.zeros(0, dtype=np.int64)
        self.real = sum(len(block.nodes) for block in blocks)
        self.nodes = np.concatenate([empty, *(b.nodes for b in blocks), *(n for n, _ in notional)])
        self.rooms = np.maximum(
            np.concatenate([free[:0], *(b.rooms for b in blocks), *(r for _, r in notional)]), 0
        )
        self._ends = np.cumsum(np.concatenate([[0], *(block.counts for block in blocks)]))
        self._victims = np.concatenate([empty, *(block.victims for block in blocks)])

    def victims(self, opening: int) -> Ints:
        return self._victims[self._ends[opening] : self._ends[opening + 1]]

    def cost(self, opening: int, prices: Ints) -> int:
        if opening < self.real:
            return int(prices[self.victims(opening)].sum())
        position = opening - self.real
        for victims in self._crowded:
            if position < victims.size:
                row, more = divmod(position, victims.shape[1])
                return int(np.sort(prices[victims[row]])[: more + 1].sum())
            position -= victims.size
        raise IndexError(opening)

    def costs(self, prices: Ints) -> Ints:
        running = np.concatenate([[0], np.cumsum(prices[self._victims])])
        least = [
            np.sort(prices[victims], axis=1).cumsum(axis=1).ravel() for victims in self._crowded
        ]
        return np.concatenate([np.diff(running[self._ends]), *least])

    def _victims_on(self, nodes: Ints) -> Ints:
        victims: Ints = self._rows[self._first[nodes, None] + np.arange(self._held[nodes[0]])]
        return victims

    def _real(self, nodes: Ints, depth: int, smallest: Ints) -> _Block:
        victims = self._victims_on(nodes)
        held = victims.shape[1]
        listed = min(held, depth)
        # The bulkiest are tried in every mix; the rest join in turn, the lowest priority first.
        rest = victims[:, listed:]
        order = np.argsort(self._candidates.levels[rest], axis=1, kind="stable")
        victims = np.hstack([victims[:, :listed], np.take_along_axis(rest, order, axis=1)])
        chain = np.tri(held, dtype=np.int64)[listed:]
        subsets = (np.arange(2**listed)[:, None] >> np.arange(held).clip(max=listed)) & 1
        subsets = np.concatenate([subsets, chain, chain * (np.arange(held) >= listed)])
        rooms = self._free[nodes, None, :] + subsets @ self._candidates.sizes[victims]
        node, subset = np.nonzero(fits(smallest, rooms))
        opening, position = np.nonzero(subsets.astype(np.bool_)[subset])
        counts = subsets.sum(axis=1)[subset]
        return _Block(nodes[node], rooms[node, subset], counts, victims[node[opening], position])

    def _notional(self, victims: Ints) -> tuple[Ints, Ints]:
        nodes = self._candidates.nodes[victims[:, 0]]
        most = -np.sort(-self._candidates.sizes[victims], axis=1)
        rooms = self._free[nodes, None, :] + most.cumsum(axis=1)
        return np.repeat(nodes, victims.shape[1]), rooms.reshape(-1, rooms.shape[2])
