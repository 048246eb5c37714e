"""Looks for a model among few names and short sequences, where no quantifier or sum is left.

Whatever it finds is a true model of the premises. Finding none proves nothing.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache

import z3

from apportion.proofs.prover.terms import TEXTS, Term, hint_of, opaque
from apportion.proofs.prover.verdicts import EFFORT, Condition

LONGEST = 3  # Of a sequence. Every quantifier over integers is about one's indices.


def names() -> list[Term]:
    return [opaque(f"name~{chr(ord('a') + n)}", str) for n in range(max(4, len(TEXTS)))]


def smt2(formulas: Sequence[Term]) -> str:
    (solver := z3.Solver()).add(*formulas)
    return str(solver.to_smt2())


class Search:
    """Each of `shown` can be read from a model, or if it is a truth value, be asked for."""

    def __init__(self, condition: Condition, shown: Sequence[Term], *more: Term) -> None:
        named = [opaque(f"shown~{n}", hint_of(term)) == term for n, term in enumerate(shown)]
        sums = [each == z3.Sum([*map(part, names())]) for each, part in condition.sums]
        differ = [z3.Distinct(*TEXTS.values())] if TEXTS else []
        self.script = smt2([*condition.premises, *more, *named, *sums, *differ])
        self._solver, self._longest, self.values = cache(self._new_solver), 1, dict[int, str]()

    def _new_solver(self, longest: int) -> z3.Solver:
        solver = z3.SimpleSolver(z3.Context())
        solver.set(rlimit=20 * EFFORT, ctrl_c=False)  # A model takes more work than a proof.
        solver.from_string(finite(self.script, longest))
        return solver

    def find(self, true: Iterable[int] = (), small: Sequence[int] = (), least: int = 0) -> Term:
        """Z3's answer, where some of the shown terms are true, and then if some are small."""
        for longest in [self._longest] if small else range(1, LONGEST + 1):
            solver, self._longest = self._solver(longest), longest
            wanted = [z3.Bool(f"shown~{n}", solver.ctx) for n in true]
            numbers = [z3.Int(f"shown~{n}", solver.ctx) for n in small]
            answer = solver.check(*wanted, *(z3.And(least <= n, n <= 12) for n in numbers))
            if answer == z3.sat:
                model = solver.model()
                shown = (each for each in model.decls() if each.name().startswith("shown~"))
                self.values = {
                    int(f.name()[6:]): str(model[f]).removeprefix("name~") for f in shown
                }
                break
        return answer


def finite(script: str, longest: int) -> str:
    """The same SMT-LIB, with the sort of names enumerated and each quantifier written out."""
    values = {"Str": [*map(str, names())], "Int": [*map(str, range(longest))]}
    stack: list[list[str]] = [[]]
    for token in re.findall(r"\|[^|]*\||[()]|[^\s()]+", re.sub(r"(?m)^;.*", "", script)):
        if token == "(":
            stack.append([])
        else:
            part = _rewritten(stack.pop(), values) if token == ")" else token
            stack[-1].append(part)
    return "\n".join(stack[0])


def _rewritten(parts: list[str], values: dict[str, list[str]]) -> str:
    match parts:
        case ["declare-sort", "Str", _]:
            return f"(declare-datatypes ((Str 0)) ((({') ('.join(values['Str'])}))))"
        case ["declare-fun", name, *_] | [name] if name in (*values["Str"], "check-sat"):
            return ""
        case ["forall", binder, body]:
            name, sort = binder.strip("()").split()
            return f"(and true {' '.join(f'(let (({name} {v})) {body})' for v in values[sort])})"
        case [name, sequence] if name.startswith("|len "):
            return f"(let ((n ({name} {sequence}))) (ite (<= 0 n {len(values['Int'])}) n 0))"
    return f"({' '.join(parts)})"
