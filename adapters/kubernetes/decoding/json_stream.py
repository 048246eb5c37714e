"""JSON as undecoded documents and list items, without holding a large dump in memory.

A dump of a large cluster is gigabytes of one `items` array. Runs of whole items are taken off its
front as they arrive. Where a run ends is a guess, but the parser checks the guess, and after a
wrong one the text simply stays for the next.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from apportion.adapters.source import too_large
from apportion.spec.errors import InputError

SPLIT_ABOVE_BYTES = 2**20
MOST_UNSPLIT_BYTES = 2**30

_FLAT_VALUE = rb'(?:"[^"]*"|\{[^{}]*\})'
_LIST_OPENING = re.compile(
    rb'\s*\{(?:\s*"\w+"\s*:\s*' + _FLAT_VALUE + rb'\s*,){0,5}\s*"items"\s*:\s*\['
)
_TYPE_KEY = rb'\s*"(?:apiVersion|kind)"\s*:\s*"[^"]*"\s*,'
_METADATA, _GAP_REACH = b'"metadata"', 1024
_ITEM_GAP = re.compile(rb",\s*\{(?:" + _TYPE_KEY + rb"){0,2}\s*" + _METADATA + rb"\Z")
_STATES_KIND = re.compile(rb"\s*\{(?:" + _TYPE_KEY + rb')?\s*"kind"')
_DOCUMENT_GAP = re.compile(rb"\}\r?\n(?=\{)")
_POSITION = re.compile(r" \(byte (\d+)\)")

_documents = msgspec.json.Decoder(msgspec.Raw)
_items = msgspec.json.Decoder(list[msgspec.Raw])


class MalformedJsonError(InputError):
    """The text is not JSON, though it may still be YAML."""


class Piece(NamedTuple):
    values: list[msgspec.Raw]
    list_header: bytes | None = None  # For items: their list so far, as JSON, without them.


Shortcut = Callable[[bytearray], bool]
"""Is offered each run of items, as an array. True says that it has parsed and taken them all."""


def read_json(chunks: Iterator[bytes], name: str, shortcut: Shortcut) -> Iterator[Piece]:
    text, lines_taken, split_above = bytearray(), 0, SPLIT_ABOVE_BYTES
    _keep_freed_memory()
    for chunk in chunks:
        text += chunk
        if len(text) <= split_above:
            continue
        while taken := _take_items(text, shortcut) or _take_documents(text):
            piece, lines = taken
            lines_taken += lines
            yield piece
        if len(text) > MOST_UNSPLIT_BYTES:
            fix = "pass kubectl's output as it is, or split the file"
            raise too_large(name, "a stretch of JSON with no break", MOST_UNSPLIT_BYTES, fix)
        split_above = min(max(SPLIT_ABOVE_BYTES, 2 * len(text)), MOST_UNSPLIT_BYTES)
    try:
        rest = _documents.decode_lines(text)
    except msgspec.DecodeError as error:
        raise _malformed(str(error), text, lines_taken, name) from None
    yield Piece(rest)


def _keep_freed_memory() -> None:
    """Once glibc has freed a block, it keeps twice as much. Or each run faults in new pages."""
    bytes(16 * 2**20)


def _take_items(text: bytearray, shortcut: Shortcut) -> tuple[Piece, int] | None:
    if (opening := _LIST_OPENING.match(text)) is None:
        return None
    start = opening.end()
    if b'"kind"' not in text[:start] and not _STATES_KIND.match(text, start):
        return None  # What these items are is said only after them.
    if (end := _last_item_gap(text, start)) is None:
        return None
    run = text[start - 1 : end + 1]
    run[-1:] = b"]"
    try:
        items = [] if shortcut(run) else _items.decode(run)
    except msgspec.DecodeError:
        return None
    header = bytes(text[:start]) + b"]}"
    del text[start : end + 1]
    return Piece(items, header), _count_lines(run)


def _last_item_gap(text: bytearray, start: int) -> int | None:
    """The pattern is slower than the parser, so it is tried only near the word that ends it."""
    key = len(text)
    while (key := text.rfind(_METADATA, start, key)) >= 0:
        if gap := _ITEM_GAP.search(text, max(start, key - _GAP_REACH), key + len(_METADATA)):
            return gap.start()
    return None


def _take_documents(text: bytearray) -> tuple[Piece, int] | None:
    if not (ends := [gap.end() for gap in _DOCUMENT_GAP.finditer(text)]):
        return None
    run = text[: ends[-1]]
    try:
        documents = _documents.decode_lines(run)
    except msgspec.DecodeError:
        return None
    del text[: ends[-1]]
    return Piece(documents), _count_lines(run)


def _count_lines(text: bytearray) -> int:
    """Four times as fast as `count`, which would take a fifth of the time of reading."""
    import numpy as np

    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def _malformed(message: str, text: bytearray, lines_taken: int, name: str) -> InputError:
    if position := _POSITION.search(message):
        line = lines_taken + text.count(b"\n", 0, int(position[1])) + 1
        return MalformedJsonError(name, f"the {_POSITION.sub('', message)}", line=line)
    line = lines_taken + text.count(b"\n") + 1
    return MalformedJsonError(name, "the JSON is cut short", line=line, fix="take the dump again")
