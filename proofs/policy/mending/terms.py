"""Arithmetic on numbers of which only some are unknown. What is known is worked out at once."""

from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import cache, reduce
from typing import Any, get_type_hints

import z3

from apportion.proofs.prover.tracer import trace

Term = Any  # An int or a bool, or Z3's term for one.


def apply(rule: Callable[..., object], *arguments: Term) -> Term:
    """A rule of spec/ on integers: called if they are known, and otherwise traced."""
    if not any(map(z3.is_expr, arguments)):
        return rule(*arguments)
    parameters, body = _traced(rule)
    terms = (each if z3.is_expr(each) else z3.IntVal(each) for each in arguments)
    return z3.substitute(body, *zip(parameters, terms, strict=True))


@cache
def _traced(rule: Callable[..., object]) -> tuple[list[Term], Term]:
    parameters = [z3.Int(name) for name in get_type_hints(rule) if name != "return"]
    return parameters, trace(rule, *parameters)


def _parted(terms: Iterable[Term]) -> tuple[list[Term], list[Term]]:
    """Those that are known, and the rest."""
    known: list[Term] = []
    unknown: list[Term] = []
    for term in terms:
        (unknown if z3.is_expr(term) else known).append(term)
    return known, unknown


def plus(terms: Iterable[Term]) -> Term:
    known, unknown = _parted(terms)
    return z3.Sum([*unknown, z3.IntVal(sum(known))]) if unknown else sum(known)


def divided_up(term: Term, divisor: Fraction) -> Term:
    scaled = term * divisor.denominator + divisor.numerator - 1
    return scaled / divisor.numerator if z3.is_expr(scaled) else scaled // divisor.numerator


def choose(condition: Term, one: Term, other: Term) -> Term:
    if z3.is_expr(condition):
        return z3.If(condition, one, other)
    return one if condition else other


def least(terms: Iterable[Term]) -> Term:
    known, unknown = _parted(terms)
    return reduce(lambda a, b: choose(a <= b, a, b), [*unknown, *sorted(known)[:1]])


def greatest(one: Term, other: Term) -> Term:
    return choose(one >= other, one, other)


def all_of(terms: Iterable[Term]) -> Term:
    known, unknown = _parted(terms)
    return all(known) and (z3.And(unknown) if unknown else True)


def any_of(terms: Iterable[Term]) -> Term:
    known, unknown = _parted(terms)
    return any(known) or (z3.Or(unknown) if unknown else False)
