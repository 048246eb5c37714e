"""What one cycle decided, in the form that `apportion plan --output json` prints."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct, field

from apportion.spec.model.amounts import Amounts
from apportion.spec.model.constraints import Labels, Taint
from apportion.spec.model.events import EvictionReason


class PendingReason(StrEnum):
    """In order of precedence: a task gets the first that holds."""

    UNSUPPORTED = "unsupported"
    BACKOFF = "backoff"
    GANG_INCOMPLETE = "gang_incomplete"
    SHAPE = "shape"
    CONSTRAINT = "constraint"
    QUOTA = "quota"
    CLAIMED = "claimed"
    DISRUPTION_BUDGET = "disruption_budget"
    PROTECTED = "protected"
    DEFERRED = "deferred"
    CAPACITY = "capacity"
    FRAGMENTATION = "fragmentation"


class Placement(Struct, frozen=True, kw_only=True):
    task: str
    node: str
    after: tuple[str, ...]  # Victims and terminating tasks that must be gone first.
    tenant: str
    gang: str | None
    gpus: int
    guaranteed_by: str | None  # The tenant whose guarantee holds it.


class Preemption(Struct, frozen=True, kw_only=True):
    victim: str
    node: str
    for_task: str = field(name="for")
    reason: EvictionReason
    tenant: str
    priority: int
    gpus: int
    runtime_seconds: int
    owner: str | None  # None: nothing will recreate it.
    overrides: tuple[str, ...] = ()  # The disruption budgets that would forbid it.


class Pending(Struct, frozen=True, kw_only=True):
    task: str
    reason: PendingReason
    message: str
    start_by: str | None = None  # A promise. Without one, it has one of the next two.
    estimated_start: str | None = None
    no_estimate: str | None = None  # Why not.
    tenant: str
    gpus: int
    remedy: str  # What would let it start.


class SolverReport(Struct, frozen=True, kw_only=True):
    status: Literal["optimal", "feasible"]
    seconds: float
    victims_lower_bound: int
    refusals: int  # Proposals that the kernel refused.


class Summary(Struct, frozen=True, kw_only=True):
    now: str  # RFC 3339
    nodes: int
    gpus_total: int
    gpus_allocated: int  # Once the plan is carried out.
    started: int
    started_gpus: int
    evicted: int
    evicted_gpus: int
    lost_gpu_seconds: int
    lost_cpu_seconds: int
    waiting: int
    waiting_gpus: int


class TenantUse(Struct, frozen=True, kw_only=True):
    """A tenant with all below it. Terminating tasks are not counted."""

    tenant: str
    parent: str | None
    before: Amounts
    after: Amounts
    guarantee: Amounts
    limit: Amounts
    started: int
    evicted: int
    waiting: int


class Waiting(Struct, frozen=True, kw_only=True):
    """Whether the policy bounds how long a job can wait."""

    bounded: bool
    message: str


class NodeDemand(Struct, frozen=True, kw_only=True):
    """New nodes of one kind."""

    like: str  # An existing node of the kind.
    count: int
    pods: int  # The waiting pods that would run on them.
    allocatable: Amounts
    labels: Labels
    taints: tuple[Taint, ...]


class Demand(Struct, frozen=True, kw_only=True):
    """The nodes to add, once the plan is carried out, so that waiting jobs start."""

    nodes: tuple[NodeDemand, ...] = ()
    pods: int = 0  # All that would start, some perhaps on existing nodes.
    limited_by: Literal["nodes", "work"] | None = None  # The bound that was hit.


class Move(Struct, frozen=True, kw_only=True):
    task: str
    from_node: str = field(name="from")
    to_node: str = field(name="to")


class Defragmentation(Struct, frozen=True, kw_only=True):
    """Moves that start one job, once the plan and the entries before this are carried out."""

    job: str  # Its pod, or the least name among its pods.
    moves: tuple[Move, ...] = ()
    starts: dict[str, str] = {}  # The node of each of its pods. Empty if no way was found.
    fewest: bool = False  # Whether it is proved that fewer moves would not do.


class Plan(Struct, frozen=True, kw_only=True):
    placements: tuple[Placement, ...]  # In the order in which their jobs were chosen.
    preemptions: tuple[Preemption, ...]
    pending: tuple[Pending, ...]  # By priority, then age.
    solver: SolverReport
    summary: Summary
    waiting: Waiting
    tenants: tuple[TenantUse, ...]  # Each parent comes just before its children.
    skipped: dict[str, int]
    warnings: tuple[str, ...]
    demand: Demand = Demand()
    defragment: tuple[Defragmentation, ...] | None = None  # None unless it was asked for.
    # With `own` it plans and evicts only the pods that name apportion, as `kube` does.
    scope: Literal["own", "all"] = "all"
    other_schedulers: int = 0  # The pods that name another scheduler, waiting or bound.


class Story(Struct, frozen=True, kw_only=True):
    """One task's part in a plan, in sentences."""

    task: str
    outcome: Literal["placed", "pending", "evicted", "running", "terminating"]
    facts: tuple[str, ...]  # What it asks for; its tenant, class, gang and standing.
    decision: tuple[str, ...]  # What the plan does with it, and why.
    remedy: str | None  # What would let it start.
    warnings: tuple[str, ...] = ()  # The whole plan's, since one may be the real cause.
