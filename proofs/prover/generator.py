"""Verification conditions, from the source of a class's methods and of all that they call.

A function with a contract is proved alone, and its callers see only that. Any other is read in
place. A dict or set may have only one name at a time, so it can be treated as a value.
"""

import ast
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import CodeType, FunctionType, NoneType, SimpleNamespace
from typing import Any, NamedTuple, get_args

import z3
from msgspec import Struct

from apportion.proofs.prover import terms
from apportion.proofs.prover.terms import Term, cast, choose, forbid, hint_of, hints_of, is_mutable
from apportion.proofs.prover.verdicts import Condition

State = Any  # The fields, arguments and locals, as attributes; on return also `result`.
Claims = dict[str, Term]  # Each under its own words.
_OPERATORS: dict[type, Any] = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_OPERATORS |= {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}


class Contract(NamedTuple):
    ensures: Callable[[State, State], Claims]
    requires: Callable[[State], Claims] = lambda _: {}
    loops: Sequence[Callable[..., Claims]] = ()  # Of old, new, and what each open loop has done.
    shows: Mapping[str, Any] = {}  # The locals that `ensures` names, with their types.


class Program(NamedTuple):
    kind: Any
    contracts: Mapping[Any, Contract]
    changes: Callable[[Any, ast.AST], set[str]]  # What some code of a function assigns. Checked.


@cache
def tree_of(code: CodeType) -> Any:
    lines, first = inspect.getsourcelines(code)
    block: Any = ast.parse("if True:\n" + "".join(f" {line}" for line in lines)).body[0]
    return ast.increment_lineno(block.body[0], first - 2)


def parameters(function: Any) -> dict[str, Any]:
    forbid(function.__code__.co_posonlyargcount, "a positional-only parameter")  # Hinted last.
    return {name: hint for name, hint in hints_of(function).items() if name != "return"}


