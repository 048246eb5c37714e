"""The facts of a cluster, before any policy. Times are Unix seconds; durations, seconds."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from apportion.spec.model.amounts import Amounts
from apportion.spec.model.constraints import Constraints, Labels, Selector, Taint
from apportion.spec.model.policy import Policy

SCHEDULER_NAME = "apportion"
SYSTEM_CRITICAL = 2_000_000_000
OVERLAPPING = " overlapping "  # Joins two budgets' names into that of one which allows nothing.
FOREVER = 2**62  # The end of a booking that has none.
USAGE_UNIT = 2**16  # Mean use is kept in such parts of a unit.

Tally = tuple[int, ...]
"""The times at which something happened, in order."""


class Node(Struct, frozen=True):
    """A resource that `allocatable` omits is zero, but omitted `pods` means no slot limit."""

    name: str
    allocatable: Amounts
    labels: Labels = {}
    taints: tuple[Taint, ...] = ()  # A cordon is the taint CORDON.


class Deletion(Struct, frozen=True):
    """A cluster has told a task to stop."""

    asked: int
    due: int  # When its grace ends.


class GangTerms(Struct, frozen=True, cache_hash=True):
    """What a gang needs beyond its minimum. Every member carries the same."""

    minimums: tuple[tuple[str, int], ...] = ()  # Of each role, even one that has no task yet.
    indivisible: bool = False  # If one member is evicted, all are.
    presumed: bool = (
        False  # Nobody has said that it is one. If it could never run whole, it is not.
    )
    elsewhere: str = ""  # A member that waits for another scheduler, and so is no task yet.


class Task(Struct, frozen=True, kw_only=True):
    """One pod or process that has not finished. It waits while `node` is None."""

    name: str  # namespace/name
    namespace: str
    tenant: str | None = None  # If the policy has such a tenant, it outranks the namespace's.
    queue: str | None = None
    request: Amounts  # Positive amounts only, with its one `pods` slot.
    labels: Labels = {}
    constraints: Constraints = Constraints()
    gang: str | None = None  # A key of Cluster.gangs.
    role: str = ""  # Its part in its gang.
    gang_terms: GangTerms = GangTerms()
    owner: str | None = None  # What would recreate it, as Kind/name.
    source: str = ""  # The file that it came from.

    class_name: str = ""
    priority: int | None = None  # None leaves it to the class, as does `preempts`.
    preempts: bool | None = None
    opts_out: bool = False  # Marked `preemptible: "false"`.
    immovable: bool = False  # A DaemonSet's, or static.
    service: bool = False  # It is not meant to end.
    fixed: bool = False  # Nothing may count on its room: it overstays, or is another scheduler's.
    max_runtime: int | None = None
    grace: int = 30
    repeatable: bool = True

    quotas: Mapping[str, Amounts] = {}  # Its charge to each quota, by that quota's own keys.
    budgets: tuple[str, ...] = ()  # The disruption budgets that evicting it would spend.
    gates: tuple[str, ...] = ()
    unsupported: tuple[str, ...] = ()  # Each names a field that cannot be evaluated, and why.

    created: int | None = None
    started: int | None = None
    node: str | None = None
    nominated: str | None = None
    terminating: bool = False
    deletion: Deletion | None = None
    since: int | None = None  # When it began to wait again, after an attempt.
    until: int | None = None  # The end of its booking, once the kernel has made one.
    on_promise: bool = False
    checkpointed: int | None = None  # When it last said that it had saved its work.
    borrows: bool = False
    judged: int | None = None  # Since when `borrows` has held; None if no cycle has looked.

    evicted: bool = False  # That is how its last attempt ended.
    replaces: bool = False  # It takes the place of a member that its running gang has lost.
    retried: int = 0
    retry_delay: int = 0  # Of its last retry, before jitter.
    retry_at: int | None = None
    policy_version: int | None = None  # A key of Cluster.policies; None for the current policy.


class PriorityClass(Struct, frozen=True):
    priority: int
    preempts: bool = True


class Promise(Struct, frozen=True):
    lane: str
    due: int
    nodes: Mapping[str, str]  # For each task of the job.


class Reservation(Struct, frozen=True, kw_only=True):
    """Room that drains for a job, where nobody says when the work in the way will end."""

    nodes: Mapping[str, str]  # For each task of the job.
    holds: Literal["nodes", "limits", "nothing"]  # Nodes drain only once its limits have room.
    began: int
    progressed: int  # When it last moved, or something in its way last ended.
    review_at: int  # When other nodes are next tried, if it makes no progress.
    obstacles: int  # The fewest tasks that have been in its way since it moved.


class Past(Struct, frozen=True, kw_only=True):
    """A tenant's history. `use` is its mean use up to `at`; since then it has held `held`."""

    use: Amounts = {}
    held: Amounts = {}
    at: int = 0
    evicted: Tally = ()
    submitted: Tally = ()
    retried: Tally = ()


class Cluster(Struct, frozen=True, kw_only=True):
    nodes: Mapping[str, Node] = {}
    tasks: Mapping[str, Task] = {}
    classes: Mapping[str, PriorityClass] = {}
    default_class: str = ""  # For a task that names none, after its tenant's.
    gangs: Mapping[str, int | None] = {}  # namespace/name: minMember, or None if unknown.
    quotas: Mapping[str, Amounts] = {}  # namespace/name: its ceilings.
    quota_scopes: Mapping[str, Selector] = {}  # Of those that count only some pods, in a dump.
    budgets: Mapping[str, int] = {}  # namespace/name: the evictions that it allows.
    promises: Mapping[str, Promise] = {}  # By the name of the job.
    reservations: Mapping[str, Reservation] = {}  # Likewise.
    lanes: Mapping[str, int] = {}  # Until when each is taken.
    history: Mapping[str, Past] = {}  # By tenant; the whole cluster's is under "".
    policy_version: int = 0  # How many policies have been set.
    policies: Mapping[int, Policy] = {}  # Earlier ones, under which tasks were admitted.
    observed: int = 0  # The latest time that the input mentions.
    skipped: Mapping[str, int] = {}  # Objects of kinds that play no part, counted by kind.
    other_schedulers: Mapping[str, str] = {}  # By waiting task, where it names one.
    warnings: tuple[str, ...] = ()


def real_budgets(names: tuple[str, ...]) -> tuple[str, ...]:
    """With the two that overlap in place of the name that stands for both."""
    return tuple(dict.fromkeys(part for name in names for part in name.split(OVERLAPPING)))
