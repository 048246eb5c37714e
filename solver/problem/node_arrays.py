"""A draft's nodes as arrays, for searches that look at all of them at once."""

from collections.abc import Iterable
from math import gcd

import numpy as np
from numpy.typing import NDArray

from apportion.core.state.affinity.neighbours import Neighbours
from apportion.core.state.nodes import NOWHERE, NodeSet
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.amounts import SLOTS, is_device

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_LARGEST = 2**40  # Leaves room in 64 bits for sums over every task.


class Board:
    """Rows are nodes; columns are the resources that waiting tasks ask for.

    Amounts too large for 64 bits are rounded against the task, and `exact` is then false.
    """

    def __init__(self, state: State) -> None:
        self.state = state
        waiting = {id(work.request): work.request for job in state.waiting for work in job.tasks}
        self.resources = sorted({SLOTS}.union(*waiting.values()))
        self.devices = np.array([is_device(r) for r in self.resources], dtype=np.bool_)
        self.exact = True
        # Many tasks share one request, which is then looked at once.
        requests = {id(work.request): work.request for work in state.works.values()}
        columns = [[request.get(r, 0) for request in requests.values()] for r in self.resources]
        self._units = list(map(self._unit, self.resources, columns))
        self._rows = dict(zip(requests, range(len(requests)), strict=True))
        self._table = np.array(list(map(_in_units, columns, self._units)), dtype=np.int64).T.copy()
        self._masks: dict[NodeSet, Mask] = {}
        nodes = state.nodes.all
        rows = [
            [
                min(node.allocatable.get(r, _LARGEST * unit * (r == SLOTS)) // unit, _LARGEST)
                for r, unit in zip(self.resources, self._units, strict=True)
            ]
            for node in nodes
        ]
        self.size: Ints = np.array(rows, dtype=np.int64).reshape(len(nodes), len(self.resources))
        self.free = self.size - self.held(state.staying)
        self.initially_free = self.free.copy()
        self.leaving = self.held(state.terminating)  # The part of `free` that is not free yet.
        self._departing = Neighbours(state.ties, state.nodes.everything)
        for work in state.terminating:
            self._departing.add(work, work.node)
        offered = set(filter(is_device, state.nodes.totals))
        self.has_device = np.array(
            [any(node.allocatable.get(r) for r in offered) for node in nodes], dtype=np.bool_
        )
        self._with_device = {key for key, r in requests.items() if any(map(is_device, r))}
        gpu_nodes = self.has_device.tolist()
        occupied = [
            work.node
            for work in state.staying
            if work.node != NOWHERE
            and (id(work.request) in self._with_device if gpu_nodes[work.node] else not work.system)
        ]
        self.occupants = np.bincount(np.array(occupied, dtype=np.int64), minlength=len(nodes))
        self.changes: list[int] = []  # Each node, each time that it changes.

    def _unit(self, resource: str, requests: Iterable[int]) -> int:
        sizes = {node.allocatable.get(resource, 0) for node in self.state.nodes.all}
        unit = gcd(*requests) or 1
        if (largest := max(sizes, default=0)) // unit >= _LARGEST:
            self.exact = False
            return largest // _LARGEST + 1
        return unit

    def vector(self, work: Work) -> Ints:
        vector: Ints = self._table[self._rows[id(work.request)]]
        return vector

    def vectors(self, works: Iterable[Work]) -> Ints:
        rows = self._rows
        return self._table[np.array([rows[id(work.request)] for work in works], dtype=np.int64)]

    def held(self, works: Iterable[Work]) -> Ints:
        bound = [work for work in works if work.node != NOWHERE]
        held = np.zeros_like(self.size)
        np.add.at(
            held, np.array([work.node for work in bound], dtype=np.int64), self.vectors(bound)
        )
        return held

    def mask(self, nodes: NodeSet) -> Mask:
        if nodes not in self._masks:
            if len(self._masks) > 4096:
                self._masks.clear()
            count = len(self.size)
            packed = np.frombuffer(nodes.to_bytes((count + 7) // 8, "little"), dtype=np.uint8)
            self._masks[nodes] = np.unpackbits(packed, count=count, bitorder="little").astype(bool)
        return self._masks[nodes]

    def occupies(self, work: Work, node: int) -> bool:
        """Whether the task stops its node from counting as idle."""
        return id(work.request) in self._with_device if self.has_device[node] else not work.system

    def add(self, work: Work, node: int, times: int = 1) -> None:
        if node != NOWHERE:
            free, vector = self.free[node], self.vector(work)
            free -= vector if times == 1 else vector * times
            if self.occupies(work, node):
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


def _in_units(amounts: list[int], unit: int) -> list[int]:
    rounded = [-(-amount // unit) for amount in amounts]
    return (
        rounded if max(rounded, default=0) <= _LARGEST else [min(n, _LARGEST + 1) for n in rounded]
    )


def fits(request: Ints, rooms: Ints) -> Mask:
    """Only what is asked for is checked: a node may be over on something else."""
    # Resource by resource: NumPy is slow to reduce along a short last axis.
    fitting = np.ones(rooms.shape[:-1], dtype=np.bool_)
    for column, amount in enumerate(request.tolist()):
        if amount > 0:
            fitting &= rooms[..., column] >= amount
    return fitting


def fit_table(requests: Ints, rooms: Ints) -> Mask:
    """Whether each request, by row, fits each room, by column."""
    fitting = np.ones((len(requests), len(rooms)), dtype=np.bool_)
    for asked, room in zip(requests.T, np.maximum(rooms.T, 0, order="C"), strict=True):
        fitting &= asked[:, None] <= room
    return fitting


def copies(request: Ints, rooms: Ints) -> Ints:
    asked = request > 0
    result: Ints = (np.maximum(rooms[..., asked], 0) // request[asked]).min(
        axis=-1, initial=_LARGEST
    )
    return result
