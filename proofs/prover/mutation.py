"""Small mechanical changes to a rule: every operator below, at every place where it applies."""

import ast
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import get_type_hints

from apportion.proofs.prover.obligation import RULE_MODULES

_COMPARISONS: dict[type[ast.cmpop], tuple[type[ast.cmpop], ...]] = {
    ast.Lt: (ast.LtE, ast.GtE, ast.NotEq),
    ast.LtE: (ast.Lt, ast.Gt, ast.Eq),
    ast.Gt: (ast.GtE, ast.LtE, ast.NotEq),
    ast.GtE: (ast.Gt, ast.Lt, ast.Eq),
    ast.Eq: (ast.NotEq, ast.LtE, ast.GtE),
    ast.NotEq: (ast.Eq, ast.Lt, ast.Gt),
}


@dataclass(frozen=True)
class Mutant:
    rule: str
    change: str
    function: FunctionType
    code: CodeType

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Swaps the function's code, so that every caller runs the mutant."""
        original, self.function.__code__ = self.function.__code__, self.code
        try:
            yield
        finally:
            self.function.__code__ = original


def rule_functions() -> dict[str, FunctionType]:
    return {
        f"{module.__name__.rpartition('.')[2]}.{name}": function
        for module in RULE_MODULES
        for name, function in vars(module).items()
        if isinstance(function, FunctionType) and function.__module__ == module.__name__
    }


def mutants() -> Iterator[Mutant]:
    for rule, function in rule_functions().items():
        tree = ast.parse(inspect.getsource(function))
        seen = {ast.unparse(tree)}
        for position, node in enumerate(_expressions(tree)):
            for variant in (*_variants(node), *_call_variants(node, function.__globals__)):
                mutated = deepcopy(tree)
                _Replace(_expressions(mutated)[position], variant).visit(mutated)
                if (source := ast.unparse(mutated)) not in seen:
                    seen.add(source)
                    module = compile(source, function.__code__.co_filename, "exec")
                    code = next(
                        c
                        for c in module.co_consts
                        if isinstance(c, CodeType) and c.co_name == function.__name__
                    )
                    change = f"`{ast.unparse(node)}` becomes `{ast.unparse(variant)}`"
                    yield Mutant(rule, change, function, code)


def _expressions(tree: ast.Module) -> list[ast.expr]:
    (function,) = tree.body
    body = function.body if isinstance(function, ast.FunctionDef) else []
    return [
        node for statement in body for node in ast.walk(statement) if isinstance(node, ast.expr)
    ]


def _variants(node: ast.expr) -> Iterator[ast.expr]:
    match node:
        case ast.Compare(left, operators, rights):
            for index, operator in enumerate(operators):
                for other in _COMPARISONS[type(operator)]:
                    yield ast.Compare(
                        left, [*operators[:index], other(), *operators[index + 1 :]], rights
                    )
            for step in (ast.Add, ast.Sub):
                yield ast.Compare(left, operators, [*rights[:-1], _nudged(rights[-1], step())])
            yield from (ast.Constant(True), ast.Constant(False))
        case ast.BoolOp(joint, values):
            yield ast.BoolOp(ast.Or() if isinstance(joint, ast.And) else ast.And(), values)
            for index in range(len(values)):
                rest = values[:index] + values[index + 1 :]
                yield ast.BoolOp(joint, rest) if rest[1:] else rest[0]
        case ast.UnaryOp(_, operand):
            yield operand
        case ast.BinOp(left, arithmetic, right):
            yield ast.BinOp(
                left, ast.Sub() if isinstance(arithmetic, ast.Add) else ast.Add(), right
            )
            yield from (left, right, _nudged(node, ast.Add()), _nudged(node, ast.Sub()))
        case ast.Call(ast.Name("min" | "max" as name), arguments):
            yield ast.Call(ast.Name("max" if name == "min" else "min"), arguments, [])
            yield from arguments
        case ast.Constant(bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(int(value)):
            yield from (ast.Constant(value + 1), ast.Constant(value - 1))


def _call_variants(node: ast.expr, names: Mapping[str, object]) -> Iterator[ast.expr]:
    """For a call of another rule or a record: an integer is off by one, or the answer is fixed."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in names:
        hints = get_type_hints(names[node.func.id])
        if hints.pop("return", None) is bool:
            yield from (ast.Constant(True), ast.Constant(False))
        for index, (argument, hint) in enumerate(zip(node.args, hints.values(), strict=True)):
            for step in (ast.Add, ast.Sub) if hint is int else ():
                before, after = node.args[:index], node.args[index + 1 :]
                yield ast.Call(node.func, [*before, _nudged(argument, step()), *after], [])


def _nudged(node: ast.expr, step: ast.operator) -> ast.expr:
    return ast.BinOp(node, step, ast.Constant(1))


class _Replace(ast.NodeTransformer):
    def __init__(self, old: ast.expr, new: ast.expr) -> None:
        self._old, self._new = old, new

    def visit(self, node: ast.AST) -> ast.AST:
        return self._new if node is self._old else self.generic_visit(node)
