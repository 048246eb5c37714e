"""The route for large inputs: a greedy pass through each tier of the order, then fewer victims."""

from collections.abc import Hashable, Sequence
from math import inf

from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.core.state.work import Work
from apportion.solver.improve.fewest import Fewest
from apportion.solver.improve.repair import displace, repack, replan
from apportion.solver.improve.settling import reopen
from apportion.solver.pacemaker import Pacemaker
from apportion.solver.placement.contested import coveted
from apportion.solver.placement.greedy import Greedy
from apportion.solver.placement.turns import Turns
from apportion.solver.preemption.bounds import is_hopeless
from apportion.solver.preemption.evictor import Raider
from apportion.solver.preemption.tidy import acceptable, without_spare_victims
from apportion.solver.problem.costs import victims_of
from apportion.solver.problem.effort import Effort
from apportion.solver.problem.result import Result

_WORK_FOR_THE_PASS = 10.0  # However short the time limit. No clock cuts it short.
_WORK_TO_LOOK_AHEAD, _LEAST_WORK_ON_PROOFS = 0.5, 0.1
_MANY_JOBS = 100
_SECONDS_TO_SIFT = 1e-5
_SECONDS_TO_FIT = 2e-4
_SECONDS_TO_EVICT = 1e-3
_SECONDS_TO_REOPEN = 1.5e-4  # To check a placed task, take it back and place it again.


