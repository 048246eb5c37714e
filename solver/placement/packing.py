"""Which of the nodes that fit a task is best for it: the last part of rule 6.

`@` is used only where its sums are exact. BLAS rounds by the kind of processor, and would break
ties differently from one machine to the next.
"""

from dataclasses import dataclass

import numpy as np

from apportion.core.state.affinity.neighbours import Neighbours
from apportion.core.state.affinity.relations import Mark
from apportion.core.state.work import Work
from apportion.solver.problem.node_arrays import NodeArrays, distinct, fits
from apportion.solver.problem.node_table import READY, REQUEST, TASK, Floats, Ints, Mask
from apportion.spec.model.constraints import STRONG_PREFERENCE, Constraints

# Each penalty outweighs all of those below it.
_WAITS = 1e8
_MISSES_PREFERENCE = 4e7
_WASTES_DEVICE_NODE = 1e7
_STRANDS = 1e6
_OPENS_IDLE_NODE = 1e3
_DISLIKED = 1e2
_SPREAD_WEIGHT = _TAINT_WEIGHT = 100

_TYPICAL_SHAPES = 24
_CACHED_SHAPES = 512
_GRAIN = 2.0**-20  # Of a shape's popularity.


@dataclass(slots=True)
class _Scores:
    """One shape's penalty on each node, and what working it out takes."""

    request: Floats  # A column.
    least: Floats  # The same, with no floor on what it does not ask for.
    has_device: bool
    by_node: Floats
    seen: int  # How many of the node changes `by_node` includes.


