"""Gives each job its turn, tier by tier, and hands what greed does badly to the improver."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from math import inf

from apportion.core.state.jobs import Job
from apportion.core.state.work import Work
from apportion.solver.improve.improver import Improver
from apportion.solver.placement.greedy import Greedy
from apportion.solver.placement.prefilter import Prefilter
from apportion.solver.placement.scarce import Layers, scarce_nodes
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
        self._greedy, self._improver = greedy, Improver(greedy, effort, as_whole=as_whole)
        self._pass = Effort(max(effort.work_left, _WORK_FOR_THE_PASS), inf, effort)
        self._foresight = Effort(_WORK_TO_LOOK_AHEAD, inf, self._pass)
        self._prefilter = Prefilter(greedy)
        self._hopeful, _ = self._prefilter.refresh()
        self._due: set[Job] = set()  # The jobs that have a turn to come, and are worth it.
        self._tried: set[Job] = set(greedy.draft.entries)
        self._failed: set[Hashable] = set()  # Signatures.
        self._stale = False  # Whether jobs have started since the prefilter last looked.
        self._scarce_later: Layers | None = None  # None until this tier has had to evict.

    @cached_property
    def _turns(self) -> Turns:
        return Turns(self._greedy.draft, self._admit, self._may_gain, among=())

    def run(self) -> Answer:
        greedy, improver = self._greedy, self._improver
        if self._tried.issuperset(self._hopeful):
            return Answer(greedy.draft.starts, greedy.arrays.exact)
        self._enqueue(greedy.state.waiting if improver.is_thorough else self._hopeful)
        queue = self._turns.queue
        while self._due and (tier := queue.next_tier()) and not self._pass.spent:
            improver.begin_tier()
            while self._due and queue.next_tier() == tier and not self._pass.spent:
                if job := queue.pop():
                    self._due.remove(job)
                    self._tried.add(job)
                    self._turns.give(job)
            greedy.scarce = self._scarce_later or ()
            if improver.end_tier(reserve=len(self._due) * 2 * _SECONDS_TO_EVICT):
                self._refresh()
                self._failed.clear()
                self._turns.retry_all()
            greedy.scarce, self._scarce_later = (), None
        improver.jobs_proved &= not self._pass.spent
        return improver.conclude()

    def _enqueue(self, jobs: Sequence[Job]) -> None:
        jobs = [job for job in jobs if job not in self._tried and job not in self._due]
        self._turns.queue.add(jobs)
        self._due.update(jobs)

    def _refresh(self) -> None:
        """A thorough search gives every job its turn, and so has no use for the prefilter."""
        self._stale, state = False, self._greedy.state
        if not self._improver.is_thorough:
            gained, lost = self._prefilter.refresh()
            self._enqueue(gained)
            if state.gangs or state.ties:  # Moving other jobs may yet start these.
                lost = [job for job in lost if not job.gang and job.tasks[0] not in state.ties]
            self._turns.queue.discard(dropped := self._due.intersection(lost))
            self._due -= dropped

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
        again = (signature := self._greedy.state.signature(job)) in self._failed
        if self._improver.start(job, lambda: self._evict_for(job, again=again), again=again):
            self._refresh()
            return True
        self._failed.add(signature)
        return False

    def _evict_for(self, job: Job, *, again: bool) -> bool:
        greedy = self._greedy
        guarantors = None if self._improver.is_thorough else self._prefilter.guarantors(job)
        if guarantors == []:
            return False
        reach = greedy.candidates.within_reach([job])
        # On a second try, evicting can do better only if others have cleared what it could not.
        if not reach.any() or (again and (reach | greedy.candidates.present).all()):
            return False
        if self._scarce_later is None:
            layers = scarce_nodes(greedy, self._hopeful, job.priority, self._foresight)
            greedy.scarce, self._scarce_later = layers
        self._pass.spend((_SECONDS_TO_EVICT + len(reach) * 1e-7) * len(job.tasks))
        roomy = len(self._hopeful) > _MANY_JOBS or len(job.tasks) > 1
        return Preemptor(greedy, roomy=roomy).evict_for(job, guarantors)
