"""Python's values as Z3 terms, by their type annotations.

A string is an opaque name, and a dict or set an array of optional values. Any other object is
opaque too, with a function for each field.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from operator import or_
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

import z3
from msgspec import Struct

Term = Any  # z3 has no type stubs.
TEXTS: dict[str, Term] = {}  # The string constants, which all differ.
SUMS: dict[int, tuple[Term, Callable[[Term], Term]]] = {}  # Of this proof, with their summands.
hints_of = cache(get_type_hints)


def forbid(fault: object, what: str) -> None:
    if fault:
        raise NotImplementedError(what)


def members(hint: Any) -> list[Any]:
    return [h for h in get_args(hint) if h is not NoneType] if type(hint) is UnionType else [hint]


def is_mutable(hint: Any) -> bool:
    return any(get_origin(each) in (dict, set) for each in members(hint))


@cache
def sort_of(hint: Any) -> Term:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is UnionType:
        (sort,) = {sort_of(each) for each in members(hint)}
        if NoneType not in parts:
            return sort
        maybe = z3.Datatype(name := "Maybe" + "".join(filter(str.isalnum, sort.sexpr())))
        maybe.declare(f"no{name}")
        maybe.declare(f"some{name}", (f"the{name}", sort))
        return maybe.create()
    if origin in (dict, Mapping, set):
        forbid(type(parts[-1]) is UnionType or is_mutable(parts[-1]), f"the values of {hint}")
        return z3.ArraySort(sort_of(parts[0]), sort_of(parts[-1] | None))
    if origin is Sequence or parts[1:] == (...,):
        return z3.DeclareSort(f"Many{sort_of(parts[0])}")
    if issubclass(hint, int):
        return z3.BoolSort() if hint is bool else z3.IntSort()
    return z3.DeclareSort([c for c in hint.__mro__ if c not in Struct.__mro__][-1].__name__.title())


class Value(z3.ExprRef):  # type: ignore[misc]
    """A term that is no number or truth value, with its type."""

    def __init__(self, term: Term, hint: Any) -> None:
        super().__init__(term.as_ast(), term.ctx)
        self.hint = hint

    def __eq__(self, other: object) -> Term:
        return z3.ExprRef.__eq__(*alike(self, other))

    def __ne__(self, other: object) -> Term:
        return z3.Not(self == other)

    def __getattr__(self, name: str) -> Term:
        found = [hints_of(each)[name] for each in members(self.hint) if name in hints_of(each)]
        return opaque(name, reduce(or_, found), self)

    def __getitem__(self, key: Term) -> Term:
        if self.is_table():
            return cast(self.get(key), get_args(self.hint)[-1])
        return opaque("at", get_args(self.hint)[0], self, cast(key, int))

    def is_table(self) -> bool:
        return get_origin(self.hint) in (dict, Mapping, set)

    def has(self, key: Term) -> Term:
        return self.get(key) != None  # noqa: E711

    def get(self, key: Term, default: Term = None) -> Term:
        keys, values = get_args(self.hint)[0], get_args(self.hint)[-1]
        entry = Value(z3.ArrayRef(self.ast)[cast(key, keys)], values | None)
        return entry if default is None else choose(self.has(key), self[key], default)

    def put(self, key: Term, value: Term) -> Term:
        """With None, the key is removed."""
        keys, values = get_args(self.hint)[0], get_args(self.hint)[-1]
        return Value(z3.Store(self, cast(key, keys), cast(value, values | None)), self.hint)


def typed(term: Term, hint: Any) -> Term:
    return term if isinstance(term, z3.BoolRef | z3.ArithRef) else Value(term, hint)


def hint_of(value: Term) -> Any:
    if isinstance(value, Value):
        return value.hint
    return {z3.BoolRef: bool, z3.ArithRef: int, z3.IntNumRef: int}.get(type(value), type(value))


def opaque(name: str, hint: Any, *arguments: Term) -> Term:
    """A function of which nothing is known, or with no arguments a constant."""
    forbid(arguments and is_mutable(hint), f"the mutable container {name}, which others may see")
    sorts = [*(each.sort() for each in arguments), sort_of(hint)]
    name += f" {sorts[0].get_id()} {sorts[-1].get_id()}" if arguments else ""
    return typed(z3.Function(name, *sorts)(*arguments), hint)


def cast(value: Term, hint: Any) -> Term:
    """A term, a constant or an empty container, as a value of this type."""
    if type(value) is Value and value.hint is hint:
        return value
    sort = sort_of(hint)
    if value is None:
        return Value(sort.constructor(0)(), hint)
    if isinstance(value, dict) and not value:
        return Value(z3.K(sort.domain(), sort.range().constructor(0)()), hint)
    if isinstance(value, str):
        value = TEXTS.setdefault(value, opaque(f"text {value}", str))
    elif isinstance(value, int):
        value = z3.BoolVal(value) if isinstance(value, bool) else z3.IntVal(int(value))
    forbid(is_mutable(hint) > is_mutable(hint_of(value)), "an alias of a read-only container")
    if hint_of(value) == hint or value.sort() == sort:
        return typed(value, hint)
    if NoneType in get_args(hint):
        return Value(sort.constructor(1)(cast(value, members(hint)[0])), hint)
    return cast(typed(value.sort().accessor(1, 0)(value), members(value.hint)[0]), hint)


def alike(one: Term, other: Term) -> tuple[Term, Term]:
    """Both as values of one type, which is optional if either is."""
    hints = [hint for hint in map(hint_of, (other, one)) if hint not in (dict, NoneType)]
    hint = max(hints, key=lambda each: NoneType in get_args(each))
    hint = hint | None if one is None or other is None else hint
    return cast(one, hint), cast(other, hint)


def choose(condition: Term, one: Term, other: Term) -> Term:
    one, other = alike(one, other)
    return other if one.eq(other) else typed(z3.If(condition, one, other), hint_of(other))


def is_a(value: Term, hint: Any) -> Term:
    forbid(any(c.__subclasses__() for c in members(hint)), "a test for a base class")
    tags = [int.from_bytes(each.__name__.encode()) for each in members(hint)]
    return z3.Or([opaque("class", int, value) == tag for tag in tags])


def size(sequence: Term) -> Term:
    return opaque("len", int, sequence)


def every(claim: Callable[[Term], Term], hint: Any = str) -> Term:
    each = typed(z3.FreshConst(sort_of(hint), "each"), hint)
    return z3.ForAll([each], claim(each))


def total(summand: Callable[[Term], Term]) -> Term:
    """The sum over all names. The summand must be 0 but for the keys of some dict."""
    body = summand(each := opaque("each name", str))
    made = z3.Int(f"sum!{len(SUMS)}"), lambda key: z3.substitute(body, (each, key))
    return SUMS.setdefault(body.get_id(), made)[0]
