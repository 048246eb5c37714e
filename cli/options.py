"""Flags that commands share, and values that are checked before any file is read."""

import math
import re
import sys
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

from typer import Option

from apportion.cli.terminal.streams import is_terminal
from apportion.spec.errors import InputError

STDIN = "-"

_RFC3339 = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)")
_LEAST_SECONDS = 1.0  # Left for the work, however much of the time limit reading took.
_SPARE_SECONDS = 0.5  # For starting Python, and for writing the report.

DEFAULT_LEDGER = "apportion.db"


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


OutputFlag = Annotated[
    Output, Option("--output", "-o", help="Text for people, or one JSON document.")
]
AllFlag = Annotated[bool, Option("--all", help="List every row, however long the text gets.")]


def parse_instant(flag: str, text: str) -> datetime:
    cause = f"{text!r} is not an RFC 3339 time"
    if _RFC3339.fullmatch(text.upper()):
        try:
            return datetime.fromisoformat(text.upper()).astimezone(UTC)
        except (ValueError, OverflowError) as error:
            cause += f" ({error})"
    fix = "give a date, a time and a zone, as in 2025-03-01T09:30:00Z"
    raise InputError("", cause, field=flag, fix=fix)


def parse_seconds(flag: str, text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        fix = "give a number from 0 up, without a unit, as in 2.5"
        raise InputError("", f"{text!r} is not a number of seconds", field=flag, fix=fix)
    return seconds


def time_left(limit: float, began: float) -> float:
    return max(limit - (time.monotonic() - began) - _SPARE_SECONDS, min(limit, _LEAST_SECONDS))


def check_stdin(files: Sequence[str | None], example: str = "") -> None:
    """Refuse the uses of `-` that would find stdin used up, or hang on a keyboard."""
    if files.count(STDIN) > 1:
        raise InputError(STDIN, "stdin can hold only one file", fix="save the others")
    if STDIN in files and (sys.stdin is None or is_terminal(sys.stdin)):
        fix = "name a file, or pipe one in" + f", as in `{example}`" * bool(example)
        raise InputError(STDIN, "nothing is piped to stdin", fix=fix)
