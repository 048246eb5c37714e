"""The route for thousands of cycles in a row: one greedy pass, which proves nothing.

Lost work is too uneven to choose for one job at a time: a large victim that has just started
costs a small job dearly, yet may be the cheapest for several. So the LP chooses those again.
"""

from collections.abc import Hashable, Iterator
from math import inf

from apportion.core.queue.order import Queue
from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.core.state.state import State
from apportion.solver.improve.repair import displace
from apportion.solver.improve.settling import reopen
from apportion.solver.placement.greedy import Greedy
from apportion.solver.placement.sieve import Sieve
from apportion.solver.preemption.evictor import Raider
from apportion.solver.preemption.tidy import acceptable, without_spare_victims
from apportion.solver.problem.costs import victims_of
from apportion.solver.problem.effort import Effort
from apportion.spec.model.proposal import Proposal

_WORK_ON_MOVES = 0.005
_WORK_ON_VICTIMS = 0.2


def propose_quickly(state: State) -> Proposal:
    """It reads no clock, so the same state always gives the same proposal."""
    if not state.nodes.all or not state.waiting:
        return Proposal()
    greedy = Greedy(state)
    for _ in QuickPass(greedy).run():
        pass
    return Proposal(tuple(start.by_name(state) for start in _tidied(greedy)))


def _tidied(greedy: Greedy) -> list[Start]:
    if not greedy.draft.gone:
        return greedy.draft.starts
    return acceptable(greedy.state, without_spare_victims(greedy.draft, greedy.costs), greedy.costs)


class QuickPass:
    """Jobs have their turns as in `Turns`, but only while the sieve gives them a chance."""

    def __init__(self, greedy: Greedy) -> None:
        self._greedy, self._draft, self._sieve = greedy, greedy.draft, Sieve(greedy)
        self._moves = Effort(_WORK_ON_MOVES, inf)
        self._victims = Effort(_WORK_ON_VICTIMS, inf)
        self._failed: dict[Hashable, list[Job]] = {}  # By signature.
        self._chances: dict[Job, bool] = {}  # As of the last sifting.
        self._hopeful: dict[Job, None] = {}  # Those with a chance and a turn to come.
        self._tried: set[Job] = set(greedy.draft.entries)
        self._forgiven: list[Job] = []  # Since the last sifting.
        self._tier_begins = greedy.pinned

    def run(self) -> Iterator[Job]:
        """Yields each job as it starts."""
        if not (first := self._sift()):
            return
        queue, queued = Queue(self._greedy.state, self._draft.entries, first), set(first)
        stale = False  # Whether jobs have started since the last sifting.
        tier = queue.next_tier()
        while True:
            upcoming = queue.next_tier() if self._hopeful else None
            if upcoming != tier:
                tier, sift = upcoming, self._settle()
            elif upcoming is None or not (job := queue.pop()):
                return
            else:
                queued.discard(job)
                if job not in self._hopeful:
                    continue
                del self._hopeful[job]
                if started := self._take_turn(job):
                    queue.chose(job)
                    yield job
                sift = self._improves_chances(job) if started else stale
                stale |= started
            if sift:
                fresh, stale = [each for each in self._sift() if each not in queued], False
                queue.add(fresh)
                queued.update(fresh)

    def _settle(self) -> bool:
        """Ends a tier. Returns whether its jobs have found cheaper victims together."""
        greedy, begins = self._greedy, self._tier_begins
        self._tier_begins = len(self._draft.entries)
        if not greedy.costs.by_work or not self._draft.gone:
            return False
        before = self._draft.starts
        if not victims_of(before[begins:]) or sum(len(s.nodes) for s in before[begins:]) < 2:
            return False
        best = _tidied(greedy)
        if len(best) < len(before) or not (fewest := reopen(greedy, best, begins, self._victims)):
            return False
        fewest.dive()
        greedy.replace(greedy.pinned, fewest.best[greedy.pinned :])
        self._forgive(list(self._failed))
        return True

    def _sift(self) -> list[Job]:
        """Returns the jobs that have become hopeful."""
        self._chances |= (changed := self._sieve.sift())
        fresh = []
        for job in dict.fromkeys([*changed, *self._forgiven]):
            if self._chances[job] and job not in self._tried:
                self._hopeful[job] = None
                fresh.append(job)
            else:
                self._hopeful.pop(job, None)
        self._forgiven = []
        return fresh

    def _forgive(self, signatures: list[Hashable]) -> None:
        for signature in signatures:
            self._forgiven += (jobs := self._failed.pop(signature))
            self._tried.difference_update(jobs)

    def _take_turn(self, job: Job) -> bool:
        self._tried.add(job)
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
        greedy, victims = self._greedy, self._draft.entries[started].start.victims
        if not victims and not greedy.state.ties:
            return False
        ties = self._draft.neighbours.ties
        mended = [
            signature
            for signature, (job, *_) in self._failed.items()
            if any(ties(work).order_matters for work in job.tasks)
            or (victims and greedy.may_gain(job, victims))
        ]
        self._forgive(mended)
        return bool(victims or mended)
