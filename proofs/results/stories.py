"""Tells in words how a condition fails, and checks that what is proved is about something."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, get_args

import z3

from apportion.proofs.prover.generator import Run, tree_of
from apportion.proofs.prover.search import LONGEST, Search, names
from apportion.proofs.prover.terms import TEXTS, Term, Value, hint_of, is_a, members, size
from apportion.proofs.prover.verdicts import Condition
from apportion.proofs.theorems.gate import ACCOUNT, KIND, OWNER, RESOURCE, TASK


def name_of(function: Any) -> str:
    name = str(function.__qualname__)
    return name if "." in name else f"{function.__module__.rpartition('.')[2]}.{name}"


def where(condition: Condition) -> str:
    owner, when, *rest = condition.scene
    if not isinstance(owner, Run):
        return str(when)
    line = "" if when == "on return" else f" at line {rest[0]}"
    return f"{name_of(owner.function)}, {when}{line}"


def counterexample(condition: Condition) -> str | None:
    owner = condition.scene[0]
    shown = dict(_details(condition)) if isinstance(owner, Run) else owner.named
    search = Search(condition, list(shown.values()), z3.Not(condition.claim))
    numbers = [n for n, term in enumerate(shown.values()) if z3.is_int(term)]
    if search.find() != z3.sat:
        return None
    for least in (1, 0):  # A story reads best with small numbers.
        if search.find(small=numbers, least=least) == z3.sat:
            break
    values = {label: search.values.get(n, "0") for n, label in enumerate(shown)}
    if isinstance(owner, Run):
        return _story(condition, values)
    words = {label: {"True": "yes", "False": "no"}.get(v, v) for label, v in values.items()}
    return f"{condition.words.format_map(words)} ({where(condition)})"


def _details(condition: Condition) -> Iterator[tuple[Any, Term]]:
    """The jumps that may have been taken, and the variables that the function names."""
    run, _, _, state, trail = condition.scene
    for guard, function, node in trail:
        if hasattr(node, "lineno") and (function is run.function or isinstance(node, ast.Break)):
            yield ("jump", f"`{type(node).__name__.lower()}` at line {node.lineno}"), guard
    yield from ((("text", text), term) for text, term in TEXTS.items())
    yield from zip([("account", n) for n in range(3)], (KIND, OWNER, RESOURCE), strict=True)
    yield ("is", "the task in question"), TASK
    named = set(re.findall(r"\w+", ast.unparse(tree_of(run.function.__code__))))
    before = {
        name: value for name, value in vars(run.old).items() if name not in run.contract.shows
    }
    for name, value in (before | vars(state)).items():
        hint, label = hint_of(value), f"`{name}`"
        if name not in named:
            continue
        if hint in (int, str):
            yield ("is", label), value
        elif isinstance(value, Value) and value.is_table() and get_args(hint)[0] is str:
            yield from ((("holds", label, str(each)[-1]), value.has(each)) for each in names())
        elif isinstance(value, Value) and value.is_table() and get_args(hint)[0] is ACCOUNT.hint:
            yield ("is", f"{label} for that account"), value.get(ACCOUNT, 0)
        elif name == "events":
            for n, kind in ((n, kind) for n in range(LONGEST) for kind in members(value[0].hint)):
                there = z3.And(size(value) > n, is_a(value[n], kind))
                yield ("holds", label, kind.__name__, n), there


def _story(condition: Condition, values: dict[Any, str]) -> str:
    true = [label for label, value in values.items() if value == "True"]
    held = defaultdict(list)
    for _, table, key, *_ in (label for label in true if label[0] == "holds"):
        held[table].append(key)
    kind, owner, resource = (values["account", n] for n in range(3))
    kind = next((t for t in TEXTS if t and t != "pods" and values["text", t] == kind), "tenant")
    facts = [f"the account is resource {resource} of {kind} {owner}"]
    facts += [f"{label[1]} is {value}" for label, value in values.items() if label[0] == "is"]
    facts += [f"{table} holds {', '.join(keys)}" for table, keys in held.items()]
    jumps = " and ".join(label[1] for label in true if label[0] == "jump")
    return (
        f"In {where(condition)}, it can be false that {condition.words.rpartition(': ')[2]}. "
        + (f"The run takes {jumps}. " if jumps else "")
        + f"For example, {'; '.join(facts)}."
    )


def vacuity(conditions: Sequence[Condition]) -> Iterator[tuple[Condition, Term]]:
    """Each proved condition whose premises are not shown to be satisfiable, with Z3's answer.

    Of the gate's, those count that end a function or a turn of a loop. The others lead to them.
    """
    groups = defaultdict(list)
    for each in conditions:
        if not isinstance(each.scene[0], Run) or each.scene[1].startswith(("on", "after")):
            groups[id(each.premises)].append(each)
    for group in groups.values():
        cases = [antecedent(each) for each in group]
        search, met = Search(group[0], cases), set[int]()
        for n, each in enumerate(group):
            if n in met:
                continue
            if (answer := search.find(true=[n])) == z3.sat:
                met |= {n for n, value in search.values.items() if value == "True"}
            else:
                yield each, answer


def antecedent(condition: Condition) -> Term:
    claim, found = condition.claim, [z3.BoolVal(True)]
    while z3.is_implies(claim) and not condition.scene[1].startswith("after"):
        found.append(claim.arg(0))
        claim = claim.arg(1)
    return z3.And(found)
