"""The rules must stay fit for a tracer that forks whenever a value is asked for its truth."""

import ast
import inspect

import pytest

from apportion.spec import invariants, leases, rules, timing

LOOPS = (ast.For, ast.While, ast.comprehension)
BYPASSES = (ast.Is, ast.IsNot, ast.In, ast.NotIn, ast.Dict, ast.Set, ast.Subscript, ast.Try)


def offences(source):
    tree = ast.parse(source)
    own = {each.name for each in tree.body if isinstance(each, ast.FunctionDef | ast.ClassDef)}
    own |= {"min", "max", "gone_by"}  # The first two only compare, so the tracer sees them.
    for function in (each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef)):
        for part in (part for statement in function.body for part in ast.walk(statement)):
            foreign = isinstance(part, ast.Call) and getattr(part.func, "id", None) not in own
            if foreign or isinstance(part, LOOPS + BYPASSES):
                yield function.name


@pytest.mark.parametrize("module", [rules, timing, leases, invariants])
def test_the_rules_use_nothing_that_would_bypass_a_tracer(module):
    assert list(offences(inspect.getsource(module))) == []


@pytest.mark.parametrize(
    "body",
    ["x is None", "isinstance(x, int)", "[y for y in x]", "x in (1, 2)", "{x: 1}", "hash(x)"],
)
def test_the_check_can_fail(body):
    assert set(offences(f"def rule(x):\n    return {body}")) == {"rule"}
