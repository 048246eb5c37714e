"""How a theorem is written: as obligations, each a claim about traced rules under premises."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any, TypeVar, get_type_hints

import z3
from msgspec import Struct

from apportion.proofs.prover.tracer import Term, trace
from apportion.proofs.prover.verdicts import Condition
from apportion.spec.rules import capacity, leases, preemption, rates, reservations

RULE_MODULES = (capacity, preemption, reservations, leases, rates)

_Record = TypeVar("_Record", bound=Struct)
_RULE_FILES = {module.__file__: module.__name__.rpartition(".")[2] for module in RULE_MODULES}


class Case:
    """Collects one obligation. Calling it with a function and arguments traces that function."""

    def __init__(self) -> None:
        self.premises: list[Term] = []
        self.claims: list[tuple[Term, str]] = []
        self.named: dict[str, Term] = {}
        self.covers: set[str] = set()

    def __call__(self, function: Callable[..., object], *arguments: object) -> Any:
        def note(frame: FrameType, event: str, _: object) -> None:
            if event == "call" and frame.f_code.co_filename in _RULE_FILES:
                self.covers.add(f"{_RULE_FILES[frame.f_code.co_filename]}.{frame.f_code.co_name}")

        previous = sys.gettrace()
        sys.settrace(note)
        try:
            return trace(function, *arguments)
        finally:
            sys.settrace(previous)

    def ints(self, names: str, least: int | None = None) -> list[Term]:
        terms = [self.name(name, z3.Int(name)) for name in names.split()]
        self.given(*(term >= least for term in terms if least is not None))
        return terms

    def bools(self, names: str) -> list[Term]:
        return [self.name(name, z3.Bool(name)) for name in names.split()]

    def record(self, kind: type[_Record], prefix: str) -> _Record:
        """A record of unknowns, named PREFIX_FIELD."""
        return kind(
            *(self.unknown(f"{prefix}_{name}", hint) for name, hint in get_type_hints(kind).items())
        )

    def unknown(self, name: str, kind: type) -> Any:
        if issubclass(kind, Struct):
            return self.record(kind, name)
        return (self.bools if kind is bool else self.ints)(name)[0]

    def name(self, name: str, term: Term) -> Term:
        """Lets a story mention the term as {name}."""
        self.named[name] = term
        return term

    def given(self, *premises: Term) -> None:
        self.premises += premises

    def then(self, claim: Term, story: str) -> None:
        """`story` tells what it would mean for the claim to fail."""
        self.claims.append((claim, story))

    def when(self, condition: Term, claim: Term, story: str) -> None:
        """A claim under a further premise, which is also shown to be satisfiable."""
        self.then(z3.Implies(condition, claim), story)


Obligation = Callable[[Case], None]


def conditions_of(obligation: Obligation) -> Sequence[Condition]:
    obligation(case := Case())
    scene = case, obligation.__name__
    return [Condition(story, case.premises, claim, scene=scene) for claim, story in case.claims]


@dataclass(frozen=True)
class Theorem:
    name: str
    sentence: str
    assumes: Sequence[str]
    obligations: Sequence[Obligation] = ()
    topic: str | None = None  # Of the gate's conditions, if it rests on them.


def smallest(one: Term, other: Term) -> Term:
    return z3.If(one < other, one, other)


def largest(one: Term, other: Term) -> Term:
    return z3.If(one > other, one, other)


def sorts_before(one: Sequence[Term], other: Sequence[Term]) -> Term:
    """Python's order on tuples of integers and booleans."""
    before = z3.BoolVal(False)
    for pair in reversed(list(zip(one, other, strict=True))):
        a, b = (z3.If(term, 1, 0) if z3.is_bool(term) else term for term in pair)
        before = z3.Or(a < b, z3.And(a == b, before))
    return before