class Run:
    """Runs one function along all its paths at once. `guard` holds on those that are here."""

    def __init__(self, program: Program, function: Any, given: Any = lambda _: ()) -> None:
        self.program, self.function, self.contract = program, function, program.contracts[function]
        self.facts, self.conditions, self.trail = list[Term](), list[Condition](), list[Any]()
        self.guard, self.count = z3.BoolVal(True), 0
        self.done, self.exits = list[Term](), dict[type, Any]()  # Of the loops that are open.
        tree, made = tree_of(function.__code__), tree_of(program.kind.__init__.__code__)
        typed = (s for s in made.body if isinstance(s, ast.AnnAssign))
        self.fields = {ast.unparse(s.target): self.constant(s.annotation) for s in typed}
        self.loops = [node for node in ast.walk(tree) if isinstance(node, ast.For | ast.While)]
        self.loops.sort(key=lambda loop: loop.lineno)
        before = {n: self.fresh(n, h) for n, h in (parameters(function) | self.fields).items()}
        self.env = {n: self.fresh(n, hint) for n, hint in self.contract.shows.items()} | before
        self.old = self.state()
        terms.SUMS.clear()
        self.assume(*given(self.old), *self.contract.requires(self.old).values())
        self.body(function)
        self.require_same(before, program.changes(function, tree))
        self.check(self.contract.ensures(self.old, self.state()), "on return", tree)

    def constant(self, node: ast.expr) -> Any:
        text = ast.unparse(node)
        forbid(text in self.function.__code__.co_varnames, f"{text}, which may be unbound")
        return eval(text, self.function.__globals__)

    def fresh(self, name: str, hint: Any) -> Term:
        self.count += 1
        return terms.opaque(f"{name}!{self.count}", hint)

    def havoc(self, names: set[str]) -> None:
        self.env |= {n: self.fresh(n, hint_of(v)) for n, v in self.env.items() if n in names}

    def require_same(self, before: dict[str, Term], but: Any = ()) -> None:
        for name, value in before.items():
            forbid(name not in but and not value.eq(self.env[name]), f"a change to {name} here")

    def state(self) -> State:
        return SimpleNamespace(**self.env | {n[5:]: self.env[n] for n in self.fields})

    def assume(self, *facts: Term) -> None:
        self.facts += [z3.Implies(self.guard, fact) for fact in facts]

    def check(self, claims: Claims, when: str, node: Any) -> None:
        scene = self, when, node.lineno, self.state(), [*self.trail]
        known, sums = [z3.And(*self.facts, self.guard)], [*terms.SUMS.values()]
        rest = sums, self.env.get("task"), scene
        self.conditions += [Condition(w, known, claim, *rest) for w, claim in claims.items()]

    def join(self, *paths: tuple[Term, dict[str, Term]]) -> None:
        *others, (last, env) = [p for p in paths if not z3.is_false(p[0])] or paths[:1]
        for guard, its in others:
            both = {name: value for name, value in env.items() if name in its}
            env = {n: v if v is its[n] else choose(guard, its[n], v) for n, v in both.items()}
            last = z3.Or(guard, last)
        self.guard, self.env = last, dict(env)

    def branch(self, test: Term, *arms: Callable[[], Term]) -> list[Term]:
        guard, env, ends, results = self.guard, self.env, [], []
        for condition, arm in zip((test, z3.Not(test)), arms, strict=True):
            self.guard, self.env = z3.And(guard, condition), dict(env)
            results.append(arm())
            ends.append((self.guard, self.env))
        self.join(*ends)
        return results

    def body(self, function: Any) -> None:
        outer, self.exits, self.function = (self.exits, self.function), {ast.Return: []}, function
        self.block([*tree_of(function.__code__).body, ast.Return(ast.Constant(None))])
        self.join(*self.exits[ast.Return])
        self.exits, self.function = outer

    def block(self, statements: Sequence[ast.stmt], test: Any = None) -> None:
        match test:  # Which class a value has decides the types of its fields.
            case ast.Call(ast.Name("isinstance"), [ast.Name(name), hint]):
                self.env[name] = cast(self.env[name], self.constant(hint))
        for statement in statements:
            if not z3.is_false(self.guard):
                self.statement(statement)

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Break() | ast.Continue() | ast.Return():
                if isinstance(node, ast.Return):
                    self.env["result"] = self.result(node.value or ast.Constant(None))
                self.exits[type(node)].append((self.guard, dict(self.env)))
                self.trail.append((self.guard, self.function, node))
                self.guard = z3.BoolVal(False)
            case ast.If(test, yes, no):
                self.branch(self.test(test), lambda: self.block(yes, test), lambda: self.block(no))
            case ast.For(orelse=[]) | ast.While(orelse=[]):
                self.loop(node)
            case ast.Assign([ast.Subscript(place, key)], value):
                self.mutate(place, key, self.value(value))
            case ast.Delete([ast.Subscript(place, key) as entry]):
                self.value(entry)
                self.mutate(place, key, None)
            case ast.Expr(ast.Call(ast.Attribute(place, "pop"), [key, ast.Constant(None)], [])):
                self.mutate(place, key, None)
            case ast.Expr(ast.Call(ast.Attribute(place, "add"), [key], [])):
                self.mutate(place, key, self.value(key))
            case ast.Expr(ast.Call() as call):
                self.call(call)
            case ast.Assign([target], value):
                self.assign(target, self.value(value))
            case ast.AnnAssign(target, hint, ast.expr() as value):
                self.assign(target, cast(self.value(value), self.constant(hint)))
            case ast.AugAssign(ast.Name() as target, step, value):
                self.assign(target, self.value(ast.BinOp(target, step, value)))
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case _:
                raise NotImplementedError(f"the statement {type(node).__name__}")

    def result(self, node: ast.expr) -> Term:
        """A local container may be returned, since its name then ends."""
        owned = isinstance(node, ast.Name) and node.id not in parameters(self.function)
        read: Any = self.call if isinstance(node, ast.Call) else self.peek if owned else self.value
        value, hint = read(node), hints_of(self.function)["return"]
        return value if hint is NoneType else cast(value, hint)

    def assign(self, target: ast.expr, value: Term) -> None:
        name = ast.unparse(target)
        is_local = isinstance(target, ast.Name) and name not in parameters(self.function)
        forbid(not is_local and name not in self.fields, f"an assignment to {name}")
        self.env[name] = cast(value, self.fields.get(name, hint_of(value)))

    def mutate(self, place: ast.expr, key: ast.expr, value: Term) -> None:
        name = ast.unparse(place)
        forbid(not is_mutable(hint_of(self.env.get(name))), f"a change to the read-only {name}")
        self.env[name] = self.env[name].put(self.value(key), value)

    def loop(self, node: Any) -> None:
        """One arbitrary turn keeps the invariant. The loop ends with that, or by `break`."""
        forbid(node not in self.loops[: len(self.contract.loops)], "a loop with no invariant")
        invariant, outer, exits = self.contract.loops[self.loops.index(node)], self.done, self.exits
        changed, is_for = self.program.changes(self.function, node), isinstance(node, ast.For)
        first, done, following, last, enter = self.progress(node, changed) if is_for else [None] * 5

        def holds(so_far: Term) -> Claims:
            return invariant(self.old, self.state(), *outer, so_far)

        def turn() -> None:
            self.assume(*holds(done).values())
            self.assume(True if is_for else self.test(node.test))
            self.done, self.exits = [*outer, done], exits | {ast.Break: [], ast.Continue: []}
            self.block(enter() if enter else node.body)
            self.join((self.guard, self.env), *self.exits[ast.Continue])
            self.check(holds(following), "after a turn of the loop", node)
            self.require_same(before, changed)
            self.join((z3.BoolVal(False), self.env), *self.exits[ast.Break])
            self.done, self.exits = outer, exits

        def leave() -> None:
            self.assume(*holds(last).values())
            self.assume(True if is_for else z3.Not(self.test(node.test)))

        self.check(holds(first), "before the loop", node)
        self.havoc(changed)
        before = self.env
        self.branch(self.fresh("more", bool), turn, leave)

    def progress(self, node: Any, changed: set[str]) -> Sequence[Any]:
        """What is done at first, before and after some turn, and at last; and how that turn begins.

        Of a sequence that is a count. Of a dict it is a test for keys, which come in any order.
        """
        source, body, names = node.iter, node.body, getattr(node.target, "elts", [node.target])
        forbid(changed & set(map(ast.unparse, ast.walk(source))), "a change to what a loop reads")
        match source:
            case ast.Subscript(source, ast.Slice(step=None)):  # It may leave out any element.
                body = [ast.If(ast.Name("in slice"), body, [ast.Continue(lineno=node.lineno)])]
                self.env["in slice"] = self.fresh("in slice", bool)
        source = source.args[0] if ast.unparse(source).startswith("list(") else source
        pairs = ast.unparse(source).endswith(".items()")
        over = self.peek(source.func.value if pairs else source)
        if over.is_table():
            key = self.fresh("key", get_args(over.hint)[0])
            seen = z3.Function(f"seen!{self.count}", key.sort(), z3.BoolSort())
            done: Any = lambda k: z3.And(over.has(k), seen(k))  # noqa: E731
            steps: Any = (lambda _: False, done, lambda k: z3.Or(done(k), k == key), over.has)
            inside, values = z3.And(over.has(key), z3.Not(seen(key))), [key, over[key]][: 1 + pairs]
        else:
            done, size = self.fresh("index", int), terms.size(over)
            self.assume(size >= 0)
            steps, values = (0, done, done + 1, size), [over[done]]
            inside = z3.And(done >= 0, done < size)

        def enter() -> Any:
            self.assume(inside)
            for name, value in zip(names, values, strict=True):
                self.assign(name, value)
            return body

        return *steps, enter

    def test(self, node: ast.expr) -> Term:
        value = self.peek(node)
        forbid(not z3.is_bool(value), f"the truth of {ast.unparse(node)}, which is no bool")
        return value

    def value(self, node: ast.expr) -> Term:
        name = ast.unparse(node)
        forbid(is_mutable(hint_of(self.env.get(name))), f"an alias of {name}")
        return self.peek(node)

    def peek(self, node: ast.expr) -> Term:
        """As `value`, where the result is only looked at, and not kept."""
        match node:
            case ast.Name() | ast.Attribute() if ast.unparse(node) in self.env:
                return self.env[ast.unparse(node)]
            case ast.Attribute(owner, name) if self.is_local(owner):
                return self.peek(owner).__getattr__(name)
            case ast.Constant(None) | ast.Dict([]) | ast.Call(ast.Name("set"), []):
                return None if isinstance(node, ast.Constant) else {}
            case ast.Constant() | ast.Name() | ast.Attribute():
                return cast(constant := self.constant(node), type(constant))
            case ast.Subscript(owner, key) if (table := self.peek(owner)).is_table():
                self.check({"the key is there": table.has(self.value(key))}, "at the look-up", node)
                return table[self.value(key)]
            case ast.UnaryOp(ast.Not(), a):
                return z3.Not(self.test(a))
            case ast.UnaryOp(ast.USub(), a):
                return -cast(self.value(a), int)
            case ast.BinOp(a, step, b) | ast.Compare(a, [step], [b]) if type(step) in _OPERATORS:
                return _OPERATORS[type(step)](cast(self.value(a), int), cast(self.value(b), int))
            case ast.Compare(a, [ast.In() | ast.NotIn() as how], [b]):
                return self.peek(b).has(self.value(a)) == isinstance(how, ast.In)
            case ast.Compare(a, [ast.Eq() | ast.NotEq() | ast.Is() | ast.IsNot() as how], [b]):
                forbid(type(how) in (ast.Is, ast.IsNot) and ast.unparse(b) != "None", "identity")
                same = operator.eq(*terms.alike(self.peek(a), self.peek(b)))
                return same == isinstance(how, ast.Eq | ast.Is)
            case ast.BoolOp(joint, [a, *rest]):
                is_or, b = type(joint) is ast.Or, ast.BoolOp(joint, rest) if rest[1:] else rest[0]
                ends = self.test(a) == is_or
                return choose(ends, *self.branch(ends, lambda: is_or, lambda: self.test(b)))
            case ast.IfExp(condition, a, b):
                test, arms = self.test(condition), (lambda: self.value(a), lambda: self.value(b))
                return choose(test, *self.branch(test, *arms))
            case ast.Call():
                before, result = dict(self.env), self.call(node)
                self.require_same(before, self.contract.shows.keys() - self.locals())
                return result
        raise NotImplementedError(f"the expression {ast.unparse(node)}")

    def locals(self) -> set[str]:
        return {*self.function.__code__.co_varnames, *self.function.__code__.co_cellvars}

    def is_local(self, node: ast.expr) -> bool:
        return any(ast.unparse(part) in self.locals() for part in ast.walk(node))

    def call(self, node: ast.Call) -> Term:
        forbid(node.keywords, "a keyword argument")
        match node.func, node.args:
            case ast.Name("isinstance"), [value, hint]:
                return terms.is_a(self.value(value), self.constant(hint))
            case ast.Name("len"), [value]:
                return terms.size(self.peek(value))
            case ast.Name("dict"), [value]:
                return terms.Value(table := self.peek(value), dict[get_args(table.hint)])  # type: ignore[misc]
            case ast.Name("min" | "max" as name), [a, b]:
                one, other = cast(self.value(a), int), cast(self.value(b), int)
                return z3.If(one < other if name == "min" else one > other, one, other)
            case ast.Attribute(ast.Name("self"), name), _:
                return self.enter(getattr(self.program.kind, name), node)
            case ast.Attribute(owner, "get"), arguments:
                return self.peek(owner).get(*map(self.value, arguments))
            case ast.Attribute(owner, name), arguments if self.is_local(owner):
                held, *values = map(self.value, [owner, *arguments])  # A pure look-up.
                *kinds, result = hints_of(getattr(held.hint, name)).values()
                return terms.opaque(name, result, held, *map(cast, values, kinds))
        if isinstance(callee := self.constant(node.func), FunctionType):
            return self.enter(callee, node)
        values = [*map(self.value, node.args)]
        if not (values and issubclass(callee, Struct)):
            return terms.opaque(f"new {callee.__name__}", callee, *values)
        hints = hints_of(callee)
        values += callee.__struct_defaults__[len(values) - len(hints) :][: len(hints) - len(values)]
        fields = {n: cast(v, hint) for (n, hint), v in zip(hints.items(), values, strict=True)}
        made = terms.opaque(f"new {callee.__name__}", callee, *fields.values())
        self.facts += [made.__getattr__(name) == value for name, value in fields.items()]
        return made

    def enter(self, callee: Any, node: ast.Call) -> Term:
        """A container is lent to a parameter whose type lets it be changed."""
        caller, lent, inner = self.env, dict[str, str](), {n: self.env[n] for n in self.fields}
        for (name, hint), argument in zip(parameters(callee).items(), node.args, strict=True):
            if is_mutable(hint):
                place, sees = ast.unparse(argument), "self" in callee.__code__.co_varnames
                forbid(place in lent.values() or (sees and "." in place), f"an alias of {place}")
                lent[name] = place
            inner[name] = cast(caller[lent[name]] if name in lent else self.value(argument), hint)
        self.env, kept, own = inner, set(self.fields), self.locals()
        if contract := self.program.contracts.get(callee):
            old, hint = self.state(), hints_of(callee)["return"]
            self.check(contract.requires(old), f"at the call of {callee.__name__}", node)
            self.havoc(self.program.changes(callee, tree_of(callee.__code__)))
            self.env = {n: self.fresh(n, h) for n, h in contract.shows.items()} | self.env
            self.env["result"] = None if hint is NoneType else self.fresh("result", hint)
            self.assume(*contract.ensures(old, self.state()).values())
            kept |= contract.shows.keys() - own
        else:
            self.body(callee)
        inner, self.env = self.env, caller | {name: self.env[name] for name in kept}
        self.env |= {place: inner[name] for name, place in lent.items()}
        return inner["result"]
