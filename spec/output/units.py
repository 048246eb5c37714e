"""Amounts, durations and times as people read them."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from apportion.spec.model.amounts import CPU, SLOTS, Amounts, is_bytes, is_device, split_pool
from apportion.spec.output.vocabulary import PLAN, Vocabulary

_BINARY = (("Pi", 2**50), ("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10))
_DECIMAL = (("T", 10**12), ("G", 10**9), ("M", 10**6))
_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_402_300_799


def show_quantity(key: str, amount: int) -> str:
    """`key` is a resource, perhaps with a pool or with a quota's prefix."""
    resource = split_pool(key)[0].removeprefix("requests.").removeprefix("limits.")
    if amount < 0:
        return f"-{show_quantity(key, -amount)}"
    if resource == CPU:
        return f"{amount // 1000}.{amount % 1000:03}".rstrip("0").rstrip(".")
    if is_bytes(resource):
        for suffix, unit in (*_BINARY, *_DECIMAL):
            if amount % unit == 0 and 0 < amount // unit < 10_000:
                return f"{amount // unit}{suffix}"
        for suffix, unit in _BINARY:
            if amount >= unit:
                return f"{amount // unit}.{amount * 10 // unit % 10}{suffix}"
    return str(amount)


def show_amount(key: str, amount: int, words: Vocabulary = PLAN) -> str:
    if key == SLOTS and not words.kubernetes:
        return show_count(amount, "task slot")
    return f"{show_quantity(key, amount)} {key}"


def show_amounts(amounts: Amounts, words: Vocabulary = PLAN) -> str:
    keys = sorted(amounts.keys() - {SLOTS}, key=lambda key: (not is_device(key), key))
    return ", ".join(show_amount(key, amounts[key]) for key in keys) or f"only a {words.task} slot"


def show_duration(seconds: int) -> str:
    """The two largest units, as in `2h5m`."""
    days, hours = seconds // 86400, seconds // 3600 % 24
    parts = [(days, "d"), (hours, "h"), (seconds // 60 % 60, "m"), (seconds % 60, "s")]
    while len(parts) > 1 and parts[0][0] == 0:
        del parts[0]
    return "".join(f"{count}{unit}" for count, unit in parts[:2] if count) or "0s"


def show_time(seconds: int) -> str:
    """RFC 3339 has only the years 1 to 9999, so a time beyond them is shown as their edge."""
    seconds = max(_FIRST_SECOND, min(seconds, _LAST_SECOND))
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
    return moment.isoformat().replace("+00:00", "Z")


def show_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def show_names(names: Sequence[str], most: int = 3) -> str:
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
