"""Fewer victims for jobs already chosen (rule 6), on a large input.

The pattern LP gives a floor and, by diving, a plan. Where the two do not meet, or jobs are tied
in ways that the LP ignores, CP-SAT solves the nodes that the LP has listed.
"""

from collections.abc import Collection, Sequence

import numpy as np

from apportion.core.draft import Start
from apportion.core.jobs import Job, Work
from apportion.solver.board import Ints
from apportion.solver.columns import UNIT, Cap, Master
from apportion.solver.costs import TASKS, victims_of
from apportion.solver.effort import Effort
from apportion.solver.greedy import Greedy
from apportion.solver.layout import realise
from apportion.solver.model import Scope
from apportion.solver.patterns import Column, Patterns
from apportion.solver.queries import Query

_DIVES = 6
_LEVEL_RATIO = 12  # When one price has to rank all levels, each costs this many of the one below.
_MOST_LISTED = 60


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
        self.best = best
        targets, state = greedy.targets, greedy.state
        self._among = targets.within_reach(jobs) & targets.present
        if not greedy.costs.by_work:
            self._among &= targets.levels <= max(v.priority for v in self._victims())
        self._patterns = Patterns(greedy, jobs, self._among, effort)
        self._budgets = []
        for budget, covered in targets.by_budget.items():
            left = state.cluster.budgets[budget] - greedy.draft.spent[budget]
            if self._among[covered].sum() > left:
                covers = np.zeros(len(targets.works), dtype=np.int64)
                covers[covered] = 1
                self._budgets.append(Cap(covers, max(0, left)))
        self._columns: list[Column] = []
        self._listed: dict[int, None] = {}
        self._floors: dict[int | None, tuple[int, dict[int, int]]] = {}

    def _victims(self) -> list[Work]:
        return [v for v in victims_of(self.best) if v not in self._greedy.draft.gone]

    def _count(self, level: int | None) -> int:
        return sum(level in (None, victim.priority) for victim in self._victims())

    def bound(self) -> None:
        """Work out a floor for each level, from the top, given the best counts above it."""
        targets = self._greedy.targets
        levels = sorted(set(targets.levels[self._among].tolist()), reverse=True)
        above: dict[int, int] = {}
        for level in [None] if self._greedy.costs.by_work else levels:
            if self._count(level):
                prices = UNIT * (self._among if level is None else targets.levels == level)
                master = self._master(prices * targets.toll, above, self._effort.part(0.6))
                self._floors[level] = (master.floor(prices), dict(above))
                self._dive(master)
                if level is not None and self._count(level) > self._floors[level][0]:
                    self._search(level, above)
            if level is not None:
                above[level] = self._count(level)

    @property
    def floor(self) -> int:
        """True of any plan that starts these jobs and is no worse at the levels above."""
        return sum(
            floor
            for floor, above in self._floors.values()
            if all(self._count(level) <= most for level, most in above.items())
        )

    @property
    def proved(self) -> bool:
        return not self._greedy.costs.by_work and self.floor == TASKS.of(self._victims())

    def refine(self) -> None:
        """Lower the lost work, and the count too if it is not yet proved least."""
        counts = {} if self._greedy.costs.by_work else {v.priority: 0 for v in self._victims()}
        for weight in (0.3, 0.03):
            if not self._effort.spent:
                prices = self._blended(weight, np.random.default_rng(0))
                caps = {level: self._count(level) for level in counts}
                self._dive(self._master(prices, caps, self._effort.part(0.5)))
        if not self.proved:
            self._solve_listed()

    def _search(self, level: int, above: dict[int, int]) -> None:
        random = np.random.default_rng(0)
        effort = self._effort.part(0.4)
        for attempt in range(_DIVES):
            if effort.spent or self._count(level) <= self._floors[level][0]:
                return
            prices = self._blended(0.01, random, noise=0.03 * bool(attempt))
            self._dive(self._master(prices, above, effort))

    def _blended(self, weight: float, random: np.random.Generator, noise: float = 0.0) -> Ints:
        """One price for each victim that roughly follows the whole order of objectives."""
        targets = self._greedy.targets
        typical = max(float(targets.lost[self._among].mean()), 1e-9)
        lost = targets.lost / typical
        if self._greedy.costs.by_work:
            prices = np.minimum(lost, 30) + weight / 100
        else:
            rank = np.searchsorted(np.unique(targets.levels[self._among]), targets.levels)
            steps = np.minimum(_LEVEL_RATIO, 100 ** (1 / max(1, rank[self._among].max())))
            prices = steps ** np.minimum(rank, rank[self._among].max()) + weight * lost / (lost + 4)
        prices = (prices + noise * random.random(len(lost))) * targets.toll
        return np.asarray(np.minimum(prices, 400) * UNIT, dtype=np.int64)

    def _master(self, prices: Ints, most: dict[int, int], effort: Effort) -> Master:
        levels = self._greedy.targets.levels
        caps = [Cap((levels == level).astype(np.int64), count) for level, count in most.items()]
        master = Master(self._patterns, prices, [*self._budgets, *caps], effort)
        for column in self._columns:
            master.add(column)
        master.generate()
        return master

    def _dive(self, master: Master) -> None:
        support = master.support
        columns = master.dive()
        self._columns = list(dict.fromkeys([*support, *columns, *self._columns]))[
            : 4 * len(support)
        ]
        nodes = self._patterns.openings.nodes
        self._listed = dict.fromkeys(
            [*(int(nodes[c[0]]) for c in (*columns, *support)), *self._listed]
        )
        if columns:
            self._effort.spend(sum(len(job.tasks) for job in self._jobs) * 5e-4)
            self._consider(
                realise(self._greedy, self._jobs, self._patterns.layout(columns), self._quiet)
            )

    def _solve_listed(self) -> None:
        greedy, count = self._greedy, len(self._greedy.draft.entries)
        used = dict.fromkeys(node for start in self.best[count:] for node in start.nodes)
        if len(used) > _MOST_LISTED:
            return
        nodes = np.zeros(len(greedy.board.free), dtype=np.bool_)
        nodes[list({**used, **self._listed})[: len(used) + _MOST_LISTED // 3]] = True
        victims = greedy.targets.on_nodes(nodes)
        victims[[greedy.targets.index[victim] for victim in self._victims()]] = True
        query = Query(greedy, self._jobs, Scope(nodes, victims & self._among), self._quiet)
        self._consider(query.cheapest(self._effort.part(0.6), self.best, packing=False).starts)

    def _consider(self, starts: list[Start] | None) -> None:
        cost = self._greedy.costs.of
        if starts and cost(victims_of(starts)) < cost(victims_of(self.best)):
            self.best = starts
