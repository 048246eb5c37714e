"""YAML as mappings, lists and text. No type is guessed: the field that holds a scalar decides.

That is why `no`, `1e3` and `12:30` mean what they say, and why no number passes through a float.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec
import yaml

from apportion.adapters.fields import FieldError, printable, show
from apportion.adapters.source import too_large
from apportion.adapters.yaml_hints import PASTED_FIX, PASTED_KEY, hint
from apportion.spec.errors import InputError

MOST_DEPTH = 100
MOST_ALIASED_VALUES = 1_000_000
ALIASED_FOR_EACH_WRITTEN = 10  # Beyond that, so that a long file may go on using its anchors.
CHARACTERS_IN_A_VALUE = 100  # Long text counts as several values, as readers copy it.
MOST_HELD_BYTES = 64 * 2**20
MOST_HELD_VALUES = 2_000_000

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = ("!", f"{_TAG}str", f"{_TAG}binary")
_PLAIN_TAGS = tuple(f"{_TAG}{name}" for name in ("int", "float", "bool", "null", "timestamp"))
_COLLECTION_TAGS = (None, "!", f"{_TAG}map", f"{_TAG}seq", f"{_TAG}set")
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "y"), True),
    **dict.fromkeys(("false", "no", "off", "n"), False),
}
_INTEGER = re.compile(r"[+-]?[0-9]{1,30}")
_LEADING_ZERO = re.compile(r"[+-]?0+[1-9][0-9]*")
_SPLIT_FIX = "pass kubectl's output as it is, or split the file"
_JSON_ESCAPE = re.compile(rb"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)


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


_MERGE = Plain("<<")  # In quotes, it is a key like any other.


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

    With `early`, mappings with a `kind` in the list under that top-level key, or in a top-level
    list, are handed over as they end, so that a long list is never in memory whole.
    """
    builder = _Builder(iter(chunks), name, early)
    try:
        yield from builder.documents()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        context = f" {error.context}" if error.context else ""
        cause = printable(f"the YAML is malformed or cut short: {error.problem}{context}")
        is_stray = "cannot start any token" in cause
        fix = (
            hint(builder.start, line)
            or "indent with spaces, and quote a leading `, @ or %" * is_stray
        )
        raise InputError(name, cause, line=line, fix=fix) from error
    except yaml.reader.ReaderError as error:
        cause = f"is not JSON or YAML text: {error.reason} at byte {error.position}"
        raise InputError(name, cause, fix="save it as UTF-8") from error
    except UnicodeError as error:
        raise InputError(name, "is not valid Unicode text", fix="save it as UTF-8") from error


def only_mapping(text: bytes, name: str, noun: str, how_to_start: str) -> LinedMapping:
    """The whole of a file that holds one thing, such as a policy."""
    documents = read_yaml([_json_as_yaml(text)], name)
    if (first := next(documents, None)) is None:
        raise InputError(name, f"the {noun} is empty", fix=how_to_start)
    if not isinstance(first.value, LinedMapping):
        raise InputError(name, f"a {noun} is a mapping, not {show(first.value)}", line=first.line)
    if (second := next(documents, None)) is not None:
        cause = f"a second document starts here, but a {noun} is one"
        raise InputError(name, cause, line=second.line, fix="keep one")
    return first.value


def _json_as_yaml(text: bytes) -> bytes:
    """JSON escapes an emoji as two surrogates, which YAML refuses."""

    def joined(escape: re.Match[bytes]) -> bytes:
        return escape[0] if escape[0] == b"\\\\" else json.loads(b'"%s"' % escape[0]).encode()

    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return text
    return _JSON_ESCAPE.sub(joined, text)


@dataclass(slots=True)
class _Open:
    """A mapping or list whose end has not come yet."""

    value: LinedMapping | list[object]
    anchor: str | None
    size_before: int
    key: str | None = None
    merges: list[object] = field(default_factory=list)


