"""The values of `simulate`'s flags, checked before any file is read."""

import re
from fractions import Fraction
from typing import NamedTuple

from apportion.adapters.duration import parse_duration
from apportion.adapters.fields import FieldError, blaming, show
from apportion.adapters.workloads.cells import parse_name
from apportion.spec.errors import InputError

MOST_TENANTS = 1000

_DECIMAL = re.compile(r"[0-9]{1,20}(\.[0-9]{1,9})?|\.[0-9]{1,9}")


class Loss(NamedTuple):
    target: str  # A node, or label=value.
    at: int
    duration: int | None


class Change(NamedTuple):
    file: str
    at: int


def parse_time(flag: str, text: str, least: int = 0) -> int:
    with blaming(flag):
        seconds = parse_duration(text)
    if seconds < least:
        raise InputError("", f"{show(text)} is no time at all", field=flag, fix="make it longer")
    return seconds


def parse_positive(flag: str, text: str) -> Fraction:
    if not _DECIMAL.fullmatch(text) or not Fraction(text):
        fix = "give a number above 0, as in 4 or 0.5"
        raise InputError("", f"{show(text)} is not a positive number", field=flag, fix=fix)
    return Fraction(text)


def parse_tenants(text: str) -> dict[str, Fraction]:
    """A count of equal tenants, or names with optional weights."""
    if re.fullmatch(r"[-+.0-9]+", text):
        if not re.fullmatch(r"[0-9]{1,9}", text) or not 1 <= int(text) <= MOST_TENANTS:
            cause = f"{show(text)} is not a count from 1 to {MOST_TENANTS:,}"
            raise InputError("", cause, field="--tenants", fix="write it as in 4 or a=2,b=1")
        count = int(text)
        return {f"tenant-{n:0{len(str(count))}}": Fraction(1) for n in range(1, count + 1)}
    weights: dict[str, Fraction] = {}
    for part in text.split(","):
        name, equals, weight = (word.strip() for word in part.partition("="))
        with blaming("--tenants"):
            if parse_name(name) in weights:
                raise FieldError("", f"{show(name)} is named twice", "name it once")
        weights[name] = parse_positive("--tenants", weight) if equals else Fraction(1)
    return weights


def parse_loss(text: str) -> Loss:
    target, when = _split("--lose", text, "n1@2h or topology.kubernetes.io/zone=b@2h+30m")
    at, plus, length = when.partition("+")
    duration = parse_time("--lose", length, least=1) if plus else None
    return Loss(target, parse_time("--lose", at), duration)


def parse_change(text: str) -> Change:
    file, at = _split("--change", text, "new.yaml@12h")
    return Change(file, parse_time("--change", at, least=1))


def _split(flag: str, text: str, example: str) -> tuple[str, str]:
    what, _, when = text.rpartition("@")
    if not what or not when:
        cause = f"{show(text)} does not say both what and when"
        raise InputError("", cause, field=flag, fix=f"write it as in {example}")
    return what, when
