"""Z3 finds the least edit that meets some demands."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import z3

from apportion.proofs.policy.mending.conditions import UNLIMITED, Conditions
from apportion.proofs.policy.mending.demands import Demand
from apportion.proofs.policy.mending.numbers import Numbers, Path, numbers_of
from apportion.proofs.policy.mending.terms import Term, all_of, plus
from apportion.proofs.policy.model.policy_model import PolicyModel
from apportion.proofs.policy.model.smt import UndecidedError
from apportion.proofs.policy.properties.fit import Loss
from apportion.spec.model.amounts import CPU, is_bytes, split_pool
from apportion.spec.model.policy import Policy
from apportion.spec.output.mend import Edit

_BYTE_STEPS = (2**30, 10**9, 2**20, 10**6, 1)
_CPU_STEPS = (1000, 100, 1)


@dataclass(frozen=True)
class _Unknown:
    path: Path
    before: int | None  # None if the policy does not have it.
    start: int  # What that comes to: no guarantee, or all that the nodes have.
    is_changed: Term
    after: Term
    distance: Term


class Optimiser:
    """It may change the numbers that bear on the demands that fail, and add those that they name.

    An edit is less than another if it cuts fewer guarantees below the old policy's; or else changes
    fewer numbers; fewer that the change did not touch; or by less, as a part of the cluster.
    """

    def __init__(
        self, model: PolicyModel, old: Policy | None, survive: Loss, failing: Sequence[Demand]
    ) -> None:
        self._model, self._solver = model, z3.Optimize()
        self._solver.set(ctrl_c=False)
        self._stated = dict(numbers_of(model.policy))
        keys = {demand.key for demand in failing}
        self._steps = {r: self._step(r) for r in {split_pool(key)[0] for key in keys}}
        paths = {path for path in self._stated if any(_overlap(path[-1], key) for key in keys)}
        paths.update(path for demand in failing for path in demand.additions)
        self._unknowns = {path: self._unknown(path, at) for at, path in enumerate(sorted(paths))}
        values = {path: _value(each) for path, each in self._unknowns.items()}
        self._conditions = Conditions(model, Numbers(model.policy, values), survive)
        self._minimise(dict(numbers_of(old)) if old else self._stated, is_change=bool(old))

    def require(self, demands: Iterable[Demand]) -> None:
        bearing = (each for each in demands if split_pool(each.key)[0] in self._steps)
        self._solver.add(all_of(demand.holds(self._conditions) for demand in bearing))

    def rule_out(self, edits: Iterable[Edit]) -> None:
        """With every edit that changes all of these numbers."""
        self._solver.add(z3.Not(z3.And([self._unknowns[e.path].is_changed for e in edits])))

    def least(self, seconds: float) -> tuple[Edit, ...] | None:
        self._solver.set(timeout=min(int(seconds * 1000) + 1, 2**31))
        if (answer := self._solver.check()) == z3.unknown:
            raise UndecidedError
        if answer == z3.unsat:
            return None
        case = self._solver.model()
        return tuple(
            Edit(path=each.path, before=each.before, after=case.eval(each.after, True).as_long())
            for each in self._unknowns.values()
            if z3.is_true(case.eval(each.is_changed, True))
        )

    def _unknown(self, path: Path, number: int) -> _Unknown:
        before, key = self._stated.get(path), path[-1]
        whole = self._model.state.nodes.capacity(key)
        start = before if before is not None else 0 if path[2] == "guarantee" else whole
        up, down, steps = z3.Ints(f"up{number} down{number} steps{number}")
        is_changed, after = z3.Bool(f"changed{number}"), start + up - down
        is_round = after == steps * self._steps[split_pool(key)[0]]
        self._solver.add(up >= 0, down >= 0, after >= 0)
        self._solver.add(z3.If(is_changed, is_round, z3.And(up == 0, down == 0)))
        return _Unknown(path, before, start, is_changed, after, up + down)

    def _step(self, resource: str) -> int:
        """The roundest unit in which the policy's own amounts of a resource are whole."""
        amounts = [n for path, n in self._stated.items() if split_pool(path[-1])[0] == resource]
        for each in self._model.policy.expect:
            wanted = (*each.at_most.items(), *each.always_gets.items())
            amounts += (n for key, n in wanted if split_pool(key)[0] == resource)
        steps = _CPU_STEPS if resource == CPU else _BYTE_STEPS if is_bytes(resource) else (1,)
        return next(step for step in steps if not any(amount % step for amount in amounts))

    def _minimise(self, old: dict[Path, int], *, is_change: bool) -> None:
        solver, unknowns = self._solver, list(self._unknowns.values())
        for each in unknowns if is_change else ():
            if each.path[2] == "guarantee" and each.path in old:
                solver.add_soft(each.after >= min(each.start, old[each.path]), id="cuts")
        for each in unknowns:
            solver.add_soft(z3.Not(each.is_changed), id="numbers")
        for each in unknowns if is_change else ():
            if old.get(each.path) == each.before:
                solver.add_soft(z3.Not(each.is_changed), id="untouched")
        capacity = self._model.state.nodes.capacity
        wholes = (max(1, capacity(split_pool(each.path[-1])[0])) for each in unknowns)
        parts = (z3.ToReal(u.distance) / whole for u, whole in zip(unknowns, wholes, strict=True))
        solver.minimize(z3.Sum(list(parts)))
        # Of equal edits: a limit before a guarantee, and a large number before a small one.
        unknowns.sort(key=lambda each: (each.path[2] == "guarantee", -each.start))
        solver.minimize(plus(rank * each.distance for rank, each in enumerate(unknowns, 1)))


def _value(unknown: _Unknown) -> Term:
    if unknown.before is None and unknown.path[2] != "guarantee":
        return z3.If(unknown.is_changed, unknown.after, UNLIMITED)
    return unknown.after


def _overlap(one: str, other: str) -> bool:
    (resource, pool), (other_resource, other_pool) = split_pool(one), split_pool(other)
    return resource == other_resource and (pool == other_pool or None in (pool, other_pool))
