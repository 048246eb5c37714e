"""What the kernel commits. The next state is the fold of these over the last."""

from enum import StrEnum

from msgspec import Struct

EVENT_VERSION = 1


class EvictionReason(StrEnum):
    RECLAIM = "reclaim"
    PRIORITY = "priority"


class Evicted(Struct, frozen=True, kw_only=True, tag="evicted"):
    """The task is told to stop. Its room stays taken until it is released."""

    version: int = EVENT_VERSION
    at: int
    task: str
    node: str
    for_task: str
    reason: EvictionReason


class Placed(Struct, frozen=True, kw_only=True, tag="placed"):
    """With an empty `after` the task is bound; otherwise the room is held for it."""

    version: int = EVENT_VERSION
    at: int
    task: str
    node: str
    after: tuple[str, ...]
    until: int | None  # When its booking ends at the latest; None for endless work.


class Released(Struct, frozen=True, kw_only=True, tag="released"):
    """The task is really gone. Adapters report this; the kernel never assumes it."""

    version: int = EVENT_VERSION
    at: int
    task: str


Event = Evicted | Placed | Released
