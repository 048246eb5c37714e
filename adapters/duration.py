"""Durations as people type them: `90s`, `10m`, `1h30m`, `2d`, or bare seconds."""

import re
from fractions import Fraction

from apportion.adapters.fields import FieldError, show

MOST_DAYS = 36_500

_NUMBER = r"[0-9]{1,20}(?:\.[0-9]{1,9})?"
_DURATION = re.compile(
    rf"(?=[0-9])(?:({_NUMBER})d)?(?:({_NUMBER})h)?(?:({_NUMBER})m)?(?:({_NUMBER})s)?"
)
_UNIT_SECONDS = (86_400, 3600, 60, 1)


def parse_duration(text: str) -> int:
    """Whole seconds."""
    match = _DURATION.fullmatch(f"{text}s" if re.fullmatch(_NUMBER, text) else text)
    if match is None:
        fix = "write seconds, or units from large to small, as in 90s, 10m, 1h30m or 2d"
        raise FieldError("", f"{show(text)} is not a duration", fix)
    counts = map(Fraction, match.groups("0"))
    seconds = sum(count * unit for count, unit in zip(counts, _UNIT_SECONDS, strict=True))
    if seconds.denominator != 1:
        raise FieldError("", f"{show(text)} is not a whole number of seconds")
    if seconds > MOST_DAYS * _UNIT_SECONDS[0]:
        raise FieldError("", f"{show(text)} is longer than the limit of {MOST_DAYS}d")
    return int(seconds)


def write_duration(seconds: int) -> str:
    """Exact, unlike `show_duration`."""
    text = ""
    for suffix, unit in zip("dhms", _UNIT_SECONDS, strict=True):
        count, seconds = divmod(seconds, unit)
        text += f"{count}{suffix}" if count else ""
    return text or "0s"
