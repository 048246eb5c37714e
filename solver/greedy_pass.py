"""Gives each job its turn, tier by tier, and hands what greed does badly to the improvement."""

from collections.abc import Hashable, Sequence
from math import inf

from apportion.core.state.jobs import Job
from apportion.core.state.work import Work
from apportion.solver.improve.improver import Improver
from apportion.solver.placement.greedy import Greedy
from apportion.solver.placement.prefilter import Prefilter
from apportion.solver.placement.scarce import scarce_nodes
from apportion.solver.placement.turns import Turns
from apportion.solver.preemption.preemptor import Preemptor
from apportion.solver.problem.answer import Answer
from apportion.solver.problem.effort import Effort

_WORK_FOR_THE_PASS = 10.0  # However short the time limit. No clock cuts it short.
_WORK_TO_LOOK_AHEAD = 0.5
_MANY_JOBS = 100
_SECONDS_TO_SIFT, _SECONDS_TO_FIT, _SECONDS_TO_EVICT = 1e-5, 2e-4, 1e-3


class GreedyPass:
    """A tier's victims are settled before the next tier is looked at.

    So urgent work never evicts more just to leave room over for a backlog behind it.
    """

    def __init__(self, greedy: Greedy, effort: Effort, *, as_whole: bool) -> None:
        self._greedy, self._draft, self._effort = greedy, greedy.draft, effort
        self._pass = Effort(max(effort.work_left, _WORK_FOR_THE_PASS), inf, effort)
        self._foresight = Effort(_WORK_TO_LOOK_AHEAD, inf, self._pass)
        self._prefilter, self._improver = (
            Prefilter(greedy),
            Improver(greedy, effort, as_whole=as_whole),
        )
        self._due: dict[Job, None] = {}  # The jobs that have a turn to come, and are worth it.
        self._queued: set[Job] = set()
        self._tried: set[Job] = set(greedy.draft.entries)
        self._failed: set[Hashable] = set()  # Signatures.
        self._stale = False  # Whether jobs have started since the prefilter last looked.
        self._crowded = False
        self._looked_ahead = False
        self._scarce_later: tuple[int, ...] = ()

    def run(self) -> Answer:
        greedy, improver = self._greedy, self._improver
        hopeful, _ = self._prefilter.refresh()
        if not hopeful:
            return Answer(self._draft.starts, greedy.arrays.exact)
        self._crowded = len(hopeful) > _MANY_JOBS
        self._turns = turns = Turns(self._draft, self._admit, self._may_gain, among=())
        self._enqueue(greedy.state.waiting if improver.is_thorough else hopeful)
        while self._due and (tier := turns.queue.next_tier()) and not self._pass.spent:
            improver.begin_tier()
            self._looked_ahead, self._scarce_later = False, ()
            if improver.is_thorough:
                self._look_ahead(-tier[1])
            while self._due and turns.queue.next_tier() == tier and not self._pass.spent:
                if job := turns.queue.pop():
                    self._queued.remove(job)
                    if job in self._due:
                        del self._due[job]
                        self._tried.add(job)
                        turns.give(job)
            greedy.scarce = self._scarce_later
            if improver.end_tier(reserve=len(self._due) * 2 * _SECONDS_TO_EVICT):
                self._refresh()
                self._failed.clear()
                turns.retry_all()
            greedy.scarce = ()
        improver.jobs_proved &= not self._pass.spent
        return improver.conclude()

    def _look_ahead(self, priority: int) -> None:
        greedy, self._looked_ahead = self._greedy, True
        jobs = [job for job in greedy.state.waiting if job in self._due or job in self._tried]
        greedy.scarce, self._scarce_later = scarce_nodes(greedy, jobs, priority, self._foresight)

    def _enqueue(self, jobs: Sequence[Job]) -> None:
        jobs = [job for job in jobs if job not in self._tried]
        self._due.update(dict.fromkeys(jobs))
        self._turns.queue.add([job for job in jobs if job not in self._queued])
        self._queued.update(jobs)

    def _refresh(self) -> None:
        gained, lost = self._prefilter.refresh()
        self._stale = False
        if not self._improver.is_thorough:
            self._enqueue(gained)
            for job in lost:
                if job in self._due and not self._improver.is_intricate(job):
                    del self._due[job]

    def _may_gain(self, job: Job, victims: Sequence[Work]) -> bool:
        """While the choice of jobs stands proved, each is tried again, to keep it so."""
        if self._improver.jobs_proved:
            return True
        self._pass.spend(_SECONDS_TO_SIFT)
        return self._greedy.may_gain(job, victims)

    def _admit(self, job: Job) -> bool:
        if self._pass.spent:
            return False
        self._pass.spend(_SECONDS_TO_FIT * len(job.tasks))
        if self._greedy.fit(job):
            self._stale = True
            self._improver.note_fitted(job)
            return True
        if self._stale:
            self._refresh()
        signature = self._greedy.state.signature(job)
        again = signature in self._failed
        if self._improver.start(job, lambda: self._evict_for(job, again=again), again=again):
            self._refresh()
            return True
        self._failed.add(signature)
        return False

    def _evict_for(self, job: Job, *, again: bool) -> bool:
        greedy = self._greedy
        if not (holders := self._prefilter.holders(job)):
            return False
        reach = greedy.candidates.within_reach([job])
        # On a second try, evicting can do better only if others have cleared what it could not.
        if not reach.any() or (again and (reach | greedy.candidates.present).all()):
            return False
        if not self._looked_ahead:
            self._look_ahead(job.priority)
        self._pass.spend((_SECONDS_TO_EVICT + len(reach) * 1e-7) * len(job.tasks))
        return Preemptor(greedy, roomy=self._crowded or len(job.tasks) > 1).evict_for(job, holders)
