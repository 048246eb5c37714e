"""Readers for the values in a policy file. Each takes YAML and returns a value or a FieldError."""

import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, Literal, TypeVar

from apportion.adapters.duration import parse_duration
from apportion.adapters.fields import FieldError, show, suggest
from apportion.adapters.policy.times import parse_time
from apportion.adapters.quantity import check_resource_name, parse_thousandths, parse_typed_amount
from apportion.adapters.tolerations import parse_toleration
from apportion.adapters.yaml_tree import LinedMapping, Plain
from apportion.spec.model.amounts import SLOTS, split_pool
from apportion.spec.model.constraints import Toleration, why_not_grantable
from apportion.spec.model.policy import ClassPolicy, Policy, Rate, TenantPolicy

_Value = TypeVar("_Value")
Reader = Callable[[object], _Value]

_NAME = re.compile(r"[^\s@,\u2018-\u201f]{1,253}")
_LABEL = re.compile(r"[^\s,={}\u2018-\u201f]*")
NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
TAINT_KEY = re.compile(r"[A-Za-z0-9][-A-Za-z0-9_./]*")
_RATE = re.compile(r"([0-9]{1,20}) ?/ ?(\S+)")
_MOST_PER_WINDOW = 100_000
LONGEST_PHRASE = 1000
_DECIMAL = re.compile(r"\+?([0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})([eE][+-]?[0-9]{1,2})?")


def entries(value: object, read: Callable[[str, object], _Value]) -> dict[str, _Value]:
    """Reads each entry of a mapping; a fault gets its key and line. Nothing is an empty mapping."""
    if value is None:
        return {}
    if not isinstance(value, LinedMapping):
        raise FieldError("", f"expected a mapping, not {show(value)}")
    result = {}
    for key, entry in value.items():
        try:
            result[key] = read(key, entry)
        except FieldError as error:
            fault = error
            if entry is None and re.search("[:=].", key):
                fault = FieldError("", "has no value", "write a colon and a space after the key")
            raise fault.under(key, value.lines[key]) from None
    return result


def _where(key: str) -> str | None:
    """The fix for a key that is at the wrong level."""
    levels = {"to the top level": Policy, "to a tenant": TenantPolicy, "to a class": ClassPolicy}
    homes = [home for home, struct in levels.items() if key in struct.__struct_fields__]
    return f"move it {' or '.join(homes)}" if homes else None


def record(value: object, readers: Mapping[str, Reader[object]]) -> dict[str, Any]:
    def read(key: str, entry: object) -> object:
        if key not in readers:
            raise FieldError("", f"unknown key {show(key)}", _where(key) or suggest(key, readers))
        if entry is None and key not in ("pools", "classes", "tenants"):
            raise FieldError("", "has no value", "give one, or remove the key")
        return readers[key](entry)

    return entries(value, read)


def named(read: Reader[_Value]) -> Reader[dict[str, _Value]]:
    def read_entry(key: str, entry: object) -> _Value:
        name(key)
        return read(entry)

    return lambda value: entries(value, read_entry)


def items(read: Reader[_Value]) -> Reader[tuple[_Value, ...]]:
    """A list of mappings; a fault gets its index."""

    def read_item(index: int, item: object) -> _Value:
        try:
            return read(item)
        except FieldError as error:
            line = item.line if isinstance(item, LinedMapping) else None
            raise error.under(f"[{index}]", line) from None

    def read_list(value: object) -> tuple[_Value, ...]:
        if not isinstance(value, list):
            raise FieldError("", f"expected a list, not {show(value)}", "begin each item with -")
        return tuple(read_item(index, item) for index, item in enumerate(value))

    return read_list


def list_of(read: Reader[_Value]) -> Reader[tuple[_Value, ...]]:
    def read_list(value: object) -> tuple[_Value, ...]:
        if not isinstance(value, list):
            fix = "put it in brackets, as in [a, b]" if isinstance(value, str) else "write [a, b]"
            raise FieldError("", f"expected a list, not {show(value)}", fix)
        return tuple(dict.fromkeys(map(read, value)))

    return read_list


def one_of(*choices: str) -> Reader[str]:
    def read_choice(value: object) -> str:
        if (word := text(value)) not in choices:
            raise FieldError("", f"{show(word)} is not a choice here", suggest(word, choices))
        return word

    return read_choice


def integer(least: int, most: int) -> Reader[int]:
    def read_integer(value: object) -> int:
        number = Plain(value).as_integer() if isinstance(value, str) else None
        if number is None or not least <= number <= most:
            cause = f"expected a whole number from {least} to {most}, not {show(value)}"
            raise FieldError("", cause)
        return number

    return read_integer


