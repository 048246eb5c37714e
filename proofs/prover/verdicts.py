"""Puts the theorems' obligations to Z3."""

import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal

import z3
from msgspec import Struct

from apportion.proofs.prover.obligation import RULE_MODULES, Case, Obligation, Theorem
from apportion.proofs.prover.solvers import new_solver
from apportion.proofs.prover.syntax import untraceable
from apportion.proofs.prover.tracer import Term
from apportion.proofs.theorems import (
    accounts,
    attempts,
    cycles,
    debts,
    holders,
    rates,
    victims,
    waiting,
)

THEOREMS = (
    accounts.QUOTA,
    accounts.CAPACITY,
    holders.SINGLE_HOLDER,
    waiting.BOUNDED_WAIT,
    cycles.NO_CYCLE,
    victims.GUARANTEE_IS_SAFE,
    victims.GANG,
    victims.LEGAL_VICTIMS,
    victims.RIGHTS,
    accounts.NO_WASTE,
    holders.LEASE_RETURNS,
    rates.RATES,
    rates.QUEUE,
    attempts.ATTEMPTS,
    attempts.RESTS,
    debts.LOANS,
    debts.MEAN_USE,
)

Verdict = Literal["proved", "refuted", "unknown"]

_WORST_FIRST = ("refuted", "unknown", "proved")
_untraceable = cache(untraceable)
_MILLISECONDS_A_QUERY = 20_000
_SMALL = 12  # A story reads best with small numbers, so those are tried first.


class TheoremResult(Struct, frozen=True, kw_only=True):
    name: str
    verdict: Verdict
    bounded: bool = False  # Every unknown ranges over all the integers.
    sentence: str
    assumes: tuple[str, ...]
    covers: tuple[str, ...]
    claims: int
    seconds: float
    counterexample: str | None
    obstacle: str | None  # Why the verdict is unknown, if not for want of time.


@dataclass(frozen=True)
class Query:
    """Premises that Z3 must find satisfiable, and unsatisfiable with the claim denied."""

    name: str
    case: Case
    premises: list[Term]
    claim: Term
    story: str

    def solver(self, *extra: Term) -> z3.Solver:
        solver = new_solver()
        solver.set(timeout=_MILLISECONDS_A_QUERY)
        solver.add(*self.premises, *extra)
        return solver

    def smt2(self) -> str:
        return str(self.solver(z3.Not(self.claim)).to_smt2())


def queries(obligation: Obligation) -> list[Query]:
    obligation(case := Case())
    found = []
    for number, (claim, story) in enumerate(case.claims, 1):
        condition, claim = claim.children() if z3.is_implies(claim) else (z3.BoolVal(True), claim)
        name = f"{obligation.__name__}-{number}"
        found.append(Query(name, case, [*case.premises, condition], claim, story))
    return found


def decide(query: Query, *, tell: bool = True) -> tuple[Verdict, str | None]:
    """A claim whose premises cannot hold says nothing, and counts as refuted."""
    denied = query.solver(z3.Not(query.claim))
    if (answer := denied.check()) == z3.sat:
        return "refuted", f"{_story(query, denied.model())} ({query.name})" if tell else None
    possible = query.solver().check()
    if possible == z3.unsat:
        return "refuted", f"The premises of {query.name} can never hold, so it proves nothing."
    return ("proved" if (answer, possible) == (z3.unsat, z3.sat) else "unknown"), None


def _story(query: Query, model: z3.ModelRef) -> str:
    numbers = [term for term in query.case.named.values() if z3.is_int(term)]
    for least in (1, 0):
        small = query.solver(
            z3.Not(query.claim), *(z3.And(least <= n, n <= _SMALL) for n in numbers)
        )
        if small.check() == z3.sat:
            model = small.model()
            break
    values = {
        name: model.eval(term, model_completion=True) for name, term in query.case.named.items()
    }
    words = {"True": "yes", "False": "no"}
    return query.story.format_map({name: words.get(str(v), str(v)) for name, v in values.items()})


def prove(theorem: Theorem) -> TheoremResult:
    begin = time.monotonic()
    every: list[Query] = []
    try:
        every = list(theorem_queries(theorem))
        answers = [decide(query) for query in every]
    except Exception as error:  # An edited rule can raise anything.
        answers = [("unknown", f"A rule cannot be traced: {_where(error)}")]
    covers = sorted({name for query in every for name in query.case.covers})
    for name, fault in _untraceable().items():
        if name in covers or name.startswith("invariants."):
            answers.append(("unknown", f"{name} cannot be traced faithfully: it has {fault}."))
    verdict, story = min(answers, key=lambda answer: (_WORST_FIRST.index(answer[0]), not answer[1]))
    return TheoremResult(
        name=theorem.name,
        verdict=verdict,
        sentence=theorem.sentence,
        assumes=tuple(theorem.assumes),
        covers=tuple(covers),
        claims=len(every),
        seconds=round(time.monotonic() - begin, 3),
        counterexample=story if verdict == "refuted" else None,
        obstacle=story if verdict == "unknown" else None,
    )


def _where(error: Exception) -> str:
    files = {module.__file__ for module in RULE_MODULES}
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((each for each in reversed(frames) if each.filename in files), frames[-1])
    return f"in {frame.name}, line {frame.lineno}, {type(error).__name__}: {error}."


def theorem_queries(theorem: Theorem) -> Iterator[Query]:
    for obligation in theorem.obligations:
        yield from queries(obligation)
