"""The ways to say that one value has changed, whoever it is said of."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from apportion.spec.model.amounts import CPU, SLOTS, Amounts, is_bytes, split_pool
from apportion.spec.output.units import show_names, show_quantity

_UNITS = {"nvidia.com/gpu": "GPU", CPU: "CPU", SLOTS: "pod"}
_MOST_MEMBERS = 8


class Statement(NamedTuple):
    """It follows its subject: robotics `may hold 64 GPUs` `, up from 48`."""

    now: str
    before: str = ""
    step: str = ""  # The same as a difference, which subjects with other amounts can share.
    is_sum: bool = False  # It only follows from what changed for the tenants below.


Wording = Callable[[Any, Any], Iterable[Statement]]
"""Given an old value and a new one that differs."""


def in_words(key: str, amount: int, more: str = "") -> str:
    """As in `8 GPUs in the pool h100`, or with `more`, `8 more GPUs in the pool h100`."""
    (resource, pool), count = split_pool(key), show_quantity(key, amount)
    if resource in _UNITS:
        unit = _UNITS[resource] + "s" * (count != "1")
    else:
        unit = f"of {resource}" if is_bytes(resource) else resource
    return " ".join(filter(None, (count, more, unit, pool and f"in the pool {pool}")))


def trend(key: str, old: int, new: int) -> str:
    was = show_quantity(key, old)
    if was == show_quantity(key, new):  # Large amounts of bytes are rounded.
        return f", {'up' if new > old else 'down'} by {show_quantity(key, abs(new - old))}"
    return f", {'up' if new > old else 'down'} from {was}"


def amounts(phrase: str, dropped: str, none: str) -> Wording:
    """`phrase` takes the new amount, and `dropped` an old one that has no successor."""

    def say(old: Amounts, new: Amounts) -> Iterator[Statement]:
        for key in {**new, **old}:
            if key not in new:
                yield Statement(dropped.format(in_words(key, old[key])))
            elif key not in old:
                yield Statement(phrase.format(in_words(key, new[key])), f" (was {none})")
            elif rise := new[key] - old[key]:
                more = "more" if rise > 0 else "less" if is_bytes(split_pool(key)[0]) else "fewer"
                yield Statement(
                    phrase.format(in_words(key, new[key])),
                    trend(key, old[key], new[key]),
                    phrase.format(in_words(key, abs(rise), more)),
                )

    return say


def value(phrase: str, unset: str = "", show: Callable[[Any], str] = str) -> Wording:
    """`phrase` takes the new value, and `unset` is said where there is none."""

    def say(old: Any, new: Any) -> Iterator[Statement]:
        was = "not set" if old is None else show(old)
        before = f" (was {was})"
        if isinstance(old, int | Fraction) and isinstance(new, int | Fraction):
            before = f", {'up' if new > old else 'down'} from {was}"
        yield Statement(unset if new is None else phrase.format(show(new)), before)

    return say


def choice(**phrases: str) -> Wording:
    return lambda old, new: [Statement(phrases[new], f" (was `{old}`)")]


def switch(on: str, off: str) -> Wording:
    return lambda _, new: [Statement(on if new else off, ", unlike before")]


def members(gained: str, lost: str) -> Wording:
    def say(old: Collection[str], new: Collection[str]) -> Iterator[Statement]:
        for phrase, names in ((lost, set(old) - set(new)), (gained, set(new) - set(old))):
            if names:
                yield Statement(phrase.format(listed(names)))

    return say


def listed(names: Iterable[str]) -> str:
    return show_names(sorted(names), _MOST_MEMBERS)


def differences(
    wordings: Mapping[str, Wording], old: Mapping[str, Any], new: Mapping[str, Any]
) -> Iterator[Statement]:
    for key, say in wordings.items():
        if old[key] != new[key]:
            yield from say(old[key], new[key])
