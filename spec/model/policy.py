"""A validated policy. Durations are seconds; a key of an amount may name a pool."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Literal

from msgspec import Struct, field

from apportion.spec.model.amounts import Amounts
from apportion.spec.model.constraints import Labels, Toleration

DEFAULT_AGING = 3600
_DEFAULT_MAX_DEADLINE = 14 * 86_400


class Rate(Struct, frozen=True):
    """At most `count` in any `per` seconds."""

    count: int
    per: int


class ClassPolicy(Struct, frozen=True, kw_only=True):
    priority: int | None = None  # None keeps the cluster's value, as for `preempts`.
    preempts: bool | None = None
    preemptible: bool = True
    opt_out: bool = False
    min_runtime: int = 0
    max_runtime: int | None = None
    grace: int | None = None
    yields: bool = False
    term: int = 600
    claims: bool = True
    headroom: Amounts = {}
    checkpoint: int | None = None
    required_topology: str | None = None
    preferred_topology: str | None = None
    cooldown: int = 0
    retries: int | None = None  # None: a failure is final, and lost work always runs again.
    retry_delay: int = 0
    max_retry_delay: int = 600
    repeatable: bool = True
    reserved_pending: int = 0


class TenantPolicy(Struct, frozen=True, kw_only=True):
    parent: str | None = None
    namespaces: tuple[str, ...] | None = None  # None: the namespace of the tenant's name.
    queues: tuple[str, ...] = ()  # Each is a name, or namespace/name.
    weight: Fraction = Fraction(1)
    guarantee: Amounts | None = None  # None: the sum of its children's.
    limit: Amounts = {}
    borrowing_limit: Amounts = {}
    lending_limit: Amounts = {}
    classes: tuple[str, ...] | None = None  # None: any.
    class_limits: Mapping[str, Amounts] = {}
    max_pending: int | None = None
    submit_rate: Rate | None = None
    eviction_budget: Rate | None = None
    retry_budget: Rate | None = None
    borrow_for: int | None = None  # None: its parent's, and last the policy's.
    default_class: str | None = None  # None: its parent's, as for all that follow.
    pools: tuple[str, ...] | None = None
    one_pool_per_role: bool | None = None
    tolerations: tuple[Toleration, ...] | None = None
    reclaims: Literal["never", "lower", "any"] | None = None
    preempts_own: Literal["never", "lower", "lower_or_newer"] | None = None
    preempts_while_borrowing: bool | None = None
    max_victim_priority: int | None = None


class Expectation(Struct, frozen=True, kw_only=True):
    """A team's own assertion, for `verify`. It has exactly one of the last four fields."""

    name: str | None = None
    tenant: str | None = None  # With the tenants below it.
    class_name: str | None = field(default=None, name="class")
    request: Amounts = {}  # Of each task of the job that must start in time.
    tasks: int = 1

    never_evicted: bool = False
    at_most: Amounts = {}
    always_gets: Amounts = {}
    starts_within: int | None = None


class Window(Struct, frozen=True, kw_only=True):
    """Maintenance from `start` until `end`, in Unix seconds.

    It has at most one of `pool`, `labels` and `nodes`. With none it is of every node.
    """

    name: str | None = None
    start: int
    end: int
    pool: str | None = None
    labels: Labels = {}
    nodes: tuple[str, ...] = ()
    lead_time: int = 86_400  # For so long before it, work with no known end stays away.


class Policy(Struct, frozen=True, kw_only=True):
    """Parents exist and form a tree, named pools exist, and no namespace has two owners."""

    aging: int | Literal["never"] | None = None
    drain_timeout: int = 12 * 3600
    max_deadline: int | None = None
    reclaim_delay: int = 600
    evict_for_share: bool = False
    tick: int = 10
    priority_scope: Literal["global", "tenant"] = "global"
    victim_cost: Literal["tasks", "work"] = "tasks"
    own_victim_weight: int = 1
    half_life: int | None = None
    borrow_for: int | None = None
    restart_rate: Rate | None = None
    jitter_seed: int = 0
    refuse_unfit: bool = False
    versioned: bool = False
    bounded_pool: str | None = None
    pools: Mapping[str, Labels] = {}
    classes: Mapping[str, ClassPolicy] = {}
    tenants: Mapping[str, TenantPolicy] = {}
    maintenance: tuple[Window, ...] = ()
    assume_tolerated: tuple[str, ...] = ()  # Keys of taints. The scheduler ignores it.
    expect: tuple[Expectation, ...] = ()
    accept: tuple[str, ...] = ()  # Names of results, in which * stands for anything.

    @property
    def ages_after(self) -> int | None:
        """How long a job waits before it claims room; None if it never does."""
        return (
            DEFAULT_AGING if self.aging is None else None if self.aging == "never" else self.aging
        )

    @property
    def binds_promises(self) -> bool:
        """Whether it sets `aging` itself, so that no priority outranks a promise."""
        return isinstance(self.aging, int)

    @property
    def longest_deadline(self) -> int:
        """The longest deadline of a task's own that counts as a known end."""
        if self.max_deadline is not None:
            return self.max_deadline
        stated = [terms.max_runtime for terms in self.classes.values() if terms.max_runtime]
        return max(stated) if stated and self.bounded_pool else _DEFAULT_MAX_DEADLINE


def owned_names(policy: Policy) -> set[str]:
    """The names of its tenants, and the namespaces that they list."""
    tenants = policy.tenants.items()
    return {word for name, terms in tenants for word in (name, *(terms.namespaces or ()))}
