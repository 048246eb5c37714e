"""The route for large inputs: a greedy pass through each tier of the order, then fewer victims."""

from collections.abc import Hashable

from apportion.core.draft import Start
from apportion.core.jobs import Job
from apportion.solver.bounds import is_hopeless
from apportion.solver.costs import victims_of
from apportion.solver.effort import Effort
from apportion.solver.fewest import Fewest
from apportion.solver.greedy import Greedy
from apportion.solver.raids import Raider
from apportion.solver.repair import displace, repack, replan
from apportion.solver.result import Result
from apportion.solver.settling import reopen
from apportion.solver.tidy import acceptable, without_spare_victims
from apportion.solver.turns import Turns

_LEAST_SECONDS = 1.0  # For the greedy pass, however short the time limit.
_MANY_JOBS = 100
_SECONDS_TO_FIT = 2e-4
_SECONDS_TO_EVICT = 1e-3


class TieredRoute:
    """A tier's victims are settled before the next tier is looked at.

    So urgent work is never made to evict more for the sake of a backlog behind it.
    """

    def __init__(self, greedy: Greedy, effort: Effort) -> None:
        self._greedy, self._effort = greedy, effort
        left = effort.seconds_left
        self._pass = Effort(float("inf"), max(left, left / 2 + _LEAST_SECONDS))
        self._repairs = effort.part(0.4)
        self._tier_begins = greedy.pinned
        self._failed: set[Hashable] = set()
        self._jobs_proved = True
        # The last search, if its floor holds for the whole plan.
        self._settled: Fewest | None = None
        self._crowded = len(greedy.state.waiting) > _MANY_JOBS

    def run(self) -> Result:
        greedy = self._greedy
        turns = Turns(greedy.draft, self._admit)
        while (tier := turns.queue.next_tier()) is not None and not self._pass.spent:
            self._tier_begins = len(greedy.draft.entries)
            while turns.queue.next_tier() == tier and not self._pass.spent:
                turns.take_next()
            if victims_of(greedy.draft.starts[self._tier_begins :]):
                self._settle(self._effort_to_settle(len(turns.queue)))
                self._failed.clear()
                turns.retry_all()
        self._jobs_proved &= not self._pass.spent
        return self._conclude()

    def _admit(self, job: Job) -> bool:
        greedy = self._greedy
        if self._pass.spent:
            return False
        self._effort.spend(_SECONDS_TO_FIT * len(job.tasks))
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
            self._effort.spend((_SECONDS_TO_EVICT + len(reach) * 1e-7) * len(job.tasks))
            if Raider(greedy, roomy=self._crowded or len(job.tasks) > 1).evict_for(job):
                return True
        if (repairing or self._jobs_proved) and not self._is_hopeless(job):
            if repairing and self._repair(job):
                return True
            self._jobs_proved = False
        self._failed.add(signature)
        return False

    def _is_hopeless(self, job: Job) -> bool:
        self._repairs.spend(len(self._greedy.draft.placed) * 5e-6)
        return is_hopeless(self._greedy, job)

    def _repair(self, job: Job) -> bool:
        greedy, effort = self._greedy, self._repairs
        if greedy.draft.gone and displace(greedy, job, effort):
            return True
        if greedy.targets.by_budget and repack(greedy, job, self._tier_begins, effort.part(0.7)):
            return True
        # Among many jobs, moving a few of the latest helps only one that is particular.
        state, (work, *others) = greedy.state, job.tasks
        picky = (
            others
            or work in state.ties
            or 2 * state.eligible(work).bit_count() <= len(state.nodes.all)
        )
        if not picky and len(greedy.draft.entries) > _MANY_JOBS:
            return False
        return replan(greedy, job, self._tier_begins, effort.part(0.3))

    def _effort_to_settle(self, jobs_left: int) -> Effort:
        """Leaves enough for the greedy pass to finish, and for the tiers to come."""
        if not jobs_left:
            return self._effort.part(0.8)
        reserve = min(jobs_left * 2 * _SECONDS_TO_EVICT, self._effort.work_left * 0.7)
        return self._effort.part(0.5, reserve=reserve)

    def _tidied(self) -> list[Start]:
        greedy = self._greedy
        starts = without_spare_victims(greedy.draft, greedy.costs)
        kept = acceptable(greedy.state, starts, greedy.costs)
        self._jobs_proved &= len(kept) == len(starts)
        return kept

    def _settle(self, effort: Effort) -> None:
        """Search for fewer victims for this tier. Jobs that need none stay where they are."""
        greedy, best = self._greedy, self._tidied()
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
        if self._effort.spent or not greedy.board.exact or not victims_of(best):
            return Result(best, self._jobs_proved, victims_proved=not victims_of(best))
        greedy.rewind(greedy.pinned)
        chosen = best[greedy.pinned :]
        quiet = {start.job for start in chosen if not start.victims}
        fewest = Fewest(greedy, [start.job for start in chosen], best, quiet, self._effort)
        fewest.bound()
        return Result(fewest.best, self._jobs_proved, fewest.proved, fewest.floor)
