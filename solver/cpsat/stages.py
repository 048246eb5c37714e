"""Runs CP-SAT on a model: once for any solution, or objective by objective for the best."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil, gcd

from ortools.sat.python import cp_model
from ortools.sat.python.cp_model import LinearExpr

from apportion.core.state.draft import Start
from apportion.core.state.work import Work
from apportion.solver.cpsat.model import Model, weighted
from apportion.solver.problem.costs import victims_of
from apportion.solver.problem.effort import Effort

_LARGEST_COST = 2**48
_SECONDS_PER_WORK = 2.5  # What a unit of CP-SAT's deterministic time takes, at most.
_SECONDS_PER_CONSTRAINT = 4e-5
_SECONDS_ON_TIES = 1.0


@dataclass(frozen=True, slots=True)
class Solved:
    solver: cp_model.CpSolver | None  # Holds the solution, if one was found.
    proved: bool  # That there is none, or that it is the best by every decisive objective.
    fewest_victims: int = 0  # A proved floor, where an objective counted all victims.


def solve(model: Model, effort: Effort) -> Solved:
    if effort.spent:
        return Solved(None, proved=False)
    effort.spend(len(model.cp.proto.constraints) * _SECONDS_PER_CONSTRAINT + 1e-3)
    solver = cp_model.CpSolver()
    parameters = solver.parameters
    parameters.num_workers = 1
    parameters.random_seed = 0
    parameters.linearization_level = 2
    parameters.catch_sigint_signal = False
    parameters.max_deterministic_time = effort.work_left / _SECONDS_PER_WORK
    parameters.max_time_in_seconds = effort.seconds_left
    status = solver.solve(model.cp)
    effort.spend(solver.deterministic_time * _SECONDS_PER_WORK)
    found = status in (cp_model.OPTIMAL, cp_model.FEASIBLE)
    return Solved(solver if found else None, status in (cp_model.OPTIMAL, cp_model.INFEASIBLE))


def suggest(model: Model, starts: Sequence[Start]) -> None:
    where = {work: node for start in starts for work, node in start.tasks}
    victims = set(victims_of(starts))
    for group, counts in zip(model.groups, model.counts, strict=True):
        wanted = Counter(where.get(work) for work in group)
        for node, var in counts.items():
            model.cp.add_hint(var, wanted[node])
    for work, var in model.gone.items():
        model.cp.add_hint(var, work in victims)


def optimise(model: Model, effort: Effort) -> Solved:
    """Each objective is minimised, then held at its value while the next one is."""
    starting = (model.state.job_of[work] for group in model.groups for work in group)
    costs = model.greedy.costs.starting([*model.draft.entries, *starting])
    best: cp_model.CpSolver | None = None
    proved, fewest = True, 0
    if model.gone and not costs.counts_plainly:
        tasks, _ = _cost(model, dict.fromkeys(model.gone, 1))
        counted = _minimise(model, tasks, effort.part(0.25))
        fewest = ceil(counted.solver.best_objective_bound - 1e-6) if counted.solver else 0
    by_objective = zip(*(costs.of([work]) for work in model.gone), strict=True)
    for objective, prices in enumerate(by_objective):
        if not any(prices):
            continue
        cost, exact = _cost(model, dict(zip(model.gone, prices, strict=True)))
        decisive = objective < costs.decisive
        share = effort.part(0.8) if decisive else effort.part(0.5, _SECONDS_ON_TIES)
        stage = _minimise(model, cost, share)
        if stage.solver is None:
            return Solved(best, stage.proved if best is None else proved and not decisive)
        proved = proved and (not decisive or (stage.proved and exact))
        best = stage.solver
        model.cp.add(cost <= best.value(cost))
    return Solved(best, proved, fewest) if best else solve(model, effort)


def _minimise(model: Model, cost: LinearExpr, effort: Effort) -> Solved:
    model.cp.minimize(cost)
    stage = solve(model, effort)
    if stage.solver:
        model.cp.clear_hints()  # type: ignore[no-untyped-call]
        for index, value in enumerate(stage.solver.response_proto.solution):
            model.cp.add_hint(model.cp.get_int_var_from_proto_index(index), value)
    return stage


def _cost(model: Model, prices: Mapping[Work, int]) -> tuple[LinearExpr, bool]:
    """An objective within 64 bits, and whether that took no rounding."""
    unit = gcd(*prices.values()) or 1
    coarse = max(unit, sum(prices.values()) // _LARGEST_COST)
    return weighted((model.gone[w], price // coarse) for w, price in prices.items()), coarse == unit
