"""Events and snapshots as bytes: compressed JSON, with every field written out.

So a changed default cannot change what is stored. The rare value that JSON readers refuse, an
integer of thousands of digits or half of a surrogate pair, is kept in an escaped form.
"""

import zlib
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, Generic, TypeVar

import msgspec

from apportion.core.ledger.snapshot import Snapshot
from apportion.spec.model.events import Event

_Value = TypeVar("_Value")
_PLAIN, _ESCAPED = b"j", b"e"


class Codec(Generic[_Value]):
    """Both methods raise ValueError for what they cannot do."""

    def __init__(self, kind: type[_Value]) -> None:
        self.kind = kind
        self._encoder = msgspec.json.Encoder(enc_hook=_to_builtin)
        self._decoder = msgspec.json.Decoder(kind, dec_hook=_from_builtin)

    def encode(self, value: _Value) -> bytes:
        """It is read back first, since one unreadable record would bar every restart."""
        try:
            text = self._encoder.encode(value)
            self._decoder.decode(text)
        except (ValueError, msgspec.MsgspecError):
            tree = _escaped(msgspec.to_builtins(value, enc_hook=_to_builtin))
            body = _ESCAPED + zlib.compress(self._encoder.encode(tree), 1)
            self.decode(body)
            return body
        return _PLAIN + zlib.compress(text, 1)

    def decode(self, body: bytes) -> _Value:
        try:
            text = zlib.decompress(body[1:])
            if body[:1] == _PLAIN:
                return self._decoder.decode(text)
            tree = _unescaped(msgspec.json.decode(text))
            return msgspec.convert(tree, self.kind, dec_hook=_from_builtin, str_keys=True)
        except (zlib.error, msgspec.MsgspecError, RecursionError) as error:
            raise ValueError(str(error)) from None


def _to_builtin(value: object) -> object:
    if isinstance(value, Fraction):
        return [value.numerator, value.denominator]
    if isinstance(value, Mapping):
        return dict(value)
    raise ValueError(f"a {type(value).__name__} has no stored form")


def _from_builtin(kind: type, value: object) -> Fraction:
    match value:
        case [int(numerator), int(denominator)] if kind is Fraction and denominator:
            return Fraction(numerator, denominator)
        case int() if kind is Fraction:
            return Fraction(value)
    raise ValueError("expected a numerator and a denominator")


def _escaped(tree: Any) -> Any:
    """Each integer becomes `i` and its hexadecimal digits; each text, `s` and its escapes."""
    match tree:
        case bool():
            return tree
        case int():
            return f"i{tree:x}"
        case str():
            return "s" + tree.encode("unicode_escape").decode()
        case dict():
            return {_escaped(key): _escaped(value) for key, value in tree.items()}
        case list() | tuple():
            return [_escaped(each) for each in tree]
    return tree


def _unescaped(tree: Any) -> Any:
    match tree:
        case str() if tree.startswith("i"):
            return int(tree[1:], 16)
        case str():
            return tree[1:].encode().decode("unicode_escape")
        case dict():
            return {_unescaped(key): _unescaped(value) for key, value in tree.items()}
        case list():
            return [_unescaped(each) for each in tree]
    return tree


EVENTS = Codec(list[Event])
SNAPSHOT = Codec(Snapshot)
