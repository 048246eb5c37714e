"""Shows that the proofs can fail: each mutant of a rule should refute some theorem."""

from collections import defaultdict
from collections.abc import Iterator
from types import FunctionType
from typing import Any, get_type_hints

import z3
from msgspec import Struct
from msgspec.structs import astuple

from apportion.proofs.prover.mutation import Mutant, mutants
from apportion.proofs.prover.obligation import Case, Obligation
from apportion.proofs.prover.solvers import new_solver
from apportion.proofs.prover.tracer import Choice, Term
from apportion.proofs.prover.verdicts import THEOREMS, decide, queries


class Survivor(Struct, frozen=True):
    rule: str
    change: str
    explanation: str | None  # None: every theorem still holds, but the rule does differ.


class MutantReport(Struct, frozen=True):
    total: int
    caught: int
    survivors: tuple[Survivor, ...]


def hunt() -> MutantReport:
    covering: dict[str, list[Obligation]] = defaultdict(list)
    for obligation in dict.fromkeys(each for theorem in THEOREMS for each in theorem.obligations):
        obligation(case := Case())
        for rule in case.covers:
            covering[rule].append(obligation)
    every = list(mutants())
    survivors = tuple(
        Survivor(mutant.rule, mutant.change, explain(mutant))
        for mutant in every
        if not _is_caught(mutant, covering[mutant.rule])
    )
    return MutantReport(len(every), len(every) - len(survivors), survivors)


def _is_caught(mutant: Mutant, obligations: list[Obligation]) -> bool:
    with mutant.applied():
        for obligation in obligations:
            if any(decide(query, tell=False)[0] == "refuted" for query in queries(obligation)):
                # The next mutant of this rule will most likely fall to the same obligation.
                obligations.insert(0, obligations.pop(obligations.index(obligation)))
                return True
    return False


def unknown_arguments(case: Case, function: FunctionType) -> list[Any]:
    hints = get_type_hints(function)
    return [case.unknown(name, kind) for name, kind in hints.items() if name != "return"]


def explain(mutant: Mutant) -> str | None:
    """Why a mutant can harm no theorem, if Z3 proves that it is the same function."""
    case = Case()
    arguments = unknown_arguments(case, mutant.function)
    original = case(mutant.function, *arguments)
    with mutant.applied():
        changed = case(mutant.function, *arguments)
    solver = new_solver()
    solver.add(z3.Or(list(_differences(original, changed))))
    if solver.check() == z3.unsat:
        return "it gives the same result for every input"
    solver.add(*(term >= 0 for term in case.named.values() if z3.is_int(term)))
    if solver.check() == z3.unsat:
        return "it differs only on negative inputs, and every theorem still holds"
    return None


def _differences(one: Any, other: Any) -> Iterator[Term]:
    if isinstance(one, Choice):
        yield from (z3.And(when, z3.Not(other.is_(value))) for when, value in one.options)
    elif isinstance(one, Struct | tuple):
        fields = [astuple(each) if isinstance(each, Struct) else each for each in (one, other)]
        for pair in zip(*fields, strict=True):
            yield from _differences(*pair)
    else:
        yield one != other
