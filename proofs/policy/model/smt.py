"""Questions for Z3, written as SMT-LIB over the traced rules.

Each rule is traced from spec/ and declared as a function of its own name, so a question can only
speak of the rules that the kernel runs. Text is built many times faster than terms.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import count
from typing import get_type_hints

import z3

from apportion.proofs.prover.solvers import new_solver
from apportion.proofs.prover.tracer import paths, term_of, trace
from apportion.spec.rules import capacity, preemption

_RULES = (capacity.may_post, capacity.unmet, preemption.fits_guarantee, preemption.is_evictable)

Case = Mapping[str, int]


class UndecidedError(Exception):
    """Z3 gave no answer in the time that was left."""


class Deadline:
    def __init__(self, time_limit: float) -> None:
        self._end = time.monotonic() + time_limit

    def left(self) -> float:
        if (seconds := self._end - time.monotonic()) <= 0:
            raise UndecidedError
        return seconds


@cache
def _definition(name: str, rule: Callable[..., object]) -> str:
    hints = {word: kind for word, kind in get_type_hints(rule).items() if word != "return"}
    unknowns = [(z3.Bool if kind is bool else z3.Int)(word) for word, kind in hints.items()]
    body = trace(rule, *unknowns)
    signature = " ".join(f"({each} {each.sort()})" for each in unknowns)
    return f"(define-fun {name} ({signature}) {body.sort()} {body.sexpr()})"


@cache
def _spills_at_most(rule: Callable[..., object]) -> str:
    """`spill(...) <= most`, or less, without the cases that Z3 would try for every vertex.

    It is at least each of its branches that is proved never to exceed it.
    """
    permanent, unpromised, most = z3.Ints("permanent unpromised most")
    whole, bounds = trace(rule, permanent, unpromised), []
    for _, result in paths(rule, permanent, unpromised):
        solver, branch = new_solver(), term_of(result)
        if solver.check(branch > whole) == z3.unsat:
            bounds.append((branch <= most).sexpr())
    signature = "((permanent Int) (unpromised Int) (most Int))"
    return f"(define-fun spills_at_most {signature} Bool {all_of(bounds)})"


def call(name: str, *arguments: object) -> str:
    words = (str(each).lower() if isinstance(each, bool) else str(each) for each in arguments)
    return f"({name} {' '.join(words)})"


def plus(terms: Iterable[object]) -> str:
    return call("+", 0, 0, *terms)


def all_of(terms: Iterable[object]) -> str:
    return call("and", True, *terms)


def any_of(terms: Iterable[object]) -> str:
    return call("or", False, *terms)


def no(term: str) -> str:
    return call("not", term)


def some(amount: object) -> str:
    return call(">", amount, 0)


def was_posted(total: str, ceiling: int) -> str:
    """Its last unit was let in. Unlike `may_post` of the whole, this needs no case for zero."""
    return call("may_post", call("-", total, 1), 1, ceiling)


class SmtSession:
    """Keeps what is given, and answers one question after another beside it."""

    def __init__(self, clock: Deadline) -> None:
        self._clock, self._context = clock, z3.Context()
        self._parser = z3.ParserContext(self._context)
        self._solver = new_solver(simple_in=self._context)
        self._names = (f"x{number}" for number in count())
        self._declared = [_definition(rule.__name__, rule) for rule in _RULES]
        self._declared.append(_spills_at_most(capacity.spill))
        self._given: list[str] = []
        self._scratch: list[str] = []
        self._answers: dict[tuple[str, tuple[str, ...]], Case | None] = {}

    def unknown(self) -> str:
        self._declared.append(f"(declare-const {(name := next(self._names))} Int)")
        return name

    def scratch(self, number: int) -> str:
        """An unknown of which nothing is given, for use in any number of questions."""
        while len(self._scratch) <= number:
            self._scratch.append(self.unknown())
        return self._scratch[number]

    def amount(self) -> str:
        self.given(call(">=", name := self.unknown(), 0))
        return name

    def named(self, term: str) -> str:
        self.given(call("=", name := self.unknown(), term))
        return name

    def given(self, *facts: str) -> None:
        self._given += facts
        self._answers.clear()  # The same words are now another question.

    def is_possible(self, *facts: str) -> bool:
        return self.example(facts, ()) is not None

    def example(self, facts: Iterable[str], wanted: Sequence[str]) -> Case | None:
        """The wanted unknowns that are not zero in some case. None is Z3's unsat."""
        if (question := (all_of(facts), tuple(wanted))) not in self._answers:
            self._answers[question] = self._solve(*question)
        return self._answers[question]

    def _solve(self, fact: str, wanted: Sequence[str]) -> Case | None:
        milliseconds = min(int(self._clock.left() * 1000) + 1, 2**31)
        self._add(all_of(self._given))
        self._given = []
        self._solver.push()
        try:
            self._add(fact)
            self._solver.set("timeout", milliseconds)
            if (answer := self._solver.check()) == z3.unknown:
                raise UndecidedError
            if answer == z3.unsat:
                return None
            model = self._solver.model() if wanted else {}
            values = {each.name(): model[each] for each in model}
            numbers = ((name, values[name].as_long()) for name in wanted if name in values)
            return {name: number for name, number in numbers if number}
        finally:
            self._solver.pop()

    def _add(self, fact: str) -> None:
        text = " ".join([*self._declared, call("assert", fact)])
        self._declared = []
        self._solver.add(self._parser.from_string(text)[0])
