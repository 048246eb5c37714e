"""Z3 finds the least edit that meets some demands.

Each measure of an edit is brought down in turn, by bisection. Z3's own `Optimize` can run for
minutes on ten of these unknowns, and has no answer to give if it is stopped.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import gcd

import z3

from apportion.proofs.policy.mending.conditions import UNLIMITED, Capacity, Conditions
from apportion.proofs.policy.mending.demands import Demand
from apportion.proofs.policy.mending.numbers import Numbers, Path, numbers_of
from apportion.proofs.policy.mending.terms import Term, all_of, plus
from apportion.proofs.policy.model.policy_model import PolicyModel
from apportion.proofs.policy.model.smt import Deadline
from apportion.proofs.prover.solvers import new_solver
from apportion.spec.model.amounts import CPU, is_bytes, split_pool
from apportion.spec.model.policy import Policy
from apportion.spec.output.mend import Edit

_BYTE_STEPS = (2**30, 10**9, 2**20, 10**6, 1)
_CPU_STEPS = (1000, 100, 1)
_PARTS = 10**9  # Of the cluster's total, in which steps of different resources are compared.
_EFFORT = 2_000_000  # For one question, as Z3 counts it. Past that, the edit in hand is kept.


@dataclass(frozen=True)
class _Unknown:
    path: Path
    before: int | None  # None if the policy does not have it.
    start: int  # The same, or what its absence comes to.
    changes: Term  # 1 or 0, so that linear bounds can tell how many must.
    after: Term
    steps: Term

    @property
    def is_guarantee(self) -> bool:
        return self.path[2] == "guarantee"

    @property
    def value(self) -> Term:
        if self.before is None and not self.is_guarantee:
            return z3.If(self.changes == 1, self.after, UNLIMITED)
        return self.after


class Optimiser:
    """It may change the numbers that bear on the failing demands, and add those that they name."""

    def __init__(
        self, model: PolicyModel, old: Policy | None, capacity: Capacity, failing: Sequence[Demand]
    ) -> None:
        self._model, self._solver = model, new_solver(simple_in=z3.main_ctx())
        self._solver.set(rlimit=_EFFORT)
        self._stated = dict(numbers_of(model.policy))
        keys = {demand.key for demand in failing}
        self._scales = {r: self._scale(r) for r in {split_pool(key)[0] for key in keys}}
        paths = {path for path in self._stated if any(_overlap(path[-1], key) for key in keys)}
        paths.update(path for demand in failing for path in demand.additions)
        self._unknowns = {path: self._unknown(path, at) for at, path in enumerate(sorted(paths))}
        values = {path: each.value for path, each in self._unknowns.items()}
        self._conditions = Conditions(model, Numbers(model.policy, values), capacity)
        self._measures = list(filter(z3.is_expr, self._measured(old)))

    def require(self, demands: Iterable[Demand]) -> None:
        self._solver.add(all_of(demand.holds(self._conditions) for demand in demands))

    def rule_out(self, edits: Iterable[Edit]) -> None:
        """With every edit that changes all of these numbers."""
        self._solver.add(z3.Or([self._unknowns[edit.path].changes == 0 for edit in edits]))

    def least(self, clock: Deadline) -> tuple[Edit, ...] | None:
        if (case := self._case([], clock)) is None:
            return None
        settled: list[Term] = []
        for measure in self._measures:
            low, high = 0, _number(case, measure)
            middle = high - 1  # The earlier measures often leave no choice.
            while low < high:
                if (less := self._case([*settled, measure <= middle], clock)) is None:
                    low = middle + 1
                else:
                    case, high = less, _number(less, measure)
                middle = min((low + high) // 2, 2 * low + 1)  # Most edits are small.
            settled.append(measure <= high)
        return tuple(
            Edit(path=each.path, before=each.before, after=_number(case, each.after))
            for each in self._unknowns.values()
            if _number(case, each.changes) and _number(case, each.after) != each.before
        )

    def _case(self, facts: Sequence[Term], clock: Deadline) -> z3.ModelRef | None:
        self._solver.set(timeout=min(int(clock.left() * 1000) + 1, 2**31))
        return self._solver.model() if self._solver.check(*facts) == z3.sat else None

    def _measured(self, old: Policy | None) -> Iterator[Term]:
        """In order of importance."""
        unknowns, was = list(self._unknowns.values()), dict(numbers_of(old)) if old else {}
        kept = (each for each in unknowns if each.is_guarantee and each.path in was)
        yield plus(z3.If(each.after < min(each.start, was[each.path]), 1, 0) for each in kept)
        yield plus(each.changes for each in unknowns)
        yield plus(each.changes for each in unknowns if old and was.get(each.path) == each.before)
        weights = self._weights()
        yield plus(each.steps * weights[split_pool(each.path[-1])[0]] for each in unknowns)
        # Of equal edits: limits before guarantees, even parts, and large numbers before small.
        yield plus(each.steps for each in unknowns if each.is_guarantee)
        largest = z3.Int("largest")
        self._solver.add(largest >= 0, *(each.steps <= largest for each in unknowns))
        yield largest
        unknowns.sort(key=lambda each: -each.start)
        yield plus(rank * each.changes for rank, each in enumerate(unknowns))

    def _weights(self) -> Mapping[str, int]:
        parts = {
            resource: max(1, _PARTS * step // max(1, self._model.everywhere(resource)))
            for resource, (step, _) in self._scales.items()
        }
        return {resource: part // gcd(*parts.values()) for resource, part in parts.items()}

    def _unknown(self, path: Path, number: int) -> _Unknown:
        before, (step, most) = self._stated.get(path), self._scales[split_pool(path[-1])[0]]
        start = self._unset(path) // step * step if before is None else before
        changes, up, down = z3.Ints(f"changes{number} up{number} down{number}")
        self._solver.add(changes >= 0, changes <= 1, up >= 0, down >= 0)
        self._solver.add(up <= changes * (most // step), down <= changes * (start // step))
        if before and path[2] == "guarantee":  # To take it all away mends nothing.
            self._solver.add(start + step * (up - down) > 0)
        return _Unknown(path, before, start, changes, start + step * (up - down), up + down)

    def _unset(self, path: Path) -> int:
        _, name, field, *_, key = path
        if field == "lending_limit":
            return self._model.tree.named[name].promised(key)
        return 0 if field == "guarantee" else self._model.everywhere(key)

    def _scale(self, resource: str) -> tuple[int, int]:
        """The roundest step in which the policy's amounts are whole, and more than any edit."""
        amounts = [n for path, n in self._stated.items() if split_pool(path[-1])[0] == resource]
        for each in self._model.policy.expect:
            wanted = (*each.at_most.items(), *each.always_gets.items())
            amounts += (n for key, n in wanted if split_pool(key)[0] == resource)
        steps = _CPU_STEPS if resource == CPU else _BYTE_STEPS if is_bytes(resource) else (1,)
        step = next(step for step in steps if not any(amount % step for amount in amounts))
        return step, sum(amounts) + self._model.everywhere(resource) + step


def _number(case: z3.ModelRef, term: Term) -> int:
    return int(case.eval(term, model_completion=True).as_long())


def _overlap(one: str, other: str) -> bool:
    (resource, pool), (other_resource, other_pool) = split_pool(one), split_pool(other)
    return resource == other_resource and (pool == other_pool or None in (pool, other_pool))