class _Builder:
    """Builds from parser events with a stack of its own, so depth cannot overflow Python's."""

    def __init__(self, chunks: Iterator[bytes], name: str, early: str) -> None:
        self.chunks, self.name, self.early = chunks, name, early
        self.unread, self.start = memoryview(b""), b""
        self.held_bytes = self.handed_over = 0
        self.stack: list[_Open] = []
        self.anchors: dict[str, tuple[object, int]] = {}  # The value, and its size expanded.
        self.values = self.aliased = self.characters = self.line = 0

    def read(self, size: int = 2**14, /) -> bytes:
        """The parser's source. Limits are checked here, as that costs nothing for each value."""
        if self.held_bytes > MOST_HELD_BYTES:
            raise too_large(self.name, "one YAML object", MOST_HELD_BYTES, _SPLIT_FIX)
        if self.values - self.aliased - self.handed_over > MOST_HELD_VALUES:
            cause = f"one YAML object has more values than the limit of {MOST_HELD_VALUES:,}"
            raise InputError(self.name, cause, line=self.line, fix=_SPLIT_FIX)
        if not self.unread:
            chunk = next(filter(None, self.chunks), b"")
            self.unread, self.start = memoryview(chunk), self.start or chunk
        part, self.unread = bytes(self.unread[:size]), self.unread[size:]
        self.held_bytes += len(part)
        return part

    def documents(self) -> Iterator[Document]:
        stack, start, loader = self.stack, 1, _Loader(self)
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
                if 0 < len(stack) < 3 and isinstance(value, LinedMapping) and self._is_early(value):
                    yield self._hand_over(value, value.line)
                    continue
            elif isinstance(event, yaml.AliasEvent):
                value = self._alias(event.anchor or "")
            else:
                self.anchors.clear()
                continue
            if stack:
                self._put(stack[-1], value)
            elif value is not None:
                if isinstance(value, str) and (fix := hint(self.start, self.line)):
                    raise self._error(f"{show(value)} is text, not keys and values", fix)
                yield self._hand_over(value, self.line if isinstance(value, str) else start)

    def _hand_over(self, value: object, line: int) -> Document:
        self.held_bytes, self.handed_over = 0, self.values - self.aliased
        return Document(value, line, is_item=bool(self.stack))

    def _is_early(self, item: LinedMapping) -> bool:
        root, parent = self.stack[0], self.stack[-1]
        in_list = isinstance(parent.value, list) and parent.anchor is None
        is_at_top = root is parent or root.key == self.early
        return bool(self.early) and is_at_top and in_list and "kind" in item

    def _scalar(self, event: yaml.ScalarEvent) -> object:
        value: object = event.value
        if event.tag in _PLAIN_TAGS or (event.tag is None and not event.style):
            value = None if value in _NULLS else Plain(value)
        elif event.tag is not None and event.tag not in _TEXT_TAGS:
            raise self._error(f"the tag {show(event.tag)} is not supported", "quote the value")
        self.values += 1
        self.characters += len(event.value)
        if event.anchor:
            self.anchors[event.anchor] = (value, 1 + len(event.value) // CHARACTERS_IN_A_VALUE)
        return value

    def _open(self, event: yaml.CollectionStartEvent) -> None:
        if len(self.stack) >= MOST_DEPTH:
            raise InputError(self.name, f"nests deeper than {MOST_DEPTH} levels", line=self.line)
        if event.tag not in _COLLECTION_TAGS:
            raise self._error(f"the tag {show(event.tag)} is not supported", "remove it")
        is_mapping = isinstance(event, yaml.MappingStartEvent)
        value: LinedMapping | list[object] = LinedMapping(self.line) if is_mapping else []
        self.stack.append(_Open(value, event.anchor, self._size() if event.anchor else 0))
        self.values += 1

    def _close(self) -> object:
        closed = self.stack.pop()
        if closed.merges and isinstance(closed.value, LinedMapping):
            self._merge(closed.value, closed.merges)
        if closed.anchor:
            self.anchors[closed.anchor] = (closed.value, self._size() - closed.size_before)
        return closed.value

    def _size(self) -> int:
        return self.values + self.characters // CHARACTERS_IN_A_VALUE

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
        most = MOST_ALIASED_VALUES + ALIASED_FOR_EACH_WRITTEN * (self.values - self.aliased)
        if self.aliased > most:
            raise self._error(f"aliases expand to more than {most:,} values")
        return value

    def _put(self, parent: _Open, value: object) -> None:
        holder, key = parent.value, parent.key
        if isinstance(holder, list):
            holder.append(value)
        elif key is None:
            parent.key = self._key(holder, value)
        else:
            parent.key = None
            if key is _MERGE:
                parent.merges += value if isinstance(value, list) else [value]
            else:
                holder[key] = value

    def _key(self, holder: LinedMapping, value: object) -> str:
        if not isinstance(value, str):
            fix = "if this is a template, render it first"
            raise self._error(f"a key must be text, not {show(value)}", fix)
        key = str(value)
        if key in holder.lines:
            cause = f"duplicate key {show(key)}, first on line {holder.lines[key]}"
            fix = "keep one" if self.stack[1:] else "keep one, or add ---"
            raise self._error(cause, "write `<<: [*first, *second]`" if key == "<<" else fix)
        if not key.isascii() and isinstance(value, Plain) and PASTED_KEY.search(key):
            raise self._error(f"the key {show(key)} is not what it looks like", PASTED_FIX)
        holder.lines[key] = self.line
        return _MERGE if key == "<<" and isinstance(value, Plain) else key

    def _error(self, cause: str, fix: str = "") -> InputError:
        steps = (
            f"[{len(each.value)}]" if isinstance(each.value, list) else f".{each.key}"
            for each in self.stack
            if isinstance(each.value, list) or each.key is not None
        )
        # Items that were handed over early have left their list, so its index would mislead.
        path = re.sub(rf"^{re.escape(self.early)}\[\d+\]", f"{self.early}[]", "".join(steps)[1:])
        return FieldError(path, printable(cause), fix).in_file(self.name, line=self.line)
