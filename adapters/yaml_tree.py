"""YAML as mappings, lists and text. No type is guessed: the field that holds a scalar decides.

That is why `no`, `1e3` and `12:30` mean what they say, and why no number passes through a float.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from apportion.adapters.fields import FieldError, printable, show
from apportion.spec.errors import InputError

MOST_DEPTH = 100
MOST_ALIASED_VALUES = 1_000_000

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = ("!", f"{_TAG}str", f"{_TAG}binary")
_PLAIN_TAGS = tuple(f"{_TAG}{name}" for name in ("int", "float", "bool", "null", "timestamp"))
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "y"), True),
    **dict.fromkeys(("false", "no", "off", "n"), False),
}
_INTEGER = re.compile(r"[+-]?[0-9]{1,30}")
_LEADING_ZERO = re.compile(r"[+-]?0+[1-9][0-9]*")


class Plain(str):
    """A scalar without quotes, which may stand for a number or a boolean."""

    __slots__ = ()

    def as_boolean(self) -> bool | None:
        return _BOOLEANS.get(self.lower())

    def as_integer(self) -> int | None:
        return int(self.as_numeral()) if _INTEGER.fullmatch(self) else None

    def as_numeral(self) -> str:
        if _LEADING_ZERO.fullmatch(self):
            cause = f"{show(self)} is ambiguous, as YAML may read a leading zero as octal"
            raise FieldError("", cause, "drop the zero")
        return str(self)


class LinedMapping(dict[str, object]):
    """A mapping that knows the line where it starts, and the line of each key."""

    __slots__ = ("line", "lines")

    def __init__(self, line: int) -> None:
        self.line = line
        self.lines: dict[str, int] = {}


@dataclass(frozen=True, slots=True)
class Document:
    value: object
    line: int
    is_item: bool = False  # Handed over early, from the document that is still being read.


def read_yaml(chunks: Iterable[bytes], name: str, *, early: str = "") -> Iterator[Document]:
    """The documents that are not empty.

    Mappings with a `kind`, in the list under the top-level key `early`, are taken out of it and
    handed over as they end, so that a long list is never in memory whole.
    """
    try:
        yield from _Builder(name, early).documents(_Loader(_Stream(iter(chunks))))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        context = f" {error.context}" if error.context else ""
        cause = printable(f"the YAML is malformed or cut short: {error.problem}{context}")
        is_stray = "cannot start any token" in cause
        fix = "indent with spaces, not tabs, and remove any stray ` or @" if is_stray else ""
        raise InputError(name, cause, line=line, fix=fix) from error
    except yaml.reader.ReaderError as error:
        cause = f"is not JSON or YAML text: {error.reason} at byte {error.position}"
        raise InputError(name, cause, fix="save it as UTF-8") from error
    except UnicodeError as error:
        raise InputError(name, "is not valid Unicode text", fix="save it as UTF-8") from error


@dataclass(slots=True)
class _Stream:
    chunks: Iterator[bytes]

    def read(self, size: int = -1, /) -> bytes:
        return next(filter(None, self.chunks), b"")


@dataclass(slots=True)
class _Open:
    """A mapping or list whose end has not come yet."""

    value: LinedMapping | list[object]
    anchor: str | None
    values_before: int
    key: str | None = None
    merges: list[object] = field(default_factory=list)


class _Builder:
    """Builds from parser events with a stack of its own, so depth cannot overflow Python's."""

    def __init__(self, name: str, early: str) -> None:
        self.name, self.early = name, early
        self.stack: list[_Open] = []
        self.anchors: dict[str, tuple[object, int]] = {}  # The value, and its size expanded.
        self.values = self.aliased = self.line = 0

    def documents(self, loader: Any) -> Iterator[Document]:
        stack, start = self.stack, 1
        while (event := loader.get_event()) is not None:
            self.line = event.start_mark.line + 1
            value: object
            if isinstance(event, yaml.ScalarEvent):
                value = self._scalar(event)
            elif isinstance(event, yaml.CollectionStartEvent):
                start = start if stack else self.line
                self._open(event)
                continue
            elif isinstance(event, yaml.CollectionEndEvent):
                value = self._close()
                if len(stack) == 2 and isinstance(value, LinedMapping) and self._is_early(value):
                    yield Document(value, value.line, is_item=True)
                    continue
            elif isinstance(event, yaml.AliasEvent):
                value = self._alias(event.anchor or "")
            else:
                self.anchors.clear()
                continue
            if stack:
                self._put(stack[-1], value)
            elif value is not None:
                yield Document(value, self.line if isinstance(value, str) else start)

    def _is_early(self, item: LinedMapping) -> bool:
        root, parent = self.stack
        in_list = isinstance(parent.value, list) and parent.anchor is None
        return bool(self.early) and root.key == self.early and in_list and "kind" in item

    def _scalar(self, event: yaml.ScalarEvent) -> object:
        value: object = event.value
        if event.tag in _PLAIN_TAGS or (event.tag is None and not event.style):
            value = None if value in _NULLS else Plain(value)
        elif event.tag is not None and event.tag not in _TEXT_TAGS:
            raise self._error(f"the tag {show(event.tag)} is not supported", "quote the value")
        self.values += 1
        if event.anchor:
            self.anchors[event.anchor] = (value, 1)
        return value

    def _open(self, event: yaml.CollectionStartEvent) -> None:
        if len(self.stack) >= MOST_DEPTH:
            raise InputError(self.name, f"nests deeper than {MOST_DEPTH} levels", line=self.line)
        is_mapping = isinstance(event, yaml.MappingStartEvent)
        value: LinedMapping | list[object] = LinedMapping(self.line) if is_mapping else []
        self.stack.append(_Open(value, event.anchor, self.values))
        self.values += 1

    def _close(self) -> object:
        closed = self.stack.pop()
        if closed.merges and isinstance(closed.value, LinedMapping):
            self._merge(closed.value, closed.merges)
        if closed.anchor:
            self.anchors[closed.anchor] = (closed.value, self.values - closed.values_before)
        return closed.value

    def _merge(self, into: LinedMapping, merges: list[object]) -> None:
        for merged in merges:
            if not isinstance(merged, LinedMapping):
                raise self._error(f"<< merges mappings, not {show(merged)}")
            for key, value in merged.items():
                if key not in into:
                    into[key], into.lines[key] = value, merged.lines[key]

    def _alias(self, anchor: str) -> object:
        if anchor not in self.anchors:
            raise self._error(f"*{anchor} names no anchor that ends before it in this document")
        value, size = self.anchors[anchor]
        self.values += size
        self.aliased += size
        if self.aliased > MOST_ALIASED_VALUES:
            raise self._error(f"aliases expand to more than {MOST_ALIASED_VALUES:,} values")
        return value

    def _put(self, parent: _Open, value: object) -> None:
        holder, key = parent.value, parent.key
        if isinstance(holder, list):
            holder.append(value)
        elif key is None:
            parent.key = self._key(holder, value)
        else:
            parent.key = None
            if key == "<<":
                parent.merges += value if isinstance(value, list) else [value]
            else:
                holder[key] = value

    def _key(self, holder: LinedMapping, value: object) -> str:
        if not isinstance(value, str):
            fix = "if this is a template, render it first"
            raise self._error(f"a key must be text, not {show(value)}", fix)
        key = str(value)
        if key in holder:
            cause = f"duplicate key {show(key)}, first on line {holder.lines[key]}"
            raise self._error(cause, "keep one" if self.stack[1:] else "keep one, or add ---")
        holder.lines[key] = self.line
        return key

    def _error(self, cause: str, fix: str = "") -> InputError:
        steps = (
            f"[{len(each.value)}]" if isinstance(each.value, list) else f".{each.key}"
            for each in self.stack
            if isinstance(each.value, list) or each.key is not None
        )
        # Items that were handed over early have left their list, so its index would mislead.
        path = re.sub(rf"^{re.escape(self.early)}\[\d+\]", f"{self.early}[]", "".join(steps)[1:])
        return FieldError(path, printable(cause), fix).in_file(self.name, line=self.line)
