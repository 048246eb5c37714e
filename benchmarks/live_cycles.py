"""The live loop on a busy cluster that is kept in memory, with a clock of its own."""

import random
import threading
import time
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from apportion.adapters.memory_store import NullStore
from apportion.core.cycle import Outcome
from apportion.core.ledger.leader import Leader
from apportion.core.ledger.snapshot import Snapshot
from apportion.core.state.fold import unbound
from apportion.core.state.state import State
from apportion.service.loop import Loop
from apportion.service.metrics import Metrics
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.lifecycle import Phase
from apportion.spec.model.policy import Policy

_WARMING_SECONDS = 5


class Turns(NamedTuple):
    changed: list[float]  # The seconds of each turn after a change.
    unchanged: list[float]
    running: list[int]  # The tasks that ran, in each second.


class _Site:
    """The loop's adapter. As on Kubernetes, each cycle sees every task that waits."""

    def __init__(self, cluster: Cluster, policy: Policy) -> None:
        phases = {n: Phase.RUNNING if t.node else Phase.PENDING for n, t in cluster.tasks.items()}
        leased = tuple(name for name, task in cluster.tasks.items() if task.node)
        found = Snapshot(cluster=cluster, policy=policy, phases=phases, leased=leased)
        self.now = cluster.observed
        self._leader = Leader(NullStore(), self.now, 0, found)
        self._tasks = self._leader.books.tasks.values()
        self._random, self._serials = random.Random(0), count()
        self._shapes = [task for task in self._tasks if not task.node]
        self._waiting = len(self._shapes)

    @property
    def running(self) -> int:
        return sum(bool(task.node) for task in self._tasks)

    def observe(self, now: int) -> State:
        return self._leader.books.state_at(now)

    def apply(self, outcome: Outcome) -> Outcome:
        if (outcome := self._leader.commit(outcome)).refusal:
            raise SystemExit(f"a decision was refused: {outcome.refusal}")
        return outcome

    def churn(self) -> None:
        """A second passes: victims leave and wait again, a job ends, and the queue is refilled."""
        self.now += 1
        leader, leases, choose = self._leader, self._leader.books.leases, self._random.choice
        for task in [task for task in self._tasks if task.terminating]:
            leader.release(self.now, task.name, leases[task.name].fence)
        name = choose(
            [t.name for t in self._tasks if t.node and (t.owner or "").startswith("Job/")]
        )
        leader.finish(self.now, name, leases[name].fence, succeeded=True)
        for _ in range(self._waiting - sum(not task.node for task in self._tasks)):
            like = unbound(choose(self._shapes))
            name = f"{like.namespace}/later-{next(self._serials)}"
            leader.submit(self.now, [replace(like, name=name)])


class _SteppedLoop(Loop):
    woken = False

    def wake(self) -> None:
        self.woken = True

    def timed_turn(self) -> float:
        self.woken, begin = False, time.perf_counter()
        self.turn()
        # A late search counts too, and must not be outrun by a clock that never waits.
        for thread in threading.enumerate():
            if thread.name == "solver":
                thread.join()
        return time.perf_counter() - begin


def time_turns(cluster: Cluster, policy: Policy, least: int) -> Turns:
    """Each second the facts change, the loop turns while it wakes itself, and then once more."""
    site = _Site(cluster, policy)
    loop, turns = _SteppedLoop(site, Metrics(), clock=lambda: site.now), Turns([], [], [])
    warm = site.now + _WARMING_SECONDS
    while len(turns.changed) < least:
        site.churn()
        changed = [loop.timed_turn()]
        while loop.woken:
            changed.append(loop.timed_turn())
        unchanged = loop.timed_turn()
        if site.now > warm:
            turns.changed.extend(changed)
            turns.unchanged.append(unchanged)
            turns.running.append(site.running)
    return turns
