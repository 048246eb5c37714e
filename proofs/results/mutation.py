"""Small mechanical changes to a rule or to the gate: each kind, wherever it applies."""

import ast
import linecache
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any, get_type_hints

from apportion.core.gate import gate
from apportion.proofs.prover.generator import tree_of
from apportion.proofs.prover.obligation import RULE_MODULES
from apportion.proofs.results.stories import name_of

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


def _functions(*owners: Any) -> dict[str, FunctionType]:
    return {
        name_of(each): each
        for owner in owners
        for each in vars(owner).values()
        if isinstance(each, FunctionType) and each.__module__ in (owner.__name__, gate.__name__)
    }


def rule_functions() -> dict[str, FunctionType]:
    return _functions(*RULE_MODULES)


def gate_functions() -> dict[str, FunctionType]:
    return _functions(gate, gate.Gate)


def mutants() -> Iterator[Mutant]:
    for name, function in (rule_functions() | gate_functions()).items():
        tree, changes = (
            tree_of(function.__code__),
            _of_gate if name in gate_functions() else _of_rule,
        )
        seen = {ast.unparse(tree)}
        for position, node in enumerate(_nodes(tree)):
            for variant, change in changes(node, function):
                mutated = deepcopy(tree)
                _Replace(_nodes(mutated)[position], variant).visit(mutated)
                if (source := ast.unparse(ast.fix_missing_locations(mutated))) not in seen:
                    seen.add(source)
                    yield Mutant(name, change, function, _compiled(source, f"{name} {len(seen)}"))


def _compiled(source: str, name: str) -> CodeType:
    """With a source that can be read back, as the generator does."""
    linecache.cache[f"<{name}>"] = (len(source), None, f"{source}\n".splitlines(True), f"<{name}>")
    constants = compile(source, f"<{name}>", "exec").co_consts
    return next(each for each in constants if isinstance(each, CodeType))


def _nodes(function: ast.FunctionDef) -> list[Any]:
    return [node for statement in function.body for node in ast.walk(statement)]


def _of_rule(node: Any, function: FunctionType) -> Iterator[tuple[ast.AST, str]]:
    for variant in (*_variants(node), *_call_variants(node, function.__globals__)):
        yield variant, f"`{ast.unparse(node)}` becomes `{ast.unparse(variant)}`"


def _of_gate(node: Any, _: FunctionType) -> Iterator[tuple[ast.AST, str]]:
    def but(**parts: object) -> Any:
        return type(node)(**vars(node) | parts)

    match node:
        case ast.For() | ast.While():
            loop = f"the loop at line {node.lineno}"
            yield but(body=[*node.body, ast.Break()]), f"{loop} stops after one turn"
            if isinstance(node, ast.For):
                rest = ast.parse(f"list({ast.unparse(node.iter)})[1:]", mode="eval").body
                yield but(iter=rest), f"{loop} skips an element"
            else:
                yield but(body=[*node.body, node.body[-1]]), f"{loop} skips an element"
        case ast.If(ast.Call(ast.Name("isinstance")) as test):  # Its branch needs the class.
            skipped = [ast.If(ast.Constant(False), node.body, [])]
            yield but(body=skipped), f"nothing is done if `{ast.unparse(test)}`"
        case ast.If(test) | ast.IfExp(test):
            for fixed in (True, False):
                yield but(test=ast.Constant(fixed)), f"`{ast.unparse(test)}` becomes `{fixed}`"
        case ast.BoolOp():
            for variant in list(_variants(node))[1:]:
                yield variant, f"`{ast.unparse(node)}` becomes `{ast.unparse(variant)}`"
        case ast.Assign([ast.Subscript() | ast.Attribute()]) | ast.Delete() | ast.Expr(ast.Call()):
            yield ast.Pass(), f"`{ast.unparse(node)}` at line {node.lineno} is dropped"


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
    def __init__(self, old: ast.AST, new: ast.AST) -> None:
        self._old, self._new = old, new

    def visit(self, node: ast.AST) -> ast.AST:
        return self._new if node is self._old else self.generic_visit(node)
