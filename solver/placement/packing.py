"""Which of the nodes that fit a task is best for it: the last part of rule 6.

`@` is used only where its sums are exact. BLAS rounds by the kind of processor, and would break
ties differently from one machine to the next.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from apportion.core.state.affinity.neighbours import Neighbours
from apportion.core.state.affinity.relations import Mark
from apportion.core.state.work import Work
from apportion.solver.problem.node_arrays import Board, Floats, Ints, Mask, fits
from apportion.spec.model.constraints import Constraints

# Each penalty outweighs all of those below it.
WAITS = 1e8
WASTES_DEVICE_NODE = 1e7
_STRANDS = 1e6
OPENS_IDLE_NODE = 1e3
DISLIKED = 1e2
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
    seen: int  # How many of the board's changes `by_node` includes.


class Packer:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._scores: dict[bytes, _Scores] = {}
        self._liking: dict[Constraints, Floats | None] = {}
        self._size = np.maximum(board.size, 1)
        largest = self._size.max(axis=0, initial=1)
        weights = np.where(board.devices, 8.0, 1.0) * (np.array(board.resources) != "pods")
        self._weights = weights / max(weights.sum(), 1.0)
        self.bulk: Floats = (board.size / largest * self._weights).sum(axis=1)  # From 0 to 1.
        self._per_unit = (self._weights / self._size).T.copy()
        opens = OPENS_IDLE_NODE * (1 + 100 * self.bulk)
        self._opens = {True: opens, False: opens * ~board.has_device}  # By `has_device`.
        self._devices = board.devices.astype(np.float64)
        typical, popularity = self._contending_shapes()
        self._worth = (typical @ self._devices) * popularity
        self._copies_per_unit = np.where(typical > 0, 1 / np.maximum(typical, 1), 1e15).T[..., None]

    def best(self, work: Work, allowed: Mask, neighbours: Neighbours) -> int | None:
        board = self._board
        scores = np.where(allowed, self._fit_scores(board.vector(work)), np.inf)
        if work in board.state.ties and (held_up := board.held_up(work)):
            scores += WAITS * (board.mask(held_up) & (scores < WAITS / 2))
        if (dislike := self.dislike(work, neighbours)) is not None:
            scores += dislike
        node = int(scores.argmin()) if len(scores) else 0
        return node if len(scores) and scores[node] < np.inf else None

    def dislike(self, work: Work, neighbours: Neighbours) -> Floats | None:
        """From 0 to DISLIKED for each node, or None if the task has no preference."""
        ties, liking = neighbours.ties(work), self._node_liking(work.task.constraints)
        if liking is None and not ties.likes and not ties.spreads:
            return None
        liking = np.zeros(len(self._size)) if liking is None else liking.copy()
        for weight, mark in ties.likes:
            liking += weight * np.maximum(_counts(mark, neighbours), 0)
        for mark in ties.spreads:
            counts = _counts(mark, neighbours)
            liking -= _SPREAD_WEIGHT * np.where(counts < 0, counts.max() + 1, counts)
        span = liking.max() - liking.min()
        return (liking.max() - liking) * (DISLIKED / span) if span else None

    def opening(self, work: Work) -> Floats:
        """The penalty on each node for being the first to occupy it."""
        board = self._board
        opens = self._opens[bool(board.vector(work)[board.devices].any())]
        penalty: Floats = opens * (board.occupants == 0)
        return penalty

    def slack(self, work: Work) -> Floats:
        """From 0 to 1 for each node: how loosely the task would fit there."""
        left = np.maximum(self._board.free - self._board.vector(work), 0)
        slack: Floats = np.add.reduce(left.T * self._per_unit)
        return slack

    def _node_liking(self, constraints: Constraints) -> Floats | None:
        if constraints not in self._liking:
            nodes = self._board.state.nodes
            terms = [(w, nodes.matching(selector)) for w, selector in constraints.preferred_nodes]
            shunned = nodes.untolerated(constraints, ("PreferNoSchedule",))
            terms += [(-_TAINT_WEIGHT, tainted) for _, tainted in shunned]
            columns = [self._board.mask(where) * float(weight) for weight, where in terms]
            self._liking[constraints] = np.sum(columns, axis=0) if columns else None
        return self._liking[constraints]

    def _fit_scores(self, request: Ints) -> Floats:
        changes, key = self._board.changes, request.tobytes()
        scores = self._scores.get(key)
        if scores is None or len(changes) - scores.seen > len(self._size):
            if len(self._scores) >= _CACHED_SHAPES:
                self._scores.clear()
            column = request[:, None].astype(np.float64)
            least, has_device = np.where(column > 0, column, -np.inf), bool(request @ self._devices)
            nowhere = np.full(len(self._size), np.inf)
            scores = self._scores[key] = _Scores(column, least, has_device, nowhere, 0)
            self._rescore(scores, fits(request, self._board.free).nonzero()[0])
        elif scores.seen < len(changes):
            stale = np.fromiter(set(changes[scores.seen :]), dtype=np.int64)
            scores.by_node[stale] = np.inf
            self._rescore(scores, stale[_holding(self._board.free.take(stale, 0).T, scores)])
        scores.seen = len(changes)
        return scores.by_node

    def _rescore(self, scores: _Scores, nodes: Ints) -> None:
        """Of nodes that fit. In this, the greedy pass's inner loop, resources are rows."""
        if not len(nodes):
            return
        board = self._board
        free = board.free.take(nodes, 0).T.astype(np.float64, order="C")
        left = free - scores.request
        score = np.add.reduce(left * self._per_unit.take(nodes, 1))
        score += self._opens[scores.has_device][nodes] * (board.occupants[nodes] == 0)
        if np.count_nonzero(leaving := board.leaving.take(nodes, 0)):
            score += WAITS * ~_holding(free - leaving.T, scores)
        if not scores.has_device:
            score += WASTES_DEVICE_NODE * board.has_device[nodes]
        if len(self._worth):
            stranded = self._stranded(np.concatenate([left, free], axis=1))
            score += _STRANDS * (stranded[: len(nodes)] - stranded[len(nodes) :])
        scores.by_node[nodes] = score

    def _stranded(self, rooms: Floats) -> Floats:
        """How many of each room's devices a typical waiting task could not use."""
        rooms = np.maximum(rooms, 0)
        # The crumb keeps an exact fit from rounding down, and an unasked zero from counting.
        each = np.floor(np.minimum.reduce((rooms + 1e-3)[:, None] * self._copies_per_unit))
        stranded: Floats = self._devices @ rooms - self._worth @ each
        return stranded

    def _contending_shapes(self) -> tuple[Ints, Floats]:
        """The shapes that ask for most devices, if there may be too few to go round."""
        board = self._board
        ready = [work for job in board.state.waiting if job.ready for work in job.tasks]
        samples = {id(work.request): work for work in ready}
        counts = Counter(id(work.request) for work in ready)
        demand: Counter[tuple[int, ...]] = Counter()
        for shape, count in zip(
            board.vectors(samples.values()).tolist(), counts.values(), strict=True
        ):
            demand[tuple(shape)] += count
        shapes = np.array(list(demand), dtype=np.int64).reshape(len(demand), len(board.resources))
        devices = shapes[:, board.devices].sum(axis=1) * np.array(
            list(demand.values()), dtype=float
        )
        if devices.sum() * 2 <= np.maximum(board.free[:, board.devices], 0).sum():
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