class Packer:
    def __init__(self, arrays: NodeArrays) -> None:
        self._arrays = arrays
        self._scores: dict[bytes, _Scores] = {}
        self._liking: dict[Constraints, Floats | None] = {}
        self._size, self._per_unit = arrays.size, arrays.table.weight_per_unit
        opens = _OPENS_IDLE_NODE * (1 + 100 * arrays.table.bulk)
        self._opens = {True: opens, False: opens * ~arrays.table.has_device}  # By `has_device`.
        self._devices = arrays.devices.astype(np.float64)
        typical, popularity = self._contending_shapes()
        self._worth = (typical @ self._devices) * popularity
        self._copies_per_unit = np.where(typical > 0, 1 / np.maximum(typical, 1), 1e15).T[..., None]

    def best(self, work: Work, allowed: Mask, neighbours: Neighbours) -> int | None:
        arrays = self._arrays
        scores = np.where(allowed, self._fit_scores(arrays.vector(work)), np.inf)
        if work in arrays.state.ties and (held_up := arrays.held_up(work)):
            scores += _WAITS * (arrays.mask(held_up) & (scores < _WAITS / 2))
        if (dislike := self.dislike(work, neighbours)) is not None:
            scores += dislike
            for weight, selector in work.constraints.preferred_nodes:
                if weight >= STRONG_PREFERENCE:
                    scores += _MISSES_PREFERENCE * ~arrays.mask(
                        arrays.state.nodes.matching(selector)
                    )
        node = int(scores.argmin()) if len(scores) else 0
        return node if len(scores) and scores[node] < np.inf else None

    def dislike(self, work: Work, neighbours: Neighbours) -> Floats | None:
        """From 0 to _DISLIKED for each node, or None if the task has no preference."""
        ties, liking = neighbours.ties(work), self._node_liking(work.constraints)
        if liking is None and not ties.likes and not ties.spreads:
            return None
        liking = np.zeros(len(self._size)) if liking is None else liking.copy()
        for weight, mark in ties.likes:
            liking += weight * np.maximum(_counts(mark, neighbours), 0)
        for mark in ties.spreads:
            counts = _counts(mark, neighbours)
            liking -= _SPREAD_WEIGHT * np.where(counts < 0, counts.max() + 1, counts)
        span = liking.max() - liking.min()
        return (liking.max() - liking) * (_DISLIKED / span) if span else None

    def _node_liking(self, constraints: Constraints) -> Floats | None:
        if constraints not in self._liking:
            nodes = self._arrays.state.nodes
            terms = [(w, nodes.matching(selector)) for w, selector in constraints.preferred_nodes]
            shunned = nodes.untolerated(constraints, ("PreferNoSchedule",))
            terms += [(-_TAINT_WEIGHT, tainted) for _, tainted in shunned]
            columns = [self._arrays.mask(where) * float(weight) for weight, where in terms]
            self._liking[constraints] = np.sum(columns, axis=0) if columns else None
        return self._liking[constraints]

    def _fit_scores(self, request: Ints) -> Floats:
        changes, key = self._arrays.changes, request.tobytes()
        scores = self._scores.get(key)
        if scores is None or len(changes) - scores.seen > len(self._size):
            if len(self._scores) >= _CACHED_SHAPES:
                self._scores.clear()
            column = request[:, None].astype(np.float64)
            least, has_device = np.where(column > 0, column, -np.inf), bool(request @ self._devices)
            nowhere = np.full(len(self._size), np.inf)
            scores = self._scores[key] = _Scores(column, least, has_device, nowhere, 0)
            self._rescore(scores, fits(request, self._arrays.free).nonzero()[0])
        elif scores.seen < len(changes):
            stale = np.fromiter(set(changes[scores.seen :]), dtype=np.int64)
            scores.by_node[stale] = np.inf
            self._rescore(scores, stale[_holding(self._arrays.free.take(stale, 0).T, scores)])
        scores.seen = len(changes)
        return scores.by_node

    def _rescore(self, scores: _Scores, nodes: Ints) -> None:
        """Of nodes that fit. In this, the greedy pass's inner loop, resources are rows."""
        if not len(nodes):
            return
        arrays = self._arrays
        free = arrays.free.take(nodes, 0).T.astype(np.float64, order="C")
        left = free - scores.request
        score = np.add.reduce(left * self._per_unit.take(nodes, 1))
        score += self._opens[scores.has_device][nodes] * (arrays.occupants[nodes] == 0)
        if np.count_nonzero(leaving := arrays.leaving.take(nodes, 0)):
            score += _WAITS * ~_holding(free - leaving.T, scores)
        if not scores.has_device:
            score += _WASTES_DEVICE_NODE * arrays.table.has_device[nodes]
        if len(self._worth):
            stranded = self._stranded(np.concatenate([left, free], axis=1))
            score += _STRANDS * (stranded[: len(nodes)] - stranded[len(nodes) :])
        scores.by_node[nodes] = score

    def _stranded(self, rooms: Floats) -> Floats:
        """How many of each room's devices a typical waiting task could not use."""
        rooms = np.maximum(rooms, 0)
        # The crumb keeps an exact fit from rounding down, and an unasked zero from counting.
        each = np.floor(np.minimum.reduce((rooms + 0.5)[:, None] * self._copies_per_unit))
        stranded: Floats = self._devices @ rooms - self._worth @ each
        return stranded

    def _contending_shapes(self) -> tuple[Ints, Floats]:
        """The shapes that ask for most devices, if there may be too few to go round."""
        arrays = self._arrays
        ready = arrays.waiting[arrays.waiting[:, READY] > 0]
        firsts, ranks = distinct(ready[:, TASK])
        shapes = ready[firsts, REQUEST]
        devices = (shapes @ self._devices) * np.bincount(ranks)
        if devices.sum() * 2 <= np.maximum(arrays.initially_free[:, arrays.devices], 0).sum():
            return shapes[:0], devices[:0]
        most = np.argsort(-devices, kind="stable")[:_TYPICAL_SHAPES]
        most = most[devices[most] > 0]
        return shapes[most], np.round(devices[most] / devices[most].sum() / _GRAIN) * _GRAIN


def _holding(rooms: Ints | Floats, scores: _Scores) -> Mask:
    holding: Mask = np.logical_and.reduce(rooms >= scores.least)
    return holding


def _counts(mark: Mark, neighbours: Neighbours) -> Ints:
    """For each node, the tasks with this mark in its domain; -1 if it is in no domain."""
    counts = np.zeros(len(mark.topology.domains) + 1, dtype=np.int64)
    counts[-1] = -1
    for domain, works in neighbours.present(mark).items():
        counts[domain] = len(works)
    return counts[mark.topology.by_node]
