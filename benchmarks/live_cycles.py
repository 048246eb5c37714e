"""The live loop on a busy cluster that is kept in memory, with a clock of its own."""

import random
import threading
import time
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from apportion.core.cycle import Outcome
from apportion.core.state.fold import Folding, unbound
from apportion.service.loop import Loop
from apportion.service.metrics import Metrics
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.events import Finished, Submitted
from apportion.spec.model.policy import Policy

_WARMING_SECONDS = 5


class Turns(NamedTuple):
    changed: list[float]  # The seconds of each turn after a change.
    unchanged: list[float]
    running: list[int]  # The tasks that ran, in each second.


class _Site:
    """The loop's adapter. As on Kubernetes, each cycle sees every task that waits."""

    def __init__(self, cluster: Cluster, policy: Policy) -> None:
        self._folding, self._policy = Folding(cluster, policy), policy
        self._random, self._serials = random.Random(0), count()
        self._shapes = [task for task in cluster.tasks.values() if not task.node]
        self._waiting = len(self._shapes)
        self.now = cluster.observed

    @property
    def running(self) -> int:
        return sum(bool(task.node) for task in self._folding.tasks.values())

    def observe(self, now: int) -> tuple[Cluster, Policy]:
        return self._folding.result(), self._policy

    def apply(self, outcome: Outcome) -> Outcome:
        if outcome.refusal:
            raise SystemExit(f"the kernel refused a proposal: {outcome.refusal}")
        for event in outcome.events:
            self._folding.apply(event)
        return outcome

    def churn(self) -> None:
        """A second passes: victims leave and wait again, a job ends, and the queue is refilled."""
        self.now += 1
        folding, choose = self._folding, self._random.choice
        for task in [task for task in folding.tasks.values() if task.terminating]:
            folding.requeue(task.name, self.now, None)
        jobs = [t for t in folding.tasks.values() if t.node and (t.owner or "").startswith("Job/")]
        folding.apply(Finished(at=self.now, task=choose(jobs).name, fence=0, succeeded=True))
        for _ in range(self._waiting - sum(not task.node for task in folding.tasks.values())):
            like = unbound(choose(self._shapes))
            name = f"{like.namespace}/later-{next(self._serials)}"
            task = replace(like, name=name, created=self.now)
            folding.apply(Submitted(at=self.now, task=task, min_member=None))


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
