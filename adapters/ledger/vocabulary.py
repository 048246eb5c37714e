"""Every field, type and choice that this version can read, one word each.

A ledger keeps the words of its last leader. A version that lacks one would silently drop what it
does not know, so it refuses the ledger. Thus a new event, or a new field with a default, needs no
migration; and a rename cannot pass unnoticed. Each version of the rules is a word too, so a ledger
never goes back to earlier ones.
"""

from collections.abc import Iterator
from functools import cache

from msgspec import inspect

from apportion.core.ledger.snapshot import Snapshot
from apportion.spec.model.events import RULES_VERSION, Event


@cache
def known_words() -> frozenset[str]:
    events, snapshot = inspect.multi_type_info([Event, Snapshot])
    rules = (f"rules={number}" for number in range(1, RULES_VERSION + 1))
    return frozenset([*_words("event", events), *_words("snapshot", snapshot), *rules])


def _words(path: str, kind: inspect.Type) -> Iterator[str]:
    match kind:
        case inspect.StructType():
            path = f"{path}({kind.tag})" if kind.tag else path
            for field in kind.fields:
                yield from _words(f"{path}.{field.encode_name}", field.type)
        case inspect.UnionType():
            for each in kind.types:
                yield from _words(path, each)
        case inspect.DictType():
            yield from _words(f"{path}{{key}}", kind.key_type)
            yield from _words(f"{path}{{}}", kind.value_type)
        case inspect.CollectionType():
            yield from _words(f"{path}[]", kind.item_type)
        case inspect.TupleType():
            for index, each in enumerate(kind.item_types):
                yield from _words(f"{path}[{index}]", each)
        case inspect.EnumType():
            yield from (f"{path}={member.value}" for member in kind.cls)
        case inspect.LiteralType():
            yield from (f"{path}={value}" for value in kind.values)
        case inspect.CustomType():
            yield f"{path}:{kind.cls.__name__.lower()}"
        case _:
            yield f"{path}:{type(kind).__name__.removesuffix('Type').lower()}"
