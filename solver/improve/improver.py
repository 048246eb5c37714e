"""Which neighbourhoods are worth the budget, and what stands proved."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property

from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.solver.improve.moves import displace, eject, repack
from apportion.solver.improve.neighbourhoods import (
    MOST_MOVED,
    Neighbourhood,
    around_stuck,
    around_victims,
    whole_scope,
)
from apportion.solver.improve.pool_order import prefer_pools
from apportion.solver.improve.search import improve
from apportion.solver.placement.greedy import Greedy
from apportion.solver.preemption.bounds import is_hopeless
from apportion.solver.preemption.layout import Scope
from apportion.solver.preemption.tidy import acceptable, without_spare_victims
from apportion.solver.problem.answer import Answer
from apportion.solver.problem.costs import victims_of
from apportion.solver.problem.effort import AMPLE, Effort

_SECONDS_PER_WAITING_JOB = 5e-4
_SECONDS_PER_TASK_AT_STAKE = 0.05
_SECONDS_TO_REOPEN = 1.5e-4  # To check a placed task, take it back and place it again.
_LEAST_STAKE = 2  # Victims times seconds: the smaller the budget, the more victims it takes.
_MANY_STARTS = 100


class TooHardError(Exception):
    """The budget does not settle the problem as a whole."""


class Improver:
    """A budget is *thorough* if it can afford to look into every job that is left waiting.

    Any other goes only to where greed loses most: gangs, tied jobs, and jobs that evict together.
    """

    def __init__(self, greedy: Greedy, effort: Effort, *, as_whole: bool) -> None:
        self._greedy, self._draft, self._effort = greedy, greedy.draft, effort
        needed = AMPLE + len(greedy.state.waiting) * _SECONDS_PER_WAITING_JOB
        self.is_thorough = self.jobs_proved = effort.work_left >= needed
        self._repairs, self._exact = effort.part(0.4 if self.is_thorough else 1), effort.part(0.6)
        self._as_whole, self._tier_begins = as_whole and self.is_thorough, greedy.pinned
        self._free: set[Job] = set()  # Jobs that fit together with no victim at all.
        self._quiet: set[Job] = set()  # Those, and the jobs that fit in what victims leave over.
        self._rearranged = False
        self._searched = False  # Whether a job has started that greed could not place.
        self._settled: Answer | None = None  # The last search, if its floor holds for its plan.

    @cached_property
    def _scope(self) -> Scope | None:
        starts = self._draft.starts
        self._greedy.rewind(self._greedy.pinned)
        scope = whole_scope(self._greedy)
        self._greedy.load(starts)
        return scope

    @property
    def _is_whole(self) -> bool:
        """Whether the whole problem is one neighbourhood, so that each search is a proof."""
        return self._as_whole and self._scope is not None

    def begin_tier(self) -> None:
        self._tier_begins = len(self._draft.entries)

    def note_fitted(self, job: Job) -> None:
        """A job has started with no victims of its own."""
        self._quiet.add(job)
        if not self._draft.gone:
            self._free.add(job)
        elif self._is_whole:
            starts, pinned = self._draft.starts, self._greedy.pinned
            jobs = [s.job for s in starts if s.job in self._free or s.job is job]
            if job.follows in (None, *jobs, *(start.job for start in starts[:pinned])):
                if self._solve_whole(jobs, jobs):
                    self._free.add(job)
                self._greedy.load(starts)

    def start(self, job: Job, evict: Callable[[], bool], *, again: bool) -> bool:
        """Start a job that does not fit as things stand (rules 4 and 5). `evict` is greed's try."""
        if self._is_whole:
            started = self._start_in_whole(job, evict)
        else:
            started = self._start_in_part(job, evict, again=again)
        self._searched |= started
        return started

    def _start_in_part(self, job: Job, evict: Callable[[], bool], *, again: bool) -> bool:
        greedy, effort = self._greedy, self._repairs
        moves = self.is_thorough and len(job.tasks) == 1 and not again and not effort.spent
        if moves and not self._draft.gone and displace(greedy, job, effort):
            return True
        if evict():
            return True
        worth = not again and self._is_worth_replanning(job)
        if not effort.spent and (worth or moves or self.jobs_proved):
            if is_hopeless(greedy, job, (), effort):
                return False
            if moves and self._draft.gone and eject(greedy, job, self._tier_begins, effort):
                return True
            part = around_stuck(self._draft.starts, self._tier_begins, job)
            if worth and improve(greedy, part, effort.part(0.7 if job.gang else 0.3)).starts:
                return True
        self.jobs_proved = False
        return False

    def _start_in_whole(self, job: Job, evict: Callable[[], bool]) -> bool:
        jobs = [*self._draft.entries, job][self._greedy.pinned :]
        if self._extend(jobs, {*self._quiet, job}):
            self.note_fitted(job)
            return True
        if not self._greedy.candidates.within_reach([job]).any():
            return False
        if evict() or self._extend(jobs, self._quiet):
            return True
        if self._quiet != self._free and self._extend(jobs, self._free, evictor=job):
            self._quiet = set(self._free)
            return True
        return False

    def _extend(self, jobs: list[Job], quiet: Collection[Job], evictor: Job | None = None) -> bool:
        if is_hopeless(self._greedy, jobs[-1], quiet, self._exact):
            return False
        return self._solve_whole(jobs, quiet, evictor)

    def _solve_whole(
        self, jobs: list[Job], quiet: Collection[Job], evictor: Job | None = None
    ) -> bool:
        pinned = self._draft.starts[: self._greedy.pinned]
        whole = Neighbourhood(pinned, jobs, quiet, None, self._scope, evictor)
        answer = improve(self._greedy, whole, self._exact.part(0.5))
        self._rearranged |= answer.starts is not None
        if answer.starts is None and not answer.proved:
            raise TooHardError
        return answer.starts is not None

    def _is_worth_replanning(self, job: Job) -> bool:
        state, starts = self._greedy.state, len(self._draft.entries)
        if len(job.tasks) > MOST_MOVED:
            return False
        intricate = len(job.tasks) > 1 or job.tasks[0] in state.ties
        if not self.is_thorough:  # Equal tasks, with no other job to move, leave greed no choice.
            has_choice = starts > self._tier_begins or len(job.roles) > 1
            return intricate and has_choice
        choosy = 2 * state.eligible(job.tasks[0]).bit_count() <= len(state.nodes.all)
        return starts <= _MANY_STARTS or choosy or intricate

    def end_tier(self, reserve: float) -> bool:
        """Look for cheaper victims for this tier, and keep some work back for the tiers to come."""
        if not self._draft.gone:
            return False
        greedy, effort, starts = self._greedy, self._effort, self._draft.starts[self._tier_begins :]
        tasks, victims = sum(len(start.nodes) for start in starts), len(victims_of(starts))
        # Lost work is uneven: a victim that is dear for one job may be the cheapest for two.
        at_stake = tasks > 1 and (greedy.costs.by_work or victims * effort.work_left > _LEAST_STAKE)
        if not victims or self._is_whole or not (self.is_thorough or at_stake):
            return False
        most = effort.work_left if self.is_thorough else tasks * _SECONDS_PER_TASK_AT_STAKE
        effort = effort.part(0.5 if reserve else 0.8, most, min(reserve, effort.work_left * 0.7))
        if not self._can_reopen(effort):
            return False
        effort.spend(len(self._draft.placed) * _SECONDS_TO_REOPEN)
        earlier = set(list(self._draft.entries)[: self._tier_begins])
        plan = self._tidied()
        part, self._settled = around_victims(greedy, plan, earlier), None
        if len(victims_of(plan)) > len(victims_of(part.kept)):
            answer = improve(greedy, part, effort)
            self._settled = answer if len(part.kept) == greedy.pinned else None
        else:
            greedy.load(plan)
        return True

    def conclude(self) -> Answer:
        """The last neighbourhood is the whole plan, which alone gives a floor for all of it."""
        greedy = self._greedy
        plan = self._tidied() if self._draft.gone else self._draft.starts
        best = Answer(plan, proved=not victims_of(plan))
        jobs = [start.job for start in plan[greedy.pinned :]]
        whole = Neighbourhood(plan[: greedy.pinned], jobs, self._free, plan)
        if not best.proved and self._is_whole:
            best = improve(greedy, replace(whole, scope=self._scope), self._exact)
        if best.starts and (self._rearranged or best.starts is not plan):
            best = replace(best, starts=repack(greedy, best.starts))
        if self._settled and self._settled.starts == plan:
            best = self._settled
        elif not best.proved and self.is_thorough and self._can_reopen(self._effort):
            quiet = self._free if self._is_whole else {s.job for s in plan if not s.victims}
            best = improve(greedy, replace(whole, quiet=quiet, plan=best.starts), self._effort)
        if best.starts and self._searched:
            best = replace(best, starts=prefer_pools(greedy, best.starts, self._effort))
        jobs_proved = self.jobs_proved or len(plan) == len(greedy.state.waiting)
        return replace(best, proved=best.proved and jobs_proved)

    def _can_reopen(self, effort: Effort) -> bool:
        """Whether most of the effort would be left for a search."""
        overhead, left = len(self._draft.placed) * _SECONDS_TO_REOPEN, effort.work_left
        return min(left, effort.seconds_left) > 2 * overhead and self._greedy.arrays.exact

    def _tidied(self) -> list[Start]:
        greedy = self._greedy
        starts = without_spare_victims(self._draft, greedy.costs)
        kept = acceptable(greedy.state, starts, greedy.costs)
        self.jobs_proved &= len(kept) == len(starts)
        return kept