class TieredRoute:
    """A tier's victims are settled before the next tier is looked at.

    So urgent work never evicts more just to leave room over for a backlog behind it.
    """

    def __init__(self, greedy: Greedy, effort: Effort) -> None:
        self._greedy, self._effort = greedy, effort
        self._pass = Effort(max(effort.work_left, _WORK_FOR_THE_PASS), inf, effort)
        self._foresight = Effort(_WORK_TO_LOOK_AHEAD, inf, self._pass)
        self._proofs = Effort(_LEAST_WORK_ON_PROOFS, inf, self._pass)
        self._repairs = effort.part(0.4)
        self._pacemaker = Pacemaker(greedy, effort)
        self._tier_begins = greedy.pinned
        self._failed: set[Hashable] = set()
        self._jobs_proved = True
        # The last search, if its floor holds for the whole plan.
        self._settled: Fewest | None = None
        self._crowded = len(greedy.state.waiting) > _MANY_JOBS

    def run(self) -> Result:
        greedy = self._greedy
        turns = Turns(greedy.draft, self._admit, self._may_gain)
        while (tier := turns.queue.next_tier()) is not None and not self._pass.spent:
            self._tier_begins = len(greedy.draft.entries)
            greedy.coveted, kept = coveted(greedy, -tier[1], self._foresight)
            while turns.queue.next_tier() == tier and not self._pass.spent:
                turns.take_next()
            greedy.coveted = kept
            if victims_of(greedy.draft.starts[self._tier_begins :]) and self._can_reopen(
                effort := self._effort_to_settle(len(turns.queue))
            ):
                self._settle(effort)
                self._failed.clear()
                turns.retry_all()
        self._jobs_proved &= not self._pass.spent
        greedy.coveted = ()
        return self._conclude()

    def _may_gain(self, job: Job, victims: Sequence[Work]) -> bool:
        """While the choice of jobs stands proved, each is tried again, to keep it so."""
        if self._jobs_proved:
            return True
        self._pass.spend(_SECONDS_TO_SIFT)
        return self._greedy.may_gain(job, victims)

    def _admit(self, job: Job) -> bool:
        greedy = self._greedy
        if self._pass.spent:
            return False
        self._pass.spend(_SECONDS_TO_FIT * len(job.tasks))
        if greedy.fit(job):
            return True
        signature = greedy.state.signature(job)
        again = signature in self._failed
        repairing = not again and not self._repairs.spent
        # While nothing is evicted yet, moving newcomers may spare the need to.
        if repairing and not greedy.draft.gone and displace(greedy, job, self._repairs):
            return True
        reach = greedy.targets.within_reach([job])
        # On a second try, evicting can do better only if others have cleared what it could not.
        if reach.any() and not (again and (reach | greedy.targets.present).all()):
            self._pass.spend((_SECONDS_TO_EVICT + len(reach) * 1e-7) * len(job.tasks))
            if Raider(greedy, roomy=self._crowded or len(job.tasks) > 1).evict_for(job):
                return True
        if not self._is_hopeless(job, repairing=repairing):
            if repairing and self._repair(job):
                return True
            if self._pacemaker.catch_up(job, self._tier_begins):
                self._failed.clear()
                return True
            self._jobs_proved = False
        self._failed.add(signature)
        return False

    def _is_hopeless(self, job: Job, *, repairing: bool) -> bool:
        """Asked only to keep a proof, or to spare a repair that costs more than the question."""
        costly = bool(self._greedy.targets.by_budget) or self._is_worth_replanning(job)
        matters = self._jobs_proved or (repairing and costly)
        effort = self._proofs if self._repairs.spent else self._repairs
        return matters and not effort.spent and is_hopeless(self._greedy, job, effort)

    def _repair(self, job: Job) -> bool:
        greedy, effort = self._greedy, self._repairs
        if greedy.draft.gone and displace(greedy, job, effort):
            return True
        if greedy.targets.by_budget and repack(greedy, job, self._tier_begins, effort.part(0.7)):
            return True
        return self._is_worth_replanning(job) and replan(
            greedy, job, self._tier_begins, effort.part(0.3)
        )

    def _is_worth_replanning(self, job: Job) -> bool:
        """Among many jobs, moving a few of the latest helps only one that is particular."""
        state, (work, *others) = self._greedy.state, job.tasks
        return (
            len(self._greedy.draft.entries) <= _MANY_JOBS
            or bool(others)
            or work in state.ties
            or 2 * state.eligible(work).bit_count() <= len(state.nodes.all)
        )

    def _effort_to_settle(self, jobs_left: int) -> Effort:
        """Leaves enough for the greedy pass to finish, and for the tiers to come."""
        if not jobs_left:
            return self._effort.part(0.8)
        reserve = min(jobs_left * 2 * _SECONDS_TO_EVICT, self._effort.work_left * 0.7)
        return self._effort.part(0.5, reserve=reserve)

    def _can_reopen(self, effort: Effort) -> bool:
        """Whether most of the effort would be left for a search."""
        overhead = len(self._greedy.draft.placed) * _SECONDS_TO_REOPEN
        return min(effort.work_left, effort.seconds_left) > 2 * overhead

    def _tidied(self) -> list[Start]:
        greedy = self._greedy
        starts = without_spare_victims(greedy.draft, greedy.costs)
        kept = acceptable(greedy.state, starts, greedy.costs)
        self._jobs_proved &= len(kept) == len(starts)
        return kept

    def _settle(self, effort: Effort) -> None:
        """Search for fewer victims for this tier. Jobs that need none stay where they are."""
        greedy, best = self._greedy, self._tidied()
        effort.spend(len(greedy.draft.placed) * _SECONDS_TO_REOPEN)
        self._settled = None
        if fewest := reopen(greedy, best, self._tier_begins, effort):
            if len(greedy.draft.entries) == greedy.pinned:
                self._settled = fewest
            fewest.bound()
            fewest.refine()
            best = fewest.best
        greedy.replace(greedy.pinned, best[greedy.pinned :])

    def _conclude(self) -> Result:
        greedy = self._greedy
        if not greedy.draft.gone:
            return Result(greedy.draft.starts, self._jobs_proved, victims_proved=True)
        best = self._tidied()
        if self._settled and self._settled.best == best:
            return Result(best, self._jobs_proved, self._settled.proved, self._settled.floor)
        if not (self._can_reopen(self._effort) and greedy.board.exact and victims_of(best)):
            return Result(best, self._jobs_proved, victims_proved=not victims_of(best))
        greedy.rewind(greedy.pinned)
        chosen = best[greedy.pinned :]
        quiet = {start.job for start in chosen if not start.victims}
        fewest = Fewest(greedy, [start.job for start in chosen], best, quiet, self._effort)
        fewest.bound()
        return Result(fewest.best, self._jobs_proved, fewest.proved, fewest.floor)
