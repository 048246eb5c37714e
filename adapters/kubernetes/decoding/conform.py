"""Builds typed objects from loose trees, and names the field and the value where it cannot.

YAML and parsed objects always come this way. JSON does if it may be written by hand, or when the
fast decoder objects: to a fault, or to a null, which Kubernetes reads as an absent field.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cache, lru_cache, partial
from typing import Any, TypeVar, cast

import msgspec
from msgspec import inspect

from apportion.adapters.fields import FieldError, show, suggest
from apportion.adapters.kubernetes.decoding import typos
from apportion.adapters.kubernetes.decoding.objects import Time
from apportion.adapters.yaml_tree import LinedMapping, Plain

_Value = TypeVar("_Value")

UnknownKey = Callable[[FieldError], None]
"""Told of a key that looks like a slip. It raises the error, or lets the key be skipped."""

_Reader = Callable[[object, UnknownKey], Any]


@dataclass(frozen=True, repr=False)
class JsonDecimal:
    """A JSON number with a fraction or an exponent, kept as its text."""

    text: str

    def __repr__(self) -> str:
        return self.text


def conform(tree: object, wanted: type[_Value], unknown_key: UnknownKey) -> _Value:
    return cast(_Value, _reader_for_type(cast(type, wanted))(tree, unknown_key))


@cache
def _reader_for_type(wanted: type) -> _Reader:
    return _reader(inspect.type_info(wanted))


def _reader(info: inspect.Type) -> _Reader:
    match info:
        case inspect.StructType():
            return _struct_reader(info)
        case inspect.UnionType():
            return _union_reader(info)
        case inspect.VarTupleType():
            return _list_reader(_reader(info.item_type), info.min_length or 0)
        case inspect.DictType():
            return _mapping_reader(_reader(info.value_type))
        case inspect.StrType():
            return lambda value, _: _text(value, may_be_empty=not info.min_length)
        case inspect.LiteralType():
            choices = tuple(map(str, info.values))
            return lambda value, _: _choice(value, choices)
        case inspect.IntType():
            return lambda value, _: _integer(value, info.ge, info.le)
        case inspect.BoolType():
            return lambda value, _: _boolean(value)
        case inspect.DateTimeType():
            return lambda value, _: _time(value)
    return lambda value, _: _numeral(value)


def _union_reader(info: inspect.UnionType) -> _Reader:
    """Always `X | None` or `X | str | None`, and a null never gets here."""
    first, *for_text = (_reader(t) for t in info.types if not isinstance(t, inspect.NoneType))
    if not for_text:
        return first
    return lambda value, told: (for_text[0] if isinstance(value, str) else first)(value, told)


def _struct_reader(info: inspect.StructType) -> _Reader:
    readers = {field.encode_name: (field.name, _reader(field.type)) for field in info.fields}
    required = {field.name: field.encode_name for field in info.fields if field.required}
    mend = lru_cache(maxsize=1024)(partial(typos.mend, info.cls, readers))

    def read(value: object, unknown_key: UnknownKey) -> object:
        mapping, fields = _mapping(value), {}
        for key, entry in mapping.items():
            try:
                if key in readers:
                    if entry is not None:
                        name, reader = readers[key]
                        fields[name] = reader(entry, unknown_key)
                elif (fix := mend(str(key))) or info.forbid_unknown_fields:
                    fix = fix or suggest(str(key), readers)
                    unknown_key(FieldError("", f"unknown field {show(key)}", fix))
            except FieldError as error:
                raise error.under(str(key), _line(mapping, key)) from None
        for name, key in required.items():
            if name not in fields:
                raise FieldError(key, "is required, but missing")
        return info.cls(**fields)

    return read


def _list_reader(read_item: _Reader, least: int) -> _Reader:
    def read(value: object, unknown_key: UnknownKey) -> object:
        if not isinstance(value, list | tuple):
            raise _expected("a list", value)
        if len(value) < least:
            raise FieldError("", "must not be empty")
        items = []
        for index, item in enumerate(value):
            try:
                items.append(read_item(item, unknown_key))
            except FieldError as error:
                raise error.under(f"[{index}]") from None
        return tuple(items)

    return read


def _mapping_reader(read_entry: _Reader) -> _Reader:
    def read(value: object, unknown_key: UnknownKey) -> object:
        mapping, entries = _mapping(value), {}
        for key, entry in mapping.items():
            try:
                entries[_text(key)] = read_entry(entry, unknown_key)
            except FieldError as error:
                raise error.under(str(key), _line(mapping, key)) from None
        return entries

    return read


def _line(mapping: Mapping[str, object], key: str) -> int | None:
    return mapping.lines.get(key) if isinstance(mapping, LinedMapping) else None


def _expected(what: str, value: object, fix: str = "") -> FieldError:
    return FieldError("", f"expected {what}, not {show(value)}", fix)


def _mapping(value: object) -> Mapping[str, object]:
    if not isinstance(value, dict | Mapping):
        raise _expected("a mapping", value)
    return value


def _text(value: object, *, may_be_empty: bool = True) -> str:
    if not isinstance(value, str):
        is_scalar = value is None or isinstance(value, int | float | JsonDecimal)
        raise _expected("text", value, "put it in quotes" if is_scalar else "")
    if not (value or may_be_empty):
        raise FieldError("", "must not be empty")
    if not value.isascii() and any("\ud800" <= each <= "\udfff" for each in value):
        raise _expected("valid Unicode", value)
    return str(value)


def _choice(value: object, choices: tuple[str, ...]) -> str:
    if (word := _text(value)) not in choices:
        raise FieldError("", f"{show(word)} is not a value it can take", suggest(word, choices))
    return word


def _integer(value: object, least: int | None, most: int | None) -> int:
    number = value.as_integer() if isinstance(value, Plain) else value
    if not isinstance(number, int) or isinstance(number, bool):
        is_quoted = type(value) is str and value.isdecimal()
        raise _expected("a whole number", value, "drop the quotes" if is_quoted else "")
    least, most = -(2**63) if least is None else least, 2**63 - 1 if most is None else most
    if not least <= number <= most:
        raise _expected(f"a number from {least} to {most}", number)
    return number


def _boolean(value: object) -> bool:
    truth = value.as_boolean() if isinstance(value, Plain) else value
    if not isinstance(truth, bool):
        raise _expected("true or false, without quotes", value)
    return truth


def _time(value: object) -> datetime:
    try:
        return msgspec.convert(_text(value) if isinstance(value, str) else value, Time)
    except msgspec.ValidationError:
        raise _expected("a time such as 2026-03-02T12:00:00Z", value) from None


def _numeral(value: object) -> str | int:
    if isinstance(value, str):
        return value.as_numeral() if isinstance(value, Plain) else _text(value)
    if isinstance(value, JsonDecimal | Decimal | float):
        return str(value)  # For a float that a caller parsed, the shortest text that gives it.
    if isinstance(value, int) and not isinstance(value, bool) and value.bit_length() < 1000:
        return int(value)
    raise _expected("a number or a quantity", value)
