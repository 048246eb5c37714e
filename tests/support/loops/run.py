"""A closed workload under a real leader and solver, until its evictions stop."""

import random
from collections import Counter
from functools import partial

from apportion.adapters.memory_store import MemoryStore
from apportion.core.ledger.leader import Leader
from apportion.core.queue.admission import RefusedError
from apportion.core.wakeups import next_wakeup
from apportion.solver.scout import EarliestScout
from apportion.solver.search import QUICK, propose
from apportion.spec.model.events import Evicted, EvictionReason, Placed, TimedOut
from support.build import NOW
from support.ledger import NO_EXPIRY
from support.loops.policies import LONGEST_WAIT, draw_policy, parsed, text_of
from support.loops.workloads import BUDGET, draw_jobs, draw_nodes

_MOST_EVICTIONS = 15  # Of one task. Workloads that come to rest stay far below.
_MOST_TURNS = 3  # Evictions for starvation, which go on for ever by design.


class LoopError(AssertionError):
    pass


class EvictedInVainError(AssertionError):
    pass


class Run:
    def __init__(self, document, nodes, dice, time_limit=QUICK):
        self._dice, self._now, self.document = dice, NOW, document
        self._propose = partial(propose, time_limit=time_limit, clocked=False)
        self._leader = Leader(MemoryStore(), NOW, NO_EXPIRY)
        self._leader.change_policy(NOW, parsed(document))
        for each in nodes:
            self._leader.change_node(NOW, each)
        self._allowed, self._abridged = dice.choice((0, 1)), dice.choice((False, True))
        self._leader.set_budget(NOW, BUDGET, self._allowed)
        self._leaving = {}  # When each task that was told to stop will be gone.
        self._evictors = {}  # Tasks that have had victims and not started, and when each is due.
        self._evictions, self._last_eviction = Counter(), NOW
        self.reasons, self.story = Counter(), [text_of(document), *nodes]

    def submit(self, entrant):
        self.story.append((self._now - NOW, entrant))
        try:
            self._leader.submit(self._now, entrant.tasks, entrant.min_member)
        except RefusedError as error:
            self.story.append(error)

    def reverse_priorities(self):
        """So that jobs admitted before and after disagree about which class is higher."""
        classes = self.document["classes"]
        turned = {name: each | {"priority": -each["priority"]} for name, each in classes.items()}
        self._leader.change_policy(self._now, parsed(self.document | {"classes": turned}))

    def go_on_for(self, seconds):
        end = self._now + seconds
        while self._now < end:
            self._now = min(self._pass(), end)

    def come_to_rest(self):
        self._last_eviction = self._now
        while (
            self._leaving or self._evictors or self._now < self._last_eviction + LONGEST_WAIT
        ) and self.reasons[EvictionReason.STARVATION] < _MOST_TURNS:
            self._now = self._pass()

    def _pass(self):
        """Returns when the next could do anything."""
        leader, now = self._leader, self._now
        for task in [task for task, gone in self._leaving.items() if gone <= now]:
            del self._leaving[task]
            leader.release(now, task, leader.books.leases[task].fence)
            leader.set_budget(now, BUDGET, self._allowed)
        awaited = bool(self._leaving)
        scout = EarliestScout(QUICK, clocked=False)
        outcome = leader.tick(now, self._propose, scout, abridged=self._abridged)
        assert outcome.refusal is None, self._told(outcome.refusal)
        owed = {task for task, due in self._evictors.items() if due <= now}
        for event in outcome.events:
            self._note(event)
        if not awaited and (idle := owed & self._evictors.keys()):
            raise EvictedInVainError(self._told(f"{sorted(idle)} evicted, and did not start"))
        if outcome.events:
            soon = now + self._dice.randint(1, leader.books.policy.tick)
        else:
            soon = next_wakeup(outcome.before) or now + LONGEST_WAIT
        return max(now + 1, min([soon, *self._leaving.values()]))

    def _note(self, event):
        self.story.append((self._now - NOW, event))
        if isinstance(event, Placed) and not event.after:
            self._evictors.pop(event.task, None)
        if isinstance(event, Evicted | TimedOut):
            grace = self._leader.books.state.works[event.task].grace
            self._leaving[event.task] = self._now + self._dice.choice((grace, grace, 0))
        if isinstance(event, Evicted):
            self.reasons[event.reason] += 1
            promises = self._leader.books.cluster.promises.values()
            dues = (promise.due for promise in promises if event.for_task in promise.nodes)
            is_for_promise = event.reason is EvictionReason.STARVATION
            self._evictors[event.for_task] = max(dues, default=0) if is_for_promise else 0
            self._forget_mates(event.task)
            self._last_eviction = self._now
            self._evictions[event.task] += 1
            if self._evictions[event.task] > _MOST_EVICTIONS:
                raise LoopError(self._told(f"{event.task} is evicted again and again"))

    def _forget_mates(self, victim):
        """A member that was to join a gang loses its place with that gang."""
        tasks = self._leader.books.tasks
        if gang := tasks[victim].gang:
            self._evictors = {t: due for t, due in self._evictors.items() if tasks[t].gang != gang}

    def _told(self, fault):
        return "\n".join(map(str, [fault, *self.story]))


def play(keys, seed=0):
    """Returns the run of a random workload under a policy that sets these keys."""
    dice = random.Random(f"{keys} {seed}")
    document = draw_policy(dice, keys)
    run = Run(document, draw_nodes(dice), dice, dice.choice((QUICK,) * 7 + (60,)))
    jobs = draw_jobs(dice, dice.randint(5, 8))
    if dice.randrange(3):  # The urgent come last, and so find the nodes full.
        levels = {name: each["priority"] for name, each in document["classes"].items()}
        sign = -1 if document.get("versioned") else 1
        jobs.sort(key=lambda job: sign * levels.get(job.tasks[0].class_name, 0))
    for number, entrant in enumerate(jobs):
        if number == 2 and document.get("versioned"):
            run.reverse_priorities()
        run.submit(entrant)
        run.go_on_for(dice.choice((0, 1, 1, 5, 30)))
    run.come_to_rest()
    return run
