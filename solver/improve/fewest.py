"""Fewer victims for jobs already chosen (rule 6), on a large input.

The pattern LP gives a floor and, by diving, a plan. Where the two do not meet, or jobs are tied
in ways that the LP ignores, CP-SAT solves the nodes that the LP has listed.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet, node_set
from apportion.core.state.work import Work
from apportion.solver.lp.columns import UNIT, Cap
from apportion.solver.lp.diving import Diver
from apportion.solver.placement.greedy import Greedy
from apportion.solver.problem.costs import victims_of
from apportion.solver.problem.effort import Effort
from apportion.solver.problem.layout import Scope

_MOST_DIVES = 20
_MOST_NODES_IN_USE = 60
_FURTHER_NODES = 20


class Fewest:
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
        self._below = len(greedy.draft.entries)
        self._earlier_victims = set(greedy.draft.gone)
        self.best = best
        targets = greedy.targets
        self._costs = costs = greedy.costs.starting(start.job for start in best)
        self._reach = targets.within_reach(jobs) & targets.present
        self._among = self._reach & (targets.ranks(costs) <= max(map(costs.rank, self._victims())))
        # A level with no own victim is counted in tasks, so that its floor rounds up to a task.
        weights = targets.weights(costs)
        with_own = np.isin(targets.levels, targets.levels[self._among & (weights == 1)])
        self._weights = np.where(with_own, weights, 1)
        self._diver = Diver(greedy, jobs, self._among, quiet, effort)
        self._bounder = self._diver
        if confined := self._confinements():
            self._diver = Diver(greedy, jobs, self._among, quiet, effort, confined)
        # Each level's floor, with the counts at higher levels that it assumes. Both are weighted.
        self._floors: list[tuple[int, dict[int, int]]] = []
        self._fewest_tasks = 0

    @property
    def floor(self) -> int:
        """True of any plan that starts these jobs and is no worse at the priorities above."""
        return self._weighted_floor() if self._costs.counts_plainly else self._fewest_tasks

    @property
    def proved(self) -> bool:
        return not self._costs.by_work and self._weighted_floor() == self._counts().total()

    def bound(self) -> None:
        """Work out a floor for each level, from the top, and search until it is met."""
        if not self._costs.by_work:
            self._bound_levels()
        if not self._costs.counts_plainly:
            self._bound_tasks()

    def _weighted_floor(self) -> int:
        counts = self._counts()
        return sum(
            floor
            for floor, above in self._floors
            if all(counts[level] <= most for level, most in above.items())
        )

    def _bound_tasks(self) -> None:
        """Dearer victims may be fewer, so this floor allows every legal one."""
        bounder, effort = self._bounder, self._effort.part(0.2)
        if (self._reach != self._among).any():
            if self._effort.spent:
                return
            bounder = Diver(self._greedy, self._jobs, self._reach, self._quiet, self._effort)
        self._fewest_tasks = bounder.master(UNIT * self._reach, (), effort, notional=True).floor()

    def _bound_levels(self) -> None:
        levels = self._greedy.targets.levels
        above: dict[int, int] = {}
        for level in sorted(set(levels[self._among].tolist()), reverse=True):
            if self._counts()[level]:
                weights = self._weights * (levels == level)
                unit = UNIT // int(weights[self._among].max())
                caps, effort = self._caps(above), self._effort.part(0.6)
                master = self._bounder.master(unit * weights, caps, effort, notional=True)
                self._floors.append((master.floor(unit), dict(above)))
                if self._bounder.is_faithful and not self._greedy.coveted:
                    self._consider(self._bounder.dive(master))
                self._search(level, above)
            above[level] = self._counts()[level]

    def refine(self) -> None:
        """Lower the lost work, and the count too if it is not yet proved least."""
        self.dive()
        if not self.proved:
            self._solve_listed()

    def dive(self) -> None:
        """The part of `refine` that needs only the LP."""
        for tie_weight in (0.3, 0.03):
            if not self._effort.spent:
                caps = self._caps({} if self._costs.by_work else self._counts())
                prices = self._diver.blended(tie_weight)
                self._consider(
                    self._diver.dive(self._diver.master(prices, caps, self._effort.part(0.5)))
                )

    def _confinements(self) -> dict[Work, NodeSet]:
        """The LP knows no spread or affinity, but keeps both if each task stays in its domain.

        Nor may it take a coveted node that the plan has left alone.
        """
        moving, coveted = set(self._jobs), max(self._greedy.coveted, default=0)
        tasks = [task for start in self.best if start.job in moving for task in start.tasks]
        untouched = coveted & ~node_set(node for _, node in tasks)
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
            prices = self._diver.blended(0.01, noise=0.03 * bool(attempt))
            self._consider(self._diver.dive(self._diver.master(prices, caps, effort)))

    def _solve_listed(self) -> None:
        greedy = self._greedy
        used = dict.fromkeys(node for start in self.best[self._below :] for node in start.nodes)
        if len(used) > _MOST_NODES_IN_USE or self._effort.spent:
            return
        from apportion.solver.cpsat.queries import Query

        nodes = np.zeros(len(greedy.board.free), dtype=np.bool_)
        nodes[list({**used, **self._diver.listed})[: len(used) + _FURTHER_NODES]] = True
        victims = greedy.targets.on_nodes(nodes)
        victims[[greedy.targets.index[victim] for victim in self._victims()]] = True
        query = Query(greedy, self._jobs, Scope(nodes, victims & self._among), self._quiet)
        self._consider(query.cheapest(self._effort.part(0.6), self.best, packing=False).starts)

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
            weight = self._weights[self._greedy.targets.index[victim]]
            counts[self._costs.level(victim)] += int(weight)
        return counts

    def _caps(self, most: Mapping[int, int]) -> list[Cap]:
        levels = self._greedy.targets.levels
        return [Cap(self._weights * (levels == level), count) for level, count in most.items()]
