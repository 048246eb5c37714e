"""A gang that needs the whole cluster, against small jobs that keep it full."""

from dataclasses import dataclass, field
from itertools import count

import pytest

from apportion.adapters.memory_store import MemoryStore
from apportion.core.explain.waiting import why_waiting
from apportion.core.ledger.leader import Leader
from apportion.solver.scout import EarliestScout
from apportion.solver.search import propose
from apportion.spec.model.lifecycle import Phase
from support.build import node, pod, policy

TICK, AGING, SUBMITTED, END = 60, 300, 120, 3600
NODES, GPUS = ("n1", "n2"), 2
GANG = [f"big/{name}" for name in NODES]
RUNTIMES = (240, 420, 180, 540, 360)  # Unequal, so that the cluster never empties by chance.

# The gang comes first in the order, so only the lack of room at one instant keeps it waiting.
CLASSES = f"""
tick: {TICK}
classes:
  large: {{priority: 9, preempts: false, max_runtime: 600}}
  firm: {{priority: 0, claims: false}}
  soft: {{priority: 0, claims: false, yields: true, term: 300}}
"""


@dataclass
class Record:
    start_by: set[int] = field(default_factory=set)
    gang_starts: dict[str, int] = field(default_factory=dict)
    small_starts: int = 0
    busy: list[int] = field(default_factory=list)  # GPUs in use after each pass.


def replay(text, kind):
    leader, record, serial = Leader(MemoryStore(), 0, 10**6), Record(), count()
    books, runtimes = leader.books, {}
    leader.change_policy(0, policy(text))
    for name in NODES:
        leader.change_node(0, node(name, GPUS))
    for now in range(0, END, TICK):
        for name in books.leased():
            task, fence = books.cluster.tasks[name], books.leases[name].fence
            if now - task.started >= runtimes[name]:
                leader.finish(now, name, fence, succeeded=True)
            elif task.terminating:
                leader.release(now, name, fence)
        while sum(books.phases[name] is Phase.PENDING for name in runtimes) < len(NODES) * GPUS:
            name = f"small/{(index := next(serial)):03}"
            runtimes[name] = RUNTIMES[index % len(RUNTIMES)]
            limit = runtimes[name] if kind == "firm" else None
            leader.submit(now, [pod(name, 1, class_name=kind, max_runtime=limit)])
        if now == SUBMITTED:
            leader.submit(now, [pod(n, GPUS, class_name="large", gang="big/g") for n in GANG], 2)
        outcome = leader.tick(now, lambda state: propose(state, 60), EarliestScout(60))
        assert outcome.refusal is None
        record.start_by |= {why.start_by for why in why_waiting(outcome).values() if why.start_by}
        for work, event in outcome.placed.items():
            if work.name in GANG and not event.after:
                record.gang_starts[work.name] = now
            elif not event.after:
                record.small_starts += 1
        if record.gang_starts:
            break
        record.busy.append(len(books.leased()))
    return record


@pytest.mark.parametrize("kind", ["firm", "soft"])
def test_with_aging_the_gang_starts_by_its_start_by(kind):
    record = replay(f"aging: {AGING}{CLASSES}", kind)
    [start_by] = record.start_by
    [started] = set(record.gang_starts.values())
    assert list(record.gang_starts) == GANG
    assert SUBMITTED + AGING < started <= start_by
    assert set(record.busy[: (SUBMITTED + AGING) // TICK]) == {len(NODES) * GPUS}


@pytest.mark.parametrize("kind", ["firm", "soft"])
def test_with_aging_never_the_gang_starves(kind):
    record = replay(f"aging: never{CLASSES}", kind)
    assert (record.gang_starts, record.start_by) == ({}, set())
    assert set(record.busy) == {len(NODES) * GPUS}
    assert record.small_starts > 30
