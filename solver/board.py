"""A draft's nodes as arrays, for searches that look at all of them at once."""

from collections.abc import Iterable
from math import gcd

import numpy as np
from numpy.typing import NDArray

from apportion.core.nodes import NOWHERE, NodeSet
from apportion.core.state import State
from apportion.core.work import Work
from apportion.spec.amounts import SLOTS, is_device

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
        waiting = [work for job in state.waiting for work in job.tasks]
        self.resources = sorted({SLOTS, *(r for work in waiting for r in work.request)})
        self.devices = np.array([is_device(r) for r in self.resources], dtype=np.bool_)
        self.exact = True
        self._units = [self._unit(resource) for resource in self.resources]
        self._vectors: dict[int, Ints] = {}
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
        self.has_device = np.array(
            [any(is_device(r) and n for r, n in node.allocatable.items()) for node in nodes],
            dtype=np.bool_,
        )
        self.occupants = np.zeros(len(nodes), dtype=np.int64)
        for work in state.staying:
            if work.node != NOWHERE:
                self.occupants[work.node] += self.occupies(work, work.node)
        self.changes: list[int] = []  # Each node, each time that it changes.

    def _unit(self, resource: str) -> int:
        requests = {work.request.get(resource, 0) for work in self.state.works.values()}
        sizes = {node.allocatable.get(resource, 0) for node in self.state.nodes.all}
        unit = gcd(*requests) or 1
        if (largest := max(sizes, default=0)) // unit >= _LARGEST:
            self.exact = False
            return largest // _LARGEST + 1
        return unit

    def vector(self, work: Work) -> Ints:
        key = id(work.request)
        if key not in self._vectors:
            amounts = zip(self.resources, self._units, strict=True)
            row = [min(-(-work.request.get(r, 0) // unit), _LARGEST + 1) for r, unit in amounts]
            self._vectors[key] = np.array(row, dtype=np.int64)
        return self._vectors[key]

    def vectors(self, works: Iterable[Work]) -> Ints:
        rows = [self.vector(work) for work in works]
        return np.array(rows, dtype=np.int64).reshape(len(rows), len(self.resources))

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
        return any(map(is_device, work.request)) if self.has_device[node] else not work.system

    def add(self, work: Work, node: int, times: int = 1) -> None:
        if node != NOWHERE:
            self.free[node] -= self.vector(work) * times
            self.occupants[node] += self.occupies(work, node) * times
            self.changes.append(node)

    def evict(self, victim: Work, times: int = 1) -> None:
        if victim.node != NOWHERE:
            self.leaving[victim.node] += self.vector(victim) * times
            self.add(victim, victim.node, -times)


def fits(request: Ints, rooms: Ints) -> Mask:
    """Only what is asked for is checked: a node may be over on something else."""
    return np.asarray((np.maximum(rooms, 0) >= request).all(axis=-1))


def copies(request: Ints, rooms: Ints) -> Ints:
    asked = request > 0
    result: Ints = (np.maximum(rooms[..., asked], 0) // request[asked]).min(
        axis=-1, initial=_LARGEST
    )
    return result
