"""What the kernel commits. The next state is the fold of these over the last."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

from apportion.spec.model.cluster import Node, Reservation, Task
from apportion.spec.model.policy import Policy

EVENT_VERSION = 1

RULES_VERSION = 2
"""Raised when the kernel would no longer decide as the last release did. See docs/ledger.md."""


class EvictionReason(StrEnum):
    RECLAIM = "reclaim"
    PRIORITY = "priority"
    STARVATION = "starvation"
    FAIR_SHARE = "fair_share"


class Retry(Struct, frozen=True, tag=True):
    """The task waits again, but not before `at`."""

    at: int
    delay: int
    counts: bool = True  # False where it comes back with a member of its gang that was counted.


class GiveUp(Struct, frozen=True, tag=True):
    """The task has failed for good."""

    cause: str


class BaseEvent(Struct, frozen=True, kw_only=True, tag=True):
    version: int = EVENT_VERSION
    at: int


class Placed(BaseEvent, frozen=True, kw_only=True):
    """With an empty `after` the task is bound; otherwise the room is held for it."""

    task: str
    node: str
    after: tuple[str, ...]
    until: int | None  # When its booking ends; None for endless work, and until it is bound.
    displaces: tuple[str, ...] = ()  # Tasks whose stale nominations must not come back to life.


class Evicted(BaseEvent, frozen=True, kw_only=True):
    """The task is told to stop. Its room stays taken until it is released."""

    task: str
    node: str
    for_task: str
    reason: EvictionReason
    until: int
    overrides: tuple[str, ...] = ()  # The disruption budgets that forbid it.


class TimedOut(BaseEvent, frozen=True, kw_only=True):
    """The task is told to stop, having reached its maximum runtime."""

    task: str
    until: int


class Rebooked(BaseEvent, frozen=True, kw_only=True):
    """A bound task's booking has a new end, as when its term is renewed."""

    task: str
    until: int | None


class Promised(BaseEvent, frozen=True, kw_only=True):
    """A job is booked on these nodes from `due`. With a cause, an earlier promise is moved."""

    job: str
    lane: str
    due: int
    nodes: Mapping[str, str]
    cause: str | None = None


class Withdrawn(BaseEvent, frozen=True, kw_only=True):
    """A promise cannot be kept, nor moved."""

    job: str
    cause: str


class Reserved(BaseEvent, frozen=True, kw_only=True):
    """A job's reservation is made, changed or, with None, ended. A setback has a cause."""

    job: str
    reservation: Reservation | None
    cause: str | None = None


class PassEnded(BaseEvent, frozen=True, kw_only=True):
    """Stands between two passes that would otherwise read as one."""


class Submitted(BaseEvent, frozen=True, kw_only=True):
    task: Task
    min_member: int | None = None  # Of its gang.


class Cancelled(BaseEvent, frozen=True, kw_only=True):
    task: str
    until: int | None = None  # If it is bound, when it will be gone.


class LeaseRenewed(BaseEvent, frozen=True, kw_only=True):
    task: str


class HolderUnknown(BaseEvent, frozen=True, kw_only=True):
    task: str


class Checkpointed(BaseEvent, frozen=True, kw_only=True):
    task: str


class Borrowed(BaseEvent, frozen=True, kw_only=True):
    """A running task is not held by its tenant's guarantee. Its reclaiming is an `Evicted`."""

    task: str
    since: int


class Covered(BaseEvent, frozen=True, kw_only=True):
    """A task that borrowed does so no longer."""

    task: str


class Released(BaseEvent, frozen=True, kw_only=True):
    """The task is really gone, without a result. The kernel never assumes this."""

    task: str
    sequel: Retry | GiveUp | None = None


class LeaseExpired(BaseEvent, frozen=True, kw_only=True):
    """The task is gone, since its watchdog has killed it by now."""

    task: str
    sequel: Retry | GiveUp | None = None


class Finished(BaseEvent, frozen=True, kw_only=True):
    """The task is gone, with a result."""

    task: str
    fence: int
    succeeded: bool
    sequel: Retry | GiveUp | None = None


class NodeChanged(BaseEvent, frozen=True, kw_only=True):
    """A node joins, or its size, labels or taints change."""

    node: Node


class NodeLost(BaseEvent, frozen=True, kw_only=True):
    node: str


class PolicyChanged(BaseEvent, frozen=True, kw_only=True):
    policy: Policy


class LeaderChanged(BaseEvent, frozen=True, kw_only=True):
    """Every lease counts from now. A leader that has lost touch with its store says so again."""

    epoch: int
    lease_seconds: int = 0
    rules: int = 1  # The RULES_VERSION by which it decides. The first did not say.


class BudgetSet(BaseEvent, frozen=True, kw_only=True):
    """A disruption budget, new or not, allows this many evictions from now on."""

    budget: str
    allowed: int


class Recorded(BaseEvent, frozen=True, kw_only=True):
    """A fact of the service, which the kernel ignores. A value of None removes it."""

    kind: str
    key: str
    value: bytes | None


class Forgotten(BaseEvent, frozen=True, kw_only=True):
    """Tasks that have ended for good leave the books, and their names are free again."""

    tasks: tuple[str, ...]


Event = (
    Placed
    | Evicted
    | TimedOut
    | Rebooked
    | Promised
    | Withdrawn
    | Reserved
    | Submitted
    | Cancelled
    | LeaseRenewed
    | HolderUnknown
    | Checkpointed
    | Borrowed
    | Covered
    | Released
    | LeaseExpired
    | Finished
    | NodeChanged
    | NodeLost
    | PolicyChanged
    | LeaderChanged
    | BudgetSet
    | Recorded
    | Forgotten
    | PassEnded
)

Decision = (
    Placed | Evicted | TimedOut | Rebooked | Promised | Withdrawn | Reserved | Borrowed | Covered
)
"""What a pass gives. In a ledger, a run of these with one time is one pass."""

LeaseEvent = LeaseRenewed | Released | LeaseExpired | Finished
"""What a holder asks for, or its silence leads to."""
