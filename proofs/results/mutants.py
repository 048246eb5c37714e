"""Shows that the proofs can fail: each mutant of a rule or of the gate should break one."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from multiprocessing import get_context
from types import FunctionType
from typing import Any, get_type_hints

import z3
from msgspec import Struct
from msgspec.structs import astuple

from apportion.proofs.prover.obligation import Case, conditions_of
from apportion.proofs.prover.solvers import new_solver
from apportion.proofs.prover.tracer import Choice, Term
from apportion.proofs.prover.verdicts import Condition, unproved
from apportion.proofs.results.mutation import Mutant, mutants, rule_functions
from apportion.proofs.results.report import covered, gate_conditions
from apportion.proofs.results.stories import vacuity
from apportion.proofs.theorems.catalogue import THEOREMS
from apportion.proofs.theorems.gate_invariants import PROOFS

_MOST_PROCESSES = 8
Proof = partial[Sequence[Condition]]


class Survivor(Struct, frozen=True):
    rule: str
    change: str
    explanation: str | None  # None: the code may differ, but no theorem says how.


class MutantReport(Struct, frozen=True):
    total: int
    caught: int
    survivors: tuple[Survivor, ...]


def proofs_by_function() -> dict[str, list[Proof]]:
    """The proofs that read each function, the cheapest first. No other can change with it."""
    obligations = dict.fromkeys(each for theorem in THEOREMS for each in theorem.obligations)
    proofs: list[Proof] = [partial(conditions_of, each) for each in obligations]
    found: dict[str, list[Proof]] = defaultdict(list)
    for proof in proofs + [partial(gate_conditions, each) for each in PROOFS]:
        for name in covered(proof()):
            found[name].append(proof)
    return found


def hunt(prefix: str = "") -> MutantReport:
    """Of the functions whose names begin so. Each core takes a share, in a process of its own."""
    cores = min(os.cpu_count() or 1, _MOST_PROCESSES)
    with get_context("spawn").Pool(cores) as pool:
        shares = pool.map(partial(_try, prefix, cores), range(cores))
    tried = [each for _, each in sorted(pair for share in shares for pair in share)]
    survivors = tuple(filter(None, tried))
    return MutantReport(len(tried), len(tried) - len(survivors), survivors)


def _try(prefix: str, step: int, first: int) -> list[tuple[int, Survivor | None]]:
    every = [each for each in mutants() if each.rule.startswith(prefix)]
    proofs, broken, found = proofs_by_function(), list[str](), []
    for number, each in list(enumerate(every))[first::step]:
        caught = _is_caught(each, proofs[each.rule], broken)
        found.append((number, None if caught else Survivor(each.rule, each.change, explain(each))))
    return found


def _is_caught(mutant: Mutant, proofs: list[Proof], broken: list[str]) -> bool:
    """A mutant most often breaks what those just before it broke, so that is tried first."""
    with mutant.applied():
        for proof in proofs:
            recent = {words: -n for n, words in enumerate(broken)}
            conditions = sorted(
                proof(), key=lambda c: (c.scene[1] != "on return", recent.get(c.words, 1))
            )
            for failed in unproved(conditions):
                broken.append(failed.words)
                proofs.insert(0, proofs.pop(proofs.index(proof)))
                return True
        return any(any(vacuity(each())) for each in proofs if each.func is conditions_of)


def unknown_arguments(case: Case, function: FunctionType) -> list[Any]:
    hints = get_type_hints(function)
    return [case.unknown(name, kind) for name, kind in hints.items() if name != "return"]


def explain(mutant: Mutant) -> str | None:
    """Why a mutant can harm no theorem, if Z3 proves that it is the same function."""
    if mutant.rule not in rule_functions():
        return None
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
