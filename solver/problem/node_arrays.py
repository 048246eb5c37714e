"""A draft's nodes as arrays, for searches that look at all of them at once."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from apportion.core.state.affinity.neighbours import Neighbours
from apportion.core.state.nodes import NOWHERE, NodeSet
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.solver.problem.node_table import (
    LARGEST,
    NODE,
    OCCUPIES,
    REQUEST,
    ROUNDED,
    Ints,
    Mask,
    table_for,
)


class NodeArrays:
    """Rows are nodes; columns are the resources that waiting tasks ask for."""

    def __init__(self, state: State) -> None:
        self.state = state
        table = self.table = table_for(state)
        self.size, self.devices, self.mask = table.size, table.devices, table.mask
        self.vector = table.vectors.__getitem__
        self.waiting, self.running = table.rows(state.waiting), table.rows(state.running)
        self.initially_free = self.size - self.by_node(
            self.running[:, NODE], self.running[:, REQUEST]
        )
        self.free = self.initially_free.copy()
        self.leaving = np.zeros_like(self.free)  # The part of `free` that is not free yet.
        self._departing = Neighbours(state.ties, state.nodes.everything)
        for work in state.terminating:
            self._departing.add(work, work.node)
            if work.node != NOWHERE:
                self.leaving[work.node] += self.vector(work)
        self.changes: list[int] = []  # Each node, each time that it changes.

    @cached_property
    def exact(self) -> bool:
        """Whether no amount had to be rounded to fit 64 bits."""
        return not self.waiting[:, ROUNDED].any() and not self.running[:, ROUNDED].any()

    @cached_property
    def occupants(self) -> Ints:
        """How many tasks stop each node from counting as idle."""
        nodes = self.running[:, NODE][self.running[:, OCCUPIES] > 0]
        return np.bincount(nodes, minlength=len(self.size))

    def vectors(self, works: Iterable[Work]) -> Ints:
        vectors = np.array(list(map(self.vector, works)), dtype=np.int64)
        return vectors.reshape(-1, len(self.devices))

    def by_node(self, nodes: Ints, vectors: Ints) -> Ints:
        sums = np.zeros((len(self.devices), len(self.size) + 1), np.int64)  # The last is NOWHERE.
        for row, amounts in zip(sums, vectors.T, strict=True):
            np.add.at(row, nodes, amounts)
        return sums[:, :-1].T.copy()

    def add(self, work: Work, node: int, times: int = 1) -> None:
        if node != NOWHERE:
            free, vector = self.free[node], self.vector(work)
            free -= vector if times == 1 else vector * times
            if self.table.occupies(work, node):
                self.occupants[node] += times
            self.changes.append(node)

    def evict(self, victim: Work, times: int = 1) -> None:
        if victim.node != NOWHERE:
            self.leaving[victim.node] += self.vector(victim) * times
            self.add(victim, victim.node, -times)
            (self._departing.add if times > 0 else self._departing.remove)(victim, victim.node)

    def held_up(self, work: Work) -> NodeSet:
        """Where the task would wait for a leaving task's host port or anti-affinity."""
        nodes = 0
        for _, closed in self._departing.clashing(work):
            nodes |= closed
        return nodes


def distinct(codes: Ints) -> tuple[Ints, Ints]:
    """Where each distinct one of these small numbers first stands, and each one's rank by that."""
    places, slots = np.arange(len(codes)), np.empty(codes.max(initial=0) + 1, dtype=np.int64)
    slots[codes[::-1]] = places[::-1]
    firsts = (slots[codes] == places).nonzero()[0]
    slots[codes[firsts]] = places[: len(firsts)]
    return firsts, slots[codes]


def fits(request: Ints, rooms: Ints) -> Mask:
    """Only what is asked for is checked: a node may be over on something else."""
    # Resource by resource: NumPy is slow to reduce along a short last axis.
    fitting = np.ones(rooms.shape[:-1], dtype=np.bool_)
    for column, amount in enumerate(request.tolist()):
        if amount > 0:
            fitting &= rooms[..., column] >= amount
    return fitting


def copies(request: Ints, rooms: Ints) -> Ints:
    asked = request > 0
    result: Ints = (np.maximum(rooms[..., asked], 0) // request[asked]).min(
        axis=-1, initial=LARGEST
    )
    return result
