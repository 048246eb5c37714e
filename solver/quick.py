"""The route for thousands of cycles in a row: one greedy pass, which proves nothing."""

from collections.abc import Hashable
from math import inf

from apportion.core.jobs import Job
from apportion.core.order import Queue
from apportion.core.state import State
from apportion.solver.effort import Effort
from apportion.solver.greedy import Greedy
from apportion.solver.raids import Raider
from apportion.solver.repair import displace
from apportion.solver.sieve import Sieve
from apportion.solver.tidy import acceptable, without_spare_victims
from apportion.spec.proposal import Proposal

_WORK_ON_MOVES = 0.005


def propose_quickly(state: State) -> Proposal:
    """It reads no clock, so the same state always gives the same proposal."""
    if not state.nodes.all or not state.waiting:
        return Proposal()
    greedy = Greedy(state)
    _Pass(greedy).run()
    starts = greedy.draft.starts
    if greedy.draft.gone:
        starts = acceptable(state, without_spare_victims(greedy.draft, greedy.costs), greedy.costs)
    return Proposal(tuple(start.by_name(state) for start in starts))


class _Pass:
    """Jobs have their turns as in `Turns`, but only while the sieve gives them a chance."""

    def __init__(self, greedy: Greedy) -> None:
        self._greedy, self._draft, self._sieve = greedy, greedy.draft, Sieve(greedy)
        self._moves = Effort(_WORK_ON_MOVES, inf)
        self._failed: dict[Hashable, list[Job]] = {}  # By signature.

    def run(self) -> None:
        if not (hopeful := self._hopeful()):
            return
        queue, queued = Queue(self._greedy.state, self._draft.entries, hopeful), set(hopeful)
        stale = False  # Whether jobs have started since the last sifting.
        while hopeful and (job := queue.pop()):
            queued.discard(job)
            if job not in hopeful:
                continue
            del hopeful[job]
            if started := self._take_turn(job):
                queue.chose(job)
            if self._improves_chances(job) if started else stale:
                hopeful, stale = self._hopeful(), False
                queue.add(each for each in hopeful if each not in queued)
                queued.update(hopeful)
            else:
                stale |= started

    def _hopeful(self) -> dict[Job, None]:
        done = {job for jobs in self._failed.values() for job in jobs}.union(self._draft.entries)
        return {job: None for job in self._sieve.hopeful() if job not in done}

    def _take_turn(self, job: Job) -> bool:
        signature = self._greedy.state.signature(job)
        if signature not in self._failed and self._admit(job):
            return True
        self._failed.setdefault(signature, []).append(job)
        return False

    def _admit(self, job: Job) -> bool:
        greedy = self._greedy
        if greedy.fit(job):
            return True
        movable = len(self._draft.entries) > greedy.pinned and not self._draft.gone
        if movable and not self._moves.spent and displace(greedy, job, self._moves):
            return True
        roomy = len(job.tasks) > 1
        return self._sieve.may_evict(job) and Raider(greedy, roomy=roomy).evict_for(job)

    def _improves_chances(self, started: Job) -> bool:
        """Forgets the failures that this start may have mended (rule 4)."""
        if self._draft.entries[started].start.victims:
            self._failed.clear()
            return True
        ties = self._draft.neighbours.ties
        tied = [
            signature
            for signature, (job, *_) in (self._failed.items() if self._greedy.state.ties else ())
            if any(ties(work).order_matters for work in job.tasks)
        ]
        for signature in tied:
            del self._failed[signature]
        return bool(tied)
