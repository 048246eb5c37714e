"""One cell as a name, a number, a time or an amount. Each fault is a FieldError."""

import re
from collections.abc import Callable
from decimal import Decimal

from apportion.adapters.duration import parse_duration
from apportion.adapters.fields import FieldError, show
from apportion.adapters.quantity import parse_typed_amount
from apportion.adapters.workloads.limits import MOST_NAME_CHARACTERS
from apportion.spec.model.amounts import CPU

_TRUTHS = dict.fromkeys(("true", "yes", "y", "1", "1.0"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "n", "0", "0.0"), False)

# Control codes, line separators, marks that reorder text, and bytes that were no character.
_NOT_TEXT = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff]")
# Where a spreadsheet splits at semicolons, one begins a cell too.
_FORMULA = re.compile(r"""(^|;)(?=[ "]*[-=+@'])""")
_GUARDED_FORMULA = re.compile(r"""(^|;)'(?=[ "]*[-=+@'])""")

_NUMBER_AND_UNIT = re.compile(r"([-+]?[0-9][0-9.,'\u2019 \xa0\u202f]*(?<=[0-9]))(.*)", re.DOTALL)
_TWO_WAYS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_GROUPED = re.compile(
    r"([-+]?[1-9][0-9]{0,2}([^0-9])[0-9]{3}(?:\2[0-9]{3})*)(?:(?!\2)[.,]([0-9]+))?"
)
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+")
_SCIENTIFIC = re.compile(r"[-+]?[0-9](?:[.,][0-9]{1,20})?[eE][-+]?[0-9]{1,2}")
_WHOLE = re.compile(r"([-+]?[0-9]{1,30})(?:\.0*)?")
_CLOCK = re.compile(r"(?:([0-9]{1,9})-)?([0-9]{1,9}):([0-5][0-9]):([0-5][0-9])(?:[.,]0+)?")


def guard_formula(text: str) -> str:
    """Text that a spreadsheet will not run, and that `unguard_formula` restores."""
    return _FORMULA.sub(r"\1'", text)


def unguard_formula(text: str) -> str:
    return _GUARDED_FORMULA.sub(r"\1", text) if "'" in text else text


def parse_name(text: str) -> str:
    if not text:
        raise FieldError("", "is empty")
    if len(text) > MOST_NAME_CHARACTERS:
        raise FieldError("", f"{show(text)} is longer than {MOST_NAME_CHARACTERS} characters")
    if _NOT_TEXT.search(text):
        raise FieldError("", f"{show(text)} holds a control code, or a byte that is no character")
    return text


def parse_flag(text: str) -> bool:
    if (truth := _TRUTHS.get(text.lower())) is None:
        raise FieldError("", f"{show(text)} is neither true nor false", "write true or false")
    return truth


def whole_between(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if (match := _WHOLE.fullmatch(_plain_number(text))) is None:
            raise FieldError("", f"{show(text)} is not a whole number" if text else "is empty")
        if not least <= (number := int(match[1])) <= most:
            raise FieldError("", f"{show(text)} is outside the limits of {least:,} to {most:,}")
        return number

    return parse


def parse_seconds(text: str, point_is_decimal: bool = False) -> int:
    """Seconds, a duration such as `90m`, or `[days-]h:mm:ss`."""
    if text.isascii() and text.isdigit() and len(text) < 10:  # Most cells, and within the limit.
        return int(text)
    if clock := _CLOCK.fullmatch(text):
        return parse_duration("{}d{}h{}m{}s".format(*clock.groups("0")))
    if re.fullmatch(r"[0-9]+:[0-9]{2}", text):
        cause = f"{show(text)} may be hours and minutes, or minutes and seconds"
        raise FieldError("", cause, f"write {text}:00 or 0:{text:0>5}")
    if re.match(r"[0-9]{1,4}([-/.])[0-9]{1,2}\1[0-9]{2}(?:[0-9]{2})?\b", text):
        raise FieldError("", f"{show(text)} is a date", "write the time from the start, as in 90m")
    return parse_duration(_plain_number(text, point_is_decimal and text[-1:].isalpha()))


def parse_request(resource: str, text: str, point_is_decimal: bool) -> int:
    has_unit = text[-1:].isalpha()
    number = _plain_number(text, point_is_decimal and (has_unit or resource == CPU))
    return parse_typed_amount(resource, number)


def _plain_number(text: str, point_is_decimal: bool = False) -> str:
    """With a decimal point and no thousands separator. What is no number is left as it is."""
    if _SCIENTIFIC.fullmatch(text):
        return f"{Decimal(text.replace(',', '.')):f}"
    if (match := _NUMBER_AND_UNIT.fullmatch(text)) is None:
        return text
    number, unit = match.groups()
    if _TWO_WAYS.fullmatch(number):
        if point_is_decimal and "." in number:
            return text
        whole, part = number[:-4], number[-3:]
        small = f"{whole}.{part}".rstrip("0").rstrip(".")
        fix = f"write {whole}{part}{unit} or {small}{'0' * (len(small) == len(number))}{unit}"
        cause = f"{show(text)} may have a decimal mark or a thousands separator"
        raise FieldError("", cause, fix if unit.isprintable() and len(unit) < 3 else "")
    if grouped := _GROUPED.fullmatch(number):
        whole = grouped[1].replace(grouped[2], "")
        return f"{whole}.{grouped[3]}{unit}" if grouped[3] else whole + unit
    return number.replace(",", ".") + unit if _DECIMAL_COMMA.fullmatch(number) else text
