"""Runs an ordinary Python function on Z3 terms, along every path, and joins the results."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import z3
from msgspec import Struct
from msgspec.structs import astuple

Term = Any  # z3 has no type stubs.

_MOST_DECISIONS = 64


class Choice:
    """A result that is one of some constants, such as an enum's members or None."""

    def __init__(self, options: Sequence[tuple[Term, object]]) -> None:
        self.options = options

    def is_(self, value: object) -> Term:
        return z3.Or([condition for condition, option in self.options if option is value])


class _Run:
    """One run. It follows `script` as far as that goes, and takes the true branch after."""

    def __init__(self, script: list[bool]) -> None:
        self.script = script
        self.conditions: list[Term] = []

    def decide(self, term: Term) -> bool:
        if len(self.conditions) == _MOST_DECISIONS:
            raise RecursionError("a traced function must not loop on a symbolic value")
        if len(self.conditions) == len(self.script):
            self.script.append(True)
        branch = self.script[len(self.conditions)]
        self.conditions.append(term if branch else z3.Not(term))
        return branch


def _number(term: Term) -> Term:
    return z3.If(term, 1, 0) if z3.is_bool(term) else term


def _lifted(apply: Callable[[Term, Term], Term], *, flip: bool = False) -> Any:
    def method(self: "_Symbol", other: object) -> "_Symbol":
        left, right = _number(self.term), _number(term_of(other))
        return _Symbol(apply(right, left) if flip else apply(left, right), self.run)

    return method


class _Symbol:
    """Stands for an int or a bool. What it does not define, such as hashing, raises TypeError."""

    def __init__(self, term: Term, run: _Run) -> None:
        self.term, self.run = term, run

    def __bool__(self) -> bool:
        return self.run.decide(self.term if z3.is_bool(self.term) else self.term != 0)

    def __neg__(self) -> "_Symbol":
        return _Symbol(-_number(self.term), self.run)

    __add__, __radd__ = _lifted(operator.add), _lifted(operator.add, flip=True)
    __sub__, __rsub__ = _lifted(operator.sub), _lifted(operator.sub, flip=True)
    __mul__, __rmul__ = _lifted(operator.mul), _lifted(operator.mul, flip=True)
    __lt__, __le__ = _lifted(operator.lt), _lifted(operator.le)
    __gt__, __ge__ = _lifted(operator.gt), _lifted(operator.ge)
    __eq__, __ne__ = _lifted(operator.eq), _lifted(operator.ne)
    __hash__ = None  # type: ignore[assignment]


def term_of(value: object) -> Term:
    if isinstance(value, _Symbol):
        return value.term
    if isinstance(value, bool):
        return z3.BoolVal(value)
    if isinstance(value, int):
        return z3.IntVal(value)
    raise TypeError(f"cannot trace arithmetic on {value!r}")


def _wrapped(value: object, run: _Run) -> object:
    if isinstance(value, Struct):
        return type(value)(*(_wrapped(field, run) for field in astuple(value)))
    return _Symbol(value, run) if z3.is_expr(value) else value


def paths(function: Callable[..., object], *arguments: object) -> list[tuple[Term, object]]:
    """Each path's condition and result. Impossible paths are kept: their conditions are false."""
    found = []
    script: list[bool] = []
    while True:
        run = _Run(script)
        result = function(*(_wrapped(argument, run) for argument in arguments))
        found.append((z3.And(z3.BoolVal(True), *run.conditions), result))
        while script and not script[-1]:
            script.pop()
        if not script:
            return found
        script[-1] = False


def trace(function: Callable[..., object], *arguments: object) -> Any:
    """The function's result for all inputs: a term, a record or tuple of terms, or a Choice."""
    return _joined(paths(function, *arguments))


def _joined(branches: Sequence[tuple[Term, Any]]) -> Any:
    conditions, results = zip(*branches, strict=True)
    if all(isinstance(result, Struct | tuple) for result in results):
        rows = [astuple(result) if isinstance(result, Struct) else result for result in results]
        fields = [
            _joined(list(zip(conditions, column, strict=True)))
            for column in zip(*rows, strict=True)
        ]
        return tuple(fields) if isinstance(results[0], tuple) else type(results[0])(*fields)
    if not any(isinstance(result, _Symbol | int) for result in results):
        return Choice(branches)
    terms = [term_of(result) for result in results]
    if not all(map(z3.is_bool, terms)):
        terms = [_number(term) for term in terms]
    joined = terms[-1]
    for condition, term in zip(conditions[:-1], terms[:-1], strict=True):
        joined = z3.If(condition, term, joined)
    return joined
