"""Which resources the page shows, and the bar that draws an amount of one."""

from typing import NamedTuple

from apportion.service.wire.status import Status
from apportion.spec.model.amounts import CPU, SLOTS, is_device, split_pool

_MOST_RESOURCES = 4


class Meter(NamedTuple):
    """Percentages of the bar's width."""

    within: float
    beyond: float  # Held above the guarantee.
    guarantee: float | None
    limit: float | None


def resources_of(status: Status, guaranteed: set[str]) -> list[str]:
    """Those that someone is guaranteed come first, then devices."""
    usual = {key for key, amount in status.capacity.items() if amount}
    usual = {key for key in usual if is_device(key) or key in (CPU, "memory")}

    def place(key: str) -> tuple[bool, bool, str]:
        return key not in guaranteed, not is_device(split_pool(key)[0]), key

    return sorted((guaranteed | usual) - {SLOTS}, key=place)[:_MOST_RESOURCES]


def meter(held: int, whole: int, guarantee: int | None = None, limit: int | None = None) -> Meter:
    scale = max(whole, held, guarantee or 0, 1)

    def percent(amount: int) -> float:
        return 10_000 * amount // scale / 100

    within = held if guarantee is None else min(held, guarantee)
    return Meter(
        within=percent(within),
        beyond=percent(held - within),
        guarantee=percent(guarantee) if guarantee else None,
        limit=percent(limit) if limit is not None and limit <= scale else None,
    )
