"""Free capacity that is stranded: on nodes where none of the tasks that wait for it fits."""

from collections import Counter, defaultdict
from itertools import pairwise, product

import numpy as np

from apportion.sim.metrics.usage import downtime, waits
from apportion.sim.record import Record, held_by
from apportion.spec.model.amounts import SLOTS, Amounts

_Size = tuple[int, ...]


def stranded_seconds(record: Record, resource: str) -> int:
    """The stranded amount of the resource, summed over every second."""
    if not record.nodes:
        return 0
    asked = {key for job in record.jobs for key in held_by(job.submission)}
    keys = [resource, *sorted(asked - {resource}), SLOTS]
    endless = sum(job.submission.size for job in record.jobs) + 1

    def size(amounts: Amounts, slots: int) -> _Size:
        return (*(amounts.get(key, 0) for key in keys[:-1]), amounts.get(SLOTS, slots))

    empty = {name: size(node.allocatable, endless) for name, node in record.nodes.items()}
    rooms: dict[int, list[tuple[str, _Size, int]]] = defaultdict(list)
    queue: dict[int, list[tuple[_Size, int]]] = defaultdict(list)
    for since, until, node in downtime(record):
        rooms[since].append((node, empty[node], -1))
        rooms[until].append((node, empty[node], 1))
    for job in record.jobs:
        tasks: list[_Size] = []
        for role in job.submission.all_roles:
            tasks += [size(role.request, 1)] * role.tasks
        for attempt in job.attempts:
            for node, task in zip(attempt.nodes, tasks, strict=True):
                rooms[attempt.start].append((node, task, -1))
                rooms[attempt.end].append((node, task, 1))
        for task, (since, until) in product(set(tasks), waits(job, record.end)):
            if task[0] and since < until:
                queue[since].append((task, 1))
                queue[until].append((task, -1))

    sweep = _Sweep(empty, {task for changes in queue.values() for task, _ in changes})
    summed = 0
    for now, later in pairwise(sorted({*rooms, *queue})):
        for node, amounts, sign in rooms.get(now, ()):
            sweep.release(node, amounts, sign)
        for task, change in queue.get(now, ()):
            sweep.queue(task, change)
        summed += sweep.stranded() * (later - now)
    return summed


class _Sweep:
    """Keeps, for each node, how many of the waiting sizes fit there."""

    def __init__(self, empty: dict[str, _Size], tasks: set[_Size]) -> None:
        largest = max(max(each) for each in (*empty.values(), *tasks))
        exact = np.int64 if largest * len(empty) < 2**62 else object
        self._column = {name: index for index, name in enumerate(empty)}
        self._free = list(empty.values())
        self._changed: set[int] = set()  # Nodes of which `_seen` and `_fitting` are out of date.
        self._seen = np.array(self._free, dtype=exact).T.copy()
        self._fitting = np.zeros(len(empty), dtype=np.int64)
        # A task that is too large for every node says nothing of how they are filled.
        sizes = {task: np.array(task, dtype=exact)[:, None] for task in tasks}
        self._sizes = {
            task: size for task, size in sizes.items() if (size <= self._seen).all(axis=0).any()
        }
        self._waiting: Counter[_Size] = Counter()
        self._wanted = self._seen[:, :0]  # The waiting sizes, side by side.

    def release(self, node: str, amounts: _Size, sign: int) -> None:
        column = self._column[node]
        free = zip(self._free[column], amounts, strict=True)
        self._free[column] = tuple(have + sign * amount for have, amount in free)
        self._changed.add(column)

    def queue(self, task: _Size, change: int) -> None:
        if task not in self._sizes:
            return
        self._waiting[task] += change
        size = self._sizes[task]
        if self._waiting[task] != max(change, 0):  # Neither the first of its size nor the last.
            return
        self._fitting += change * (size <= self._seen).all(axis=0)
        if change > 0:
            self._wanted = np.concatenate([self._wanted, size], axis=1)
        else:
            self._wanted = self._wanted.compress((self._wanted != size).any(axis=0), axis=1)

    def stranded(self) -> int:
        if not self._wanted.size:
            return 0
        for column in self._changed:
            self._seen[:, column] = [max(amount, 0) for amount in self._free[column]]
            fits = (self._wanted <= self._seen[:, column, None]).all(axis=0)
            self._fitting[column] = np.count_nonzero(fits)
        self._changed.clear()
        return int(self._seen[0] @ (self._fitting == 0))
