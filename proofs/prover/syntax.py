"""Finds what would slip past the tracer: code that treats a symbolic value unlike an integer."""

import ast
import inspect
from collections.abc import Iterator

from apportion.proofs.prover.obligation import RULE_MODULES
from apportion.spec.rules import invariants

_LOOPS = (ast.For, ast.While, ast.comprehension)
_BYPASSES = (
    ast.Is,
    ast.IsNot,
    ast.In,
    ast.NotIn,
    ast.Dict,
    ast.Set,
    ast.Subscript,
    ast.Try,
    ast.Match,
    ast.JoinedStr,
)
_SEEN_THROUGH = {"min", "max"}  # They only compare.


def offences(source: str, trusted: frozenset[str] = frozenset()) -> Iterator[tuple[str, str]]:
    """Each function that cannot be traced faithfully, with the kind of code that is at fault."""
    tree = ast.parse(source)
    defined = (each.name for each in tree.body if isinstance(each, ast.FunctionDef | ast.ClassDef))
    known = {*defined, *_SEEN_THROUGH, *trusted}
    for function in (each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef)):
        for part in (part for statement in function.body for part in ast.walk(statement)):
            if isinstance(part, ast.Call) and getattr(part.func, "id", None) not in known:
                yield function.name, f"a call of {ast.unparse(part.func)}"
            elif isinstance(part, _LOOPS + _BYPASSES):
                yield function.name, f"the construct {type(part).__name__}"


def untraceable() -> dict[str, str]:
    """The rules and invariants that offend, by the names that theorems cover."""
    rules = frozenset(name for module in RULE_MODULES for name in vars(module))
    return {
        f"{module.__name__.rpartition('.')[2]}.{name}": fault
        for module in (*RULE_MODULES, invariants)
        for name, fault in offences(
            inspect.getsource(module), rules if module is invariants else frozenset()
        )
    }
