"""Guesses what a piece of code assigns or mutates. The generator checks the guess."""

import ast
from functools import cache
from typing import Any

from apportion.proofs.prover.generator import parameters, tree_of


def changes(kind: type, function: Any, tree: ast.AST) -> set[str]:
    """The locals and `self.` fields that `tree`, a part of `function`, may change."""
    assigned, calls = _scan(tree)
    found = set(assigned)
    for name, arguments in calls:
        own = getattr(kind, name[5:], None) if name.startswith("self.") else None
        callee: Any = own or function.__globals__.get(name)
        if hasattr(callee, "__code__"):
            inner = changes(kind, callee, tree_of(callee.__code__))
            found |= {each for each in inner if each.startswith("self.")}
            found |= {a for p, a in zip(parameters(callee), arguments, strict=False) if p in inner}
    return found


@cache
def _scan(tree: ast.AST) -> tuple[set[str], list[tuple[str, list[str]]]]:
    assigned, calls, nodes = set(), [], [tree]
    for node in nodes:
        # What a loop does as it returns is not seen by its next turn.
        if isinstance(tree, ast.FunctionDef) or not isinstance(node, ast.Return):
            nodes += ast.iter_child_nodes(node)
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            assigned.add(ast.unparse(node.value if isinstance(node, ast.Subscript) else node))
        elif isinstance(node, ast.Call):
            calls.append((name := ast.unparse(node.func), [*map(ast.unparse, node.args)]))
            if name.endswith((".pop", ".add")):
                assigned.add(name.rpartition(".")[0])
    return assigned, calls
