"""What limits the pods of a namespace: disruption budgets, quotas and LimitRanges."""

from typing import Literal

from msgspec import field

from apportion.adapters.kubernetes.decoding.objects import (
    ClosedPart,
    Count,
    LabelSelector,
    Numeral,
    Object,
    Part,
    Quantities,
    Status,
)


class BudgetSpec(ClosedPart, frozen=True):
    selector: LabelSelector | None = None
    min_available: Numeral = None
    max_unavailable: Numeral = None
    unhealthy_pod_eviction_policy: Literal["IfHealthyBudget", "AlwaysAllow"] = "IfHealthyBudget"


class BudgetStatus(Status, frozen=True):
    disruptions_allowed: Count | None = None
    current_healthy: Count = 0
    desired_healthy: Count = 0
    observed_generation: int | None = None


class PodDisruptionBudget(Object, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


Scope = Literal[
    "BestEffort",
    "NotBestEffort",
    "Terminating",
    "NotTerminating",
    "CrossNamespacePodAffinity",
    "PriorityClass",
    "VolumeAttributesClass",
]


class ScopeExpression(ClosedPart, frozen=True):
    scope_name: Scope
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()


class ScopeSelector(ClosedPart, frozen=True):
    match_expressions: tuple[ScopeExpression, ...] = ()


class QuotaSpec(ClosedPart, frozen=True):
    hard: Quantities = field(default_factory=dict)
    scopes: tuple[Scope, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()


class ResourceQuota(Object, frozen=True):
    spec: QuotaSpec = QuotaSpec()


class LimitRangeItem(ClosedPart, frozen=True):
    type: str
    default: Quantities = field(default_factory=dict)
    default_request: Quantities = field(default_factory=dict)
    min: Quantities = field(default_factory=dict)
    max: Quantities = field(default_factory=dict)
    max_limit_request_ratio: Quantities = field(default_factory=dict)


class LimitRangeSpec(Part, frozen=True):
    limits: tuple[LimitRangeItem, ...] = ()


class LimitRange(Object, frozen=True):
    spec: LimitRangeSpec = LimitRangeSpec()