def text(value: object) -> str:
    if not isinstance(value, str):
        fix = "if it is meant as text, put it in quotes"
        raise FieldError("", f"expected a single value, not {show(value)}", fix)
    return str(value)


def name(value: object) -> str:
    if not (_NAME.fullmatch(word := text(value)) and word.isprintable()):
        raise FieldError(
            "", f"{show(word)} is not a name", "leave out spaces, commas, quotes and @"
        )
    return word


def phrase(value: object) -> str:
    if not ((words := text(value)).strip() and words.isprintable()) or len(words) > LONGEST_PHRASE:
        cause = f"expected one line of 1 to {LONGEST_PHRASE:,} characters, not {show(words)}"
        raise FieldError("", cause)
    return words


def namespace(value: object) -> str:
    if not NAMESPACE.fullmatch(word := text(value)):
        fix = "list each namespace, in lower-case letters, digits and hyphens"
        raise FieldError("", f"{show(word)} cannot be a namespace", fix)
    return word


def taint_key(value: object) -> str:
    if not TAINT_KEY.fullmatch(word := text(value)):
        fix = "give the key alone, as in nvidia.com/gpu"
        raise FieldError("", f"{show(word)} is not the key of a taint", fix)
    return word


def toleration(value: object) -> Toleration:
    fix = "write key, key=value or key=value:NoSchedule"
    if not isinstance(value, str):
        raise FieldError("", f"expected a toleration as text, not {show(value)}", fix)
    found = parse_toleration(str(value), "", fix)
    if why := why_not_grantable(found):
        cause = f"a policy cannot grant {show(value)}: {why}"
        raise FieldError("", cause, "write it in the pods that need it")
    taint_key(found.key)
    return found


def boolean(value: object) -> bool:
    truth = Plain(value).as_boolean() if isinstance(value, str) else None
    if truth is None:
        raise FieldError("", f"expected true or false, not {show(value)}")
    return truth


def duration(value: object) -> int:
    return parse_duration(numeral(value))


def instant(value: object) -> int:
    return parse_time(text(value))


def aging(value: object) -> int | Literal["never"]:
    if str(value).lower() in ("false", "off", "no", "none"):
        raise FieldError("", f"{show(value)} is no duration", "write never, or one such as 1h")
    return "never" if value == "never" else duration(value)


def positive_duration(value: object) -> int:
    if (seconds := duration(value)) == 0:
        raise FieldError("", f"{show(value)} is no time at all", "give more, or remove the key")
    return seconds


def rate(least: int) -> Reader[Rate]:
    def read_rate(value: object) -> Rate:
        if not (match := _RATE.fullmatch(word := text(value))):
            fix = "write a count and a duration, as in 20/1h or 5/m"
            raise FieldError("", f"{show(word)} is not a rate", fix)
        count, per = match.groups()
        window = positive_duration(f"1{per}" if per in ("s", "m", "h", "d") else per)
        return Rate(integer(least, _MOST_PER_WINDOW)(count), window)

    return read_rate


def weight(value: object) -> Fraction:
    if not _DECIMAL.fullmatch(digits := numeral(value)) or not Fraction(digits):
        raise FieldError("", f"expected a positive number, not {show(value)}")
    return Fraction(digits)


def labels(value: object) -> dict[str, str]:
    if value is None:
        raise FieldError("", "has no labels", "give some, or write {} for every node")
    return entries(value, _label_value)


def _label_value(key: str, value: object) -> str:
    _label(key)
    return _label(text(value))


def _label(word: str) -> str:
    """Looser than Kubernetes, as an agent's labels are free, but no slip that matches nothing."""
    if not (_LABEL.fullmatch(word) and word.isprintable()):
        fix = "give one, with no spaces, commas, braces or curly quotes"
        raise FieldError("", f"{show(word)} is not a label's key or value", fix)
    return word


def amounts(value: object) -> dict[str, int]:
    return entries(value, _amount)


def _amount(key: str, value: object) -> int:
    resource, pool = split_pool(key)
    if "@" in key and pool is None:
        raise FieldError("", "no pool follows the @")
    if resource.startswith(("requests.", "limits.")):
        fix = f"amounts are always requests, so write {show(key.partition('.')[2])}"
        raise FieldError("", f"{show(resource)} is a ResourceQuota's key, not a resource", fix)
    check_resource_name(resource, also=(SLOTS,))
    if resource == SLOTS and parse_thousandths(resource, numeral(value)) % 1000:
        raise FieldError("", f"{show(value)} is not a whole number")
    return parse_typed_amount(resource, numeral(value))


def numeral(value: object) -> str:
    return value.as_numeral() if isinstance(value, Plain) else text(value)
