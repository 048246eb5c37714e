"""Changes amounts in the text of a policy, and leaves its comments and layout as they are."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import unified_diff

import yaml

from apportion.adapters.policy.text import write_quantity
from apportion.adapters.yaml_tree import Plain, only_mapping
from apportion.spec.output.mend import Edit

_PLAIN = re.compile(r"\w([\w./@-]*\w)?", re.ASCII)
_AS_IT_IS = set(range(32, 127)) - set(b'"\\')
_NUMBER = re.compile(r"0|[1-9][0-9]*")


@dataclass
class _Span:
    """Where a value is written. An alias is a value with no entries."""

    event: yaml.Event
    start: int
    end: int
    entries: dict[str, "_Span"] = field(default_factory=dict)
    indent: int = 0  # Of a mapping's keys.


def edit_text(text: str, edits: Iterable[Edit]) -> str:
    """An edit of an anchored value reaches its aliases too, so check what the result means."""
    for edit in edits:
        text = _edit_one(text, edit.path, Plain(write_quantity(edit.path[-1], edit.after)))
    return text


def diff(before: str, after: str, name: str) -> str:
    """As `git apply` and `patch -p1` take it."""
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (before, after))
    lines = unified_diff(old, new, _quoted(f"a/{name}"), _quoted(f"b/{name}"))
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )


def _quoted(name: str) -> str:
    """As git writes a name that is not plain."""
    if _PLAIN.fullmatch(name):
        return name
    codes = os.fsencode(name)
    return '"{}"'.format("".join(chr(c) if c in _AS_IT_IS else f"\\{c:03o}" for c in codes))


def _edit_one(text: str, path: Sequence[str], amount: Plain) -> str:
    events = yaml.parse(text, Loader=yaml.SafeLoader)
    span = _span(next(e for e in events if isinstance(e, yaml.MappingStartEvent)), events)
    value: object = only_mapping(text.encode(), "", "policy", "")
    is_json = text.lstrip("\ufeff \t\r\n").startswith("{") and '"version"' in text
    for at, key in enumerate(path):
        if not isinstance(span.event, yaml.MappingStartEvent):
            return _replaced(text, span, _flow(_with(value, path[at:], amount), is_json))
        value = value.get(key) if isinstance(value, Mapping) else None
        if key not in span.entries:  # It is new, or comes by a merge.
            entry = f"{_flow(key, is_json, is_key=True)}: "
            return _added(text, span, entry + _flow(_with(value, path[at + 1 :], amount), is_json))
        span = span.entries[key]
    quote = text[span.start] if text[span.start] in "'\"" else ""
    return _replaced(text, span, f"{quote}{amount}{quote}" if quote else _flow(amount, is_json))


def _span(event: yaml.Event, events: Iterator[yaml.Event]) -> _Span:
    assert event.start_mark and event.end_mark
    span = _Span(event, event.start_mark.index, event.end_mark.index)
    if isinstance(event, yaml.CollectionStartEvent):
        parts = []
        while not isinstance(inner := next(events), yaml.CollectionEndEvent):
            parts.append(_span(inner, events))
        # A block's own end comes after any comments that follow it.
        span.end = inner.end_mark.index if event.flow_style and inner.end_mark else parts[-1].end
        if isinstance(event, yaml.MappingStartEvent) and parts and parts[0].event.start_mark:
            keys = (getattr(part.event, "value", "") for part in parts[::2])
            span.entries = dict(zip(keys, parts[1::2], strict=True))
            span.indent = parts[0].event.start_mark.column
    return span


def _replaced(text: str, span: _Span, written: str) -> str:
    return text[: span.start] + " " * (span.start == span.end) + written + text[span.end :]


def _added(text: str, mapping: _Span, entry: str) -> str:
    if getattr(mapping.event, "flow_style", False):
        at = max((each.end for each in mapping.entries.values()), default=mapping.end - 1)
        return text[:at] + ", " * bool(mapping.entries) + entry + text[at:]
    rest_of_line = re.compile(r"[^\r\n]*").match(text, mapping.end)
    at = rest_of_line.end() if rest_of_line else mapping.end
    newline = "\r\n" if "\r\n" in text else "\n"
    return text[:at] + newline + " " * mapping.indent + entry + text[at:]


def _with(value: object, path: Sequence[str], amount: Plain) -> object:
    if not path:
        return amount
    entries = dict(value) if isinstance(value, Mapping) else {}
    return entries | {path[0]: _with(entries.get(path[0]), path[1:], amount)}


def _flow(value: object, is_json: bool, *, is_key: bool = False) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{_flow(k, is_json, is_key=True)}: {_flow(v, is_json)}" for k, v in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(_flow(each, is_json) for each in value)}]"
    may_be_bare = not is_json if is_key else isinstance(value, Plain)
    is_bare = may_be_bare and (_NUMBER if is_json else _PLAIN).fullmatch(str(value))
    return str(value) if is_bare else json.dumps(value, ensure_ascii=False)
