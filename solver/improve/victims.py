"""Cheaper victims for jobs already chosen (rule 6), by the LP's floor and its dives."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet, node_set
from apportion.core.state.work import Work
from apportion.solver.lp.columns import UNIT, Cap
from apportion.solver.lp.diving import PatternLp
from apportion.solver.placement.greedy import Greedy
from apportion.solver.problem.answer import Answer
from apportion.solver.problem.costs import victims_of
from apportion.solver.problem.effort import AMPLE, Effort

_MOST_DIVES = 20


class VictimSearch:
    """Places `jobs` anew on the draft. `best` is always a whole plan that the kernel accepts."""

    def __init__(
        self,
        greedy: Greedy,
        jobs: Sequence[Job],
        best: list[Start],
        quiet: Collection[Job],
        effort: Effort,
    ) -> None:
        self._greedy, self._jobs, self._quiet, self._effort = greedy, jobs, quiet, effort
        self._earlier_victims = set(greedy.draft.gone)
        self.best = best
        candidates = greedy.candidates
        self._costs = costs = greedy.costs.starting(start.job for start in best)
        self._reach = candidates.within_reach(jobs) & candidates.present
        self._among = self._reach & (
            candidates.ranks(costs) <= max(map(costs.rank, self._victims()))
        )
        # A level with no own victim is counted in tasks, so that its floor rounds up to a task.
        weights = candidates.weights(costs)
        with_own = np.isin(candidates.levels, candidates.levels[self._among & (weights == 1)])
        self._weights = np.where(with_own, weights, 1)
        self._lp = PatternLp(greedy, jobs, self._among, quiet, effort)
        self._bounding_lp = self._lp
        if confined := self._confinements():
            self._lp = PatternLp(greedy, jobs, self._among, quiet, effort, confined)
        # Each level's floor, with the counts at higher levels that it assumes. Both are weighted.
        self._floors: list[tuple[int, dict[int, int]]] = []

    def run(self) -> Answer:
        """The floor is true of any plan that starts these jobs and is no worse at higher levels."""
        is_ample = self._effort.work_left >= AMPLE
        if is_ample and not self._costs.by_work:
            self._bound_levels()
        fewest = self._fewest_tasks() if is_ample and not self._costs.counts_plainly else 0
        for tie_weight in (0.3, 0.03):
            if not self._effort.spent:
                caps = self._caps({} if self._costs.by_work else self._counts())
                prices = self._lp.blended(tie_weight)
                self._consider(self._lp.dive(self._lp.master(prices, caps, self._effort.part(0.5))))
        floor = self._weighted_floor() if self._costs.counts_plainly else fewest
        return Answer(self.best, self._is_proved(), floor)

    def _is_proved(self) -> bool:
        return not self._costs.by_work and self._weighted_floor() == self._counts().total()

    def _weighted_floor(self) -> int:
        counts = self._counts()
        return sum(
            floor
            for floor, above in self._floors
            if all(counts[level] <= most for level, most in above.items())
        )

    def _fewest_tasks(self) -> int:
        """Dearer victims may be fewer, so this floor allows every legal one."""
        lp, effort = self._bounding_lp, self._effort.part(0.2)
        if (self._reach != self._among).any():
            if self._effort.spent:
                return 0
            lp = PatternLp(self._greedy, self._jobs, self._reach, self._quiet, self._effort)
        return lp.master(UNIT * self._reach, (), effort, notional=True).floor()

    def _bound_levels(self) -> None:
        levels = self._greedy.candidates.levels
        above: dict[int, int] = {}
        for level in sorted(set(levels[self._among].tolist()), reverse=True):
            if self._counts()[level]:
                weights = self._weights * (levels == level)
                unit = UNIT // int(weights[self._among].max())
                caps, effort = self._caps(above), self._effort.part(0.6)
                master = self._bounding_lp.master(unit * weights, caps, effort, notional=True)
                self._floors.append((master.floor(unit), dict(above)))
                self._search(level, above)
            above[level] = self._counts()[level]

    def _confinements(self) -> dict[Work, NodeSet]:
        """The LP knows no spread or affinity, but keeps both if each task stays in its domain.

        Nor may it take a scarce node that the plan has left alone.
        """
        moving, scarce = set(self._jobs), max(self._greedy.scarce, default=0)
        tasks = [task for start in self.best if start.job in moving for task in start.tasks]
        untouched = scarce & ~node_set(node for _, node in tasks)
        confined = {work: ~untouched for work, _ in tasks if untouched}
        for work, node in tasks:
            ties = self._greedy.draft.neighbours.ties(work)
            for mark in (*ties.needs, *(skew.mark for skew in ties.skews)):
                domain = mark.topology.domains[mark.topology.domain(node)]
                confined[work] = confined.get(work, domain) & domain
        return confined

    def _search(self, level: int, above: dict[int, int]) -> None:
        effort, caps = self._effort.part(0.4), self._caps(above)
        for attempt in range(_MOST_DIVES):
            if effort.spent or self._counts()[level] <= self._floors[-1][0]:
                return
            prices = self._lp.blended(0.01, noise=0.03 * bool(attempt))
            self._consider(self._lp.dive(self._lp.master(prices, caps, effort)))

    def _consider(self, starts: list[Start] | None) -> None:
        cost = self._costs.of
        if starts and cost(victims_of(starts)) < cost(victims_of(self.best)):
            self.best = starts

    def _victims(self) -> list[Work]:
        return [work for work in victims_of(self.best) if work not in self._earlier_victims]

    def _counts(self) -> Counter[int]:
        """The weighted number of victims at each level."""
        counts: Counter[int] = Counter()
        for victim in self._victims():
            weight = self._weights[self._greedy.candidates.index[victim]]
            counts[self._costs.level(victim)] += int(weight)
        return counts

    def _caps(self, most: Mapping[int, int]) -> list[Cap]:
        levels = self._greedy.candidates.levels
        return [Cap(self._weights * (levels == level), count) for level, count in most.items()]
