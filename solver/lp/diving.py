"""From the pattern LP to plans that the kernel accepts."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet
from apportion.core.state.work import Work
from apportion.solver.lp.columns import UNIT, Cap, Master
from apportion.solver.lp.patterns import Column, Patterns
from apportion.solver.placement.greedy import Greedy
from apportion.solver.preemption.layout import realise
from apportion.solver.problem.effort import Effort
from apportion.solver.problem.node_table import Ints, Mask

_LEVEL_RATIO = 12  # When one price has to rank all levels, each costs this many of the one below.
_SECONDS_TO_FOLLOW, _SECONDS_TO_SEARCH = 5e-4, 1.5e-3  # For a task in a layout, and one left out.
_OVERRUN = 0.1
_EXPIRED_PRICE, _SOUND_PRICE = 0.003, 0.1  # By work: a factor for one, a floor for the other.
_DEAREST = 400  # In units; below the LP's price for leaving a task out.


class PatternLp:
    """Places `jobs` on top of the draft, with victims from `among`."""

    def __init__(
        self,
        greedy: Greedy,
        jobs: Sequence[Job],
        among: Mask,
        quiet: Collection[Job],
        effort: Effort,
        confined: Mapping[Work, NodeSet] | None = None,
    ) -> None:
        self._greedy, self._jobs, self._among, self._quiet = greedy, jobs, among, quiet
        self._effort, self._candidates = effort, greedy.candidates
        self._patterns = Patterns(greedy, jobs, among, confined or {}, effort)
        self._costs = greedy.costs.starting([*greedy.draft.entries, *jobs])
        self._random = np.random.default_rng(0)
        self._budgets = []
        for budget, covered in self._candidates.by_budget.items():
            left = greedy.state.budgets[budget] - greedy.draft.spent[budget]
            if among[covered].sum() > left:
                covers = np.zeros(len(among), dtype=np.int64)
                covers[covered] = 1
                self._budgets.append(Cap(covers, max(0, left)))
        self._columns: list[Column] = []

    def master(
        self, prices: Ints, caps: Sequence[Cap], effort: Effort, *, notional: bool = False
    ) -> Master:
        """The solved LP, within the disruption budgets and these further caps."""
        master = Master(self._patterns, prices, [*self._budgets, *caps], effort, notional=notional)
        for column in self._columns:
            master.add(column)
        master.generate()
        return master

    def dive(self, master: Master) -> list[Start] | None:
        support = master.support
        columns = master.dive()
        known = dict.fromkeys([*support, *columns, *self._columns])
        self._columns = list(known)[: 4 * len(support)]
        tasks = sum(len(job.tasks) for job in self._jobs)
        left_out = tasks - int(self._patterns.demand.sum())
        seconds = tasks * _SECONDS_TO_FOLLOW + left_out * _SECONDS_TO_SEARCH
        if (
            not columns
            or seconds > min(self._effort.work_left, self._effort.seconds_left) + _OVERRUN
        ):
            return None
        self._effort.spend(seconds)
        return realise(self._greedy, self._jobs, self._patterns.layout(columns), self._quiet)

    def blended(self, tie_weight: float, noise: float = 0.0) -> Ints:
        """One price for each victim that roughly follows the whole order of objectives."""
        candidates = self._candidates
        weights = candidates.weights(self._costs)
        heaviest = int(weights[self._among].max())
        lost = candidates.lost / max(float(candidates.lost[self._among].mean()), 1e-9)
        if self._costs.by_work:
            prices = np.minimum(lost, 30) + tie_weight / 100
            if len(tiers := np.unique(candidates.tiers[self._among])) > 1:
                above = candidates.tiers - tiers[0]
                prices = np.where(above > 0, prices + _SOUND_PRICE * above, prices * _EXPIRED_PRICE)
        else:
            levels = np.unique(candidates.levels[self._among])
            rank = np.minimum(np.searchsorted(levels, candidates.levels), len(levels) - 1)
            ratio = min(_LEVEL_RATIO * heaviest, 100 ** (1 / max(1, len(levels) - 1)))
            prices = ratio**rank + tie_weight * lost / (lost + 4)
        prices = (prices + noise * self._random.random(len(lost))) * candidates.group_sizes
        prices *= weights / heaviest
        return np.asarray(np.minimum(prices, _DEAREST) * UNIT, dtype=np.int64)
