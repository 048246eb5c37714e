"""An instant as people write it in a policy: a date, a time of day and a zone."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from apportion.adapters.fields import FieldError, show

PATTERN = r"([0-9]{4}-[0-9]{1,2}-[0-9]{1,2})[Tt ]+([0-9]{1,2}:[0-9]{2}(?::[0-9]{2})?)(?:\.0+)? *"
_TIME = re.compile(PATTERN + r"(\S*)")
_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])([01]?[0-9])(?::?([0-5][0-9]))?")
# Without digits, since the sign of Etc/GMT+1 is the opposite of what it seems.
_PLACE = re.compile(r"[A-Za-z_]{1,30}(/[A-Za-z_-]{1,30}){1,2}")
_YEARS = range(1970, 9000)
_ZONES = "end it with Z for UTC, an offset such as +01:00, or a place such as Europe/Berlin"


def parse_time(text: str) -> int:
    """In Unix seconds. The zone is never guessed: replicas and laptops would disagree."""
    if not (match := _TIME.fullmatch(text)):
        fix = "give a date, a time and a zone, as in 2027-03-06 08:00 Europe/Berlin"
        raise FieldError("", f"{show(text)} is not a time", fix)
    year, month, day = map(int, match[1].split("-"))
    hour, minute, second, *_ = map(int, [*match[2].split(":"), "0"])
    zone = _zone(text, match[3])
    try:
        moment = datetime(year, month, day, hour, minute, second, tzinfo=zone)
    except ValueError as error:
        raise FieldError("", f"{show(text)} is not a time ({error})") from None
    if year not in _YEARS:
        raise FieldError("", f"{show(text)} is not in the years {_YEARS[0]} to {_YEARS[-1]}")
    first, later = moment.timestamp(), moment.replace(fold=1).timestamp()
    if first != later:
        cause = f"{show(text)} {'comes twice' if first < later else 'is skipped'}"
        fix = f"give an offset in place of the zone, such as {moment:%z}"
        raise FieldError("", f"{cause}, as the clocks change then", fix)
    return int(first)


def _zone(text: str, word: str) -> tzinfo:
    if word.upper() in ("Z", "UTC", "GMT"):
        return UTC
    if offset := _OFFSET.fullmatch(word):
        length = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(-length if offset[1] == "-" else length)
    if not word:
        raise FieldError("", f"{show(text)} has no time zone", _ZONES)
    if not _PLACE.fullmatch(word):
        raise FieldError("", f"{show(word)} does not name one time zone", _ZONES)
    try:
        return ZoneInfo(word)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise FieldError("", f"this machine knows no time zone {show(word)}", _ZONES) from None
