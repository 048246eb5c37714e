"""The tracer against plain execution."""

from typing import get_type_hints

import pytest
import z3
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Struct
from msgspec.structs import astuple

from apportion.proofs.prover.obligation import Case
from apportion.proofs.prover.tracer import Choice, paths, trace
from apportion.proofs.results.mutants import unknown_arguments
from apportion.proofs.results.mutation import rule_functions
from apportion.spec.rules import invariants
from support.examples import repeatable


def awkward(a: int, b: int, flag: bool):
    if a and not b:
        return 3 - a * b
    if 0 < a <= b != 2:
        return flag + flag - -a
    return (flag or a) if min(a, b, 1) == max(b, -1) else flag == (a > b)


FUNCTIONS = rule_functions() | {"awkward": awkward}
FUNCTIONS |= {
    f"invariants.{name}": function
    for name, function in vars(invariants).items()
    if getattr(function, "__module__", "") == invariants.__name__ and not isinstance(function, type)
}


def values_of(kind):
    if issubclass(kind, Struct):
        return st.builds(kind, *map(values_of, get_type_hints(kind).values()))
    return st.booleans() if kind is bool else st.integers(-3, 3) | st.integers()


def leaves(value):
    if isinstance(value, Struct | tuple | list):
        parts = astuple(value) if isinstance(value, Struct) else value
        return [leaf for part in parts for leaf in leaves(part)]
    return [value]


def evaluated(term, assignment):
    if isinstance(term, Choice):
        (value,) = [option for when, option in term.options if evaluated(when, assignment)]
        return value
    value = z3.simplify(z3.substitute(term, *assignment))
    return z3.is_true(value) if z3.is_bool(value) else value.as_long()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_trace_agrees_with_the_function_and_exactly_one_path_is_taken(name):
    function = FUNCTIONS[name]
    unknowns = unknown_arguments(Case(), function)
    traced, conditions = (
        trace(function, *unknowns),
        [when for when, _ in paths(function, *unknowns)],
    )
    kinds = [kind for each, kind in get_type_hints(function).items() if each != "return"]

    @repeatable(40)
    @given(st.tuples(*map(values_of, kinds)))
    def agrees(arguments):
        assignment = [
            (unknown, z3.BoolVal(value) if z3.is_bool(unknown) else z3.IntVal(value))
            for unknown, value in zip(leaves(unknowns), leaves(arguments), strict=True)
        ]
        assert [evaluated(t, assignment) for t in leaves(traced)] == leaves(function(*arguments))
        assert sum(evaluated(condition, assignment) for condition in conditions) == 1

    agrees()


def counts_down(x):
    while x > 0:
        x = x - 1
    return x


@pytest.mark.parametrize(
    "function",
    [hash, range, float, abs, lambda x: x // 2, lambda x: x + 0.5, lambda x: [1][x], counts_down],
)
def test_what_cannot_be_traced_is_an_error_rather_than_a_guess(function):
    with pytest.raises((TypeError, RecursionError)):
        trace(function, z3.Int("x"))
