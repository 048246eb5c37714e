"""The arrays that last from one cycle to the next: the nodes' sizes, and a row for each task."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import count
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NOWHERE, Nodes, NodeSet
from apportion.core.state.rights import seniority
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.amounts import SLOTS, is_device

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

LARGEST = 2**44  # Leaves room in 64 bits for sums over every task.

# A task's row. Equal codes stand for equal rights, equal requests of whole jobs, or of tasks.
NODE, PRIORITY, READY, IS_FIRST, OCCUPIES, EVICTABLE, ROUNDED, RIGHTS, JOB, TASK = range(10)
REQUEST = slice(10, None)

_MOST_CACHED = 4096


class _Memo(dict[_Key, _Value]):
    """A look-up that hits runs no Python."""

    def __init__(self, work_out: Callable[[_Key], _Value]) -> None:
        self._work_out = work_out

    def __missing__(self, key: _Key) -> _Value:
        return self.setdefault(key, self._work_out(key))


_asked: WeakKeyDictionary[Nodes, _Memo[Job, frozenset[str]]] = WeakKeyDictionary()
_tables: WeakKeyDictionary[Nodes, dict[tuple[str, ...], "NodeTable"]] = WeakKeyDictionary()


def table_for(state: State) -> "NodeTable":
    """Its columns are the resources that the waiting tasks ask for."""
    most = _MOST_CACHED + 2 * len(state.works)
    if (asked := _asked.get(state.nodes)) is None or len(asked) > most:
        asked = _asked[state.nodes] = _Memo(lambda job: frozenset(job.request))
    resources = tuple(sorted({SLOTS}.union(*set(map(asked.__getitem__, state.waiting)))))
    tables = _tables.setdefault(state.nodes, {})
    if (table := tables.get(resources)) is None or len(table.packed) + len(
        table.vectors
    ) > 2 * most:
        table = tables[resources] = NodeTable(state.nodes, resources)
    return table


class NodeTable:
    """No answer depends on what it was asked before.

    A resource of which a node has more than LARGEST is counted in units of a power of two, and a
    request is rounded up.
    """

    def __init__(self, nodes: Nodes, resources: tuple[str, ...]) -> None:
        self.resources = resources
        self.devices = np.array(list(map(is_device, resources)), dtype=np.bool_)
        hosts = [node.allocatable for node in nodes.all]
        sizes = [[host.get(r, LARGEST * (r == SLOTS)) for host in hosts] for r in resources]
        self._shifts = [(max([0, *each]) // (LARGEST + 1)).bit_length() for each in sizes]
        scaled = [[n >> by for n in each] for each, by in zip(sizes, self._shifts, strict=True)]
        self.size: Ints = np.array(scaled, dtype=np.int64).T.copy()
        offered = set(filter(is_device, nodes.totals))
        self.has_device = np.array([any(map(h.get, offered)) for h in hosts], dtype=np.bool_)
        weights = np.where(self.devices, 8.0, 1.0) * (np.array(resources) != SLOTS)
        weights /= max(weights.sum(), 1.0)
        self.bulk: Floats = (self.size / self.size.max(axis=0, initial=1) * weights).sum(axis=1)
        self.weight_per_unit: Floats = (weights / np.maximum(self.size, 1)).T.copy()
        self._codes: dict[Hashable, int] = defaultdict(count().__next__)
        self._requests = _Memo(self._pack_request)
        self.packed = _Memo(self._pack)
        self.vectors = _Memo[Work, Ints](lambda work: self._request_of(work)[2])
        self._masks = _Memo(self._unpack_nodes)

    def rows(self, jobs: Iterable[Job]) -> Ints:
        rows = np.frombuffer(b"".join(map(self.packed.__getitem__, jobs)), dtype=np.int64)
        return rows.reshape(-1, REQUEST.start + len(self.resources))

    def mask(self, nodes: NodeSet) -> Mask:
        if len(self._masks) > _MOST_CACHED:
            self._masks.clear()
        return self._masks[nodes]

    def in_units(self, amount: int, column: int) -> int:
        return min(-(-amount >> self._shifts[column]), LARGEST + 1)

    def occupies(self, work: Work, node: int) -> bool:
        """Whether the task stops its node from counting as idle."""
        if node == NOWHERE:
            return False
        return any(map(is_device, work.request)) if self.has_device[node] else not work.system

    def _request_of(self, work: Work) -> tuple[int, bool, Ints]:
        return self._requests[tuple(map(work.request.get, self.resources))]

    def _pack_request(self, given: tuple[int | None, ...]) -> tuple[int, bool, Ints]:
        amounts = [amount or 0 for amount in given]
        rounded = any(n % (1 << by) for n, by in zip(amounts, self._shifts, strict=True))
        vector = np.array(list(map(self.in_units, amounts, count())), dtype=np.int64)
        return self._codes[vector.tobytes()], rounded, vector

    def _pack(self, job: Job) -> bytes:
        requests = list(map(self._request_of, job.tasks))
        rights = self._codes[job.tenant, job.priority, job.preempts, seniority(job)]
        whole = self._codes[tuple([code for code, _, _ in requests])]
        rows: list[bytes] = []
        for work, (code, rounded, vector) in zip(job.tasks, requests, strict=True):
            always = job.is_evictable(work, work.started) and not job.opts_out
            flags = job.ready, not rows, self.occupies(work, work.node), always, rounded
            rows.append(
                array("q", (work.node, job.priority, *flags, rights, whole, code)).tobytes()
                + vector.tobytes()
            )
        return b"".join(rows)

    def _unpack_nodes(self, nodes: NodeSet) -> Mask:
        size = len(self.size)
        packed = np.frombuffer(nodes.to_bytes((size + 7) // 8, "little"), dtype=np.uint8)
        return np.unpackbits(packed, count=size, bitorder="little").astype(bool)
