"""Column generation with GLOP on the pattern problem: a floor on its cost, and a dive to a plan."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING

import numpy as np

from apportion.solver.lp.patterns import Column, Offers, Patterns
from apportion.solver.problem.effort import Effort
from apportion.solver.problem.node_table import Ints

if TYPE_CHECKING:
    from ortools.linear_solver import pywraplp

UNIT = 2**20
"""The price of one victim; or, for lost work, of an average one."""

_TOLERANCE = UNIT // 2000
_UNPLACED = 500.0  # The cost of leaving a task out, in units.
_COLUMNS_AT_ONCE = 40
_ROUNDS_IN_A_DIVE = 4


@dataclass(frozen=True, slots=True)
class Cap:
    """The victims that go, each counted as often as `covers` says, come to at most `most`."""

    covers: Ints
    most: int


@dataclass(frozen=True, slots=True)
class _Prices:
    tasks: Ints
    nodes: Ints
    caps: Ints


class Master:
    """The LP over the columns found so far. With notional openings it is good for a floor only."""

    def __init__(
        self,
        patterns: Patterns,
        prices: Ints,
        caps: Sequence[Cap],
        effort: Effort,
        *,
        notional: bool,
    ) -> None:
        from ortools.linear_solver import pywraplp  # A plan without victims never loads it.

        self._patterns, self._prices, self._caps, self._effort = patterns, prices, caps, effort
        lp = self._lp = pywraplp.Solver.CreateSolver("GLOP")
        lp.SetSolverSpecificParametersAsString("use_preprocessing: false")
        self._covering = [lp.Constraint(int(count), lp.infinity()) for count in patterns.demand]
        self._capping = [lp.Constraint(-lp.infinity(), cap.most) for cap in caps]
        self._sharing: dict[int, pywraplp.Constraint] = {}
        self._columns: dict[Column, pywraplp.Variable] = {}
        for row in self._covering:
            unplaced = lp.NumVar(0, lp.infinity(), "")
            row.SetCoefficient(unplaced, 1)
            lp.Objective().SetCoefficient(unplaced, _UNPLACED)
        self._wanted = patterns.demand.copy()
        self._open = (np.arange(len(patterns.openings.nodes)) < patterns.openings.real) | notional
        self._costs = patterns.openings.costs(prices)
        self._duals: _Prices | None = None
        self._used: dict[Column, float] = {}

    @property
    def support(self) -> list[Column]:
        """The columns that the last solution uses, most first."""
        return sorted(self._used, key=lambda column: -self._used[column])

    def add(self, column: Column) -> bool:
        if column in self._columns:
            return False
        lp, patterns, (opening, bundle) = self._lp, self._patterns, column
        variable = self._columns[column] = lp.NumVar(0, lp.infinity(), "")
        lp.Objective().SetCoefficient(variable, int(self._costs[opening]) / UNIT)
        for shape in np.flatnonzero(patterns.counts[bundle]).tolist():
            self._covering[shape].SetCoefficient(variable, int(patterns.counts[bundle, shape]))
        node = int(patterns.openings.nodes[opening])
        if node not in self._sharing:
            self._sharing[node] = lp.Constraint(-lp.infinity(), 1)
        self._sharing[node].SetCoefficient(variable, 1)
        for cap, row in zip(self._caps, self._capping, strict=True):
            if count := patterns.openings.cost(opening, cap.covers):
                row.SetCoefficient(variable, count)
        return True

    def generate(self, rounds: int = 10_000) -> None:
        """Add columns until none would lower the cost."""
        while self._solve() and rounds and not self._effort.spent:
            rounds -= 1
            if not sum(map(self.add, self._improving())):
                return

    def _solve(self) -> bool:
        lp = self._lp
        if (seconds := self._effort.seconds_left) < inf:
            lp.SetTimeLimit(int(seconds * 1000) + 50)
        solved: bool = lp.Solve() == lp.OPTIMAL
        self._effort.spend(len(self._columns) * 3e-6 + lp.iterations() * 2e-5 + 3e-4)
        if solved:
            nodes = np.zeros(len(self._patterns.greedy.arrays.free), dtype=np.int64)
            nodes[list(self._sharing)] = _duals(list(self._sharing.values()), -1)
            self._duals = _Prices(_duals(self._covering, 1), nodes, _duals(self._capping, -1))
            values = ((column, var.solution_value()) for column, var in self._columns.items())
            self._used = {column: value for column, value in values if value > 1e-6}
        return solved

    def _priced(self, duals: _Prices) -> Ints:
        """Each opening's cost, with the caps' prices added."""
        if not duals.caps.any():
            return self._costs
        tolls = (
            int(price) * cap.covers
            for price, cap in zip(duals.caps, self._caps, strict=True)
            if price
        )
        self._effort.spend(len(self._costs) * 4e-8)
        return self._patterns.openings.costs(self._prices + sum(tolls))

    def _improving(self) -> list[Column]:
        if (duals := self._duals) is None:
            return []
        costs = self._priced(duals)
        offers = Offers(self._patterns, duals.tasks, self._wanted, costs, self._open, self._effort)
        most = max(_COLUMNS_AT_ONCE, int(self._wanted.sum()) // 4)
        while not self._effort.spent:
            rows = offers.leaders(duals.nodes + _TOLERANCE)[: 4 * most]
            offers.refine(rows)
            good = rows[offers.gains[rows] > duals.nodes[offers.nodes[rows]] + _TOLERANCE]
            if len(good) or not len(rows):
                return self._varied(offers, good)[:most]
        return []

    def _varied(self, offers: Offers, rows: Ints) -> list[Column]:
        """No more columns with one bundle than the demand could use."""
        taken: dict[int, int] = {}
        columns = []
        for opening, bundle in zip(
            offers.openings[rows].tolist(), offers.bundles[rows].tolist(), strict=True
        ):
            counts = self._patterns.counts[bundle]
            if bundle not in taken:
                taken[bundle] = int((-(-self._wanted[counts > 0] // counts[counts > 0])).min()) + 1
            if taken[bundle]:
                taken[bundle] -= 1
                columns.append((opening, bundle))
        return columns

    def floor(self, unit: int = UNIT) -> int:
        """A proved floor, in whole units, on the cost of any solution.

        It is the Lagrangian bound at the last duals, in integers: GLOP's floats only choose them.
        """
        if (duals := self._duals) is None:
            return 0
        patterns, everything = self._patterns, np.ones(len(self._open), dtype=np.bool_)
        costs = self._priced(duals)
        offers = Offers(patterns, duals.tasks, patterns.demand, costs, everything, self._effort)
        no_floors = np.zeros_like(duals.nodes)
        for _ in range(50):
            if offers.sure[rows := offers.leaders(no_floors)].all():
                break
            offers.refine(rows)
        bound = sum(map(int.__mul__, duals.tasks.tolist(), patterns.demand.tolist()))
        bound -= sum(offers.gains[offers.leaders(no_floors)].tolist())
        bound -= sum(
            price * cap.most for price, cap in zip(duals.caps.tolist(), self._caps, strict=True)
        )
        return max(0, -(-bound // unit))

    def dive(self) -> list[Column]:
        """Fix the fullest columns, generate again, and repeat. It may leave tasks out."""
        patterns = self._patterns
        fixed: dict[Column, None] = {}
        while self._wanted.any() and (loose := [c for c in self.support if c not in fixed]):
            certain = [column for column in loose if self._used[column] > 0.999]
            hurried = loose if self._effort.spent else loose[: 1 + len(loose) // 40]
            before = len(fixed)
            for opening, bundle in hurried if self._effort.spent else certain or hurried:
                if self._open[opening] and (patterns.counts[bundle] * self._wanted).any():
                    fixed[opening, bundle] = None
                    self._columns[opening, bundle].SetLb(1)
                    self._wanted = np.maximum(self._wanted - patterns.counts[bundle], 0)
                    self._open &= patterns.openings.nodes != patterns.openings.nodes[opening]
            if len(fixed) == before or self._effort.spent:
                break
            self.generate(_ROUNDS_IN_A_DIVE)
        return list(fixed)


def _duals(rows: Sequence["pywraplp.Constraint"], sign: int) -> Ints:
    values = np.array([row.dual_value() for row in rows], dtype=np.float64) * sign * UNIT
    return np.clip(values, 0, 2**40).astype(np.int64)
