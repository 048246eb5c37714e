"""What `size` reports. These types are its JSON."""

from typing import Literal

from msgspec import Struct

from apportion.spec.model.amounts import Amounts

Answer = Literal["found", "none", "unknown"]


class Failure(Struct, frozen=True, kw_only=True):
    name: str  # A result of `verify`, or an objective's subject and metric.
    verdict: Literal["refuted", "unknown", "missed"]
    message: str
    fix: str | None = None


class Trial(Struct, frozen=True, kw_only=True):
    nodes: int
    failing: tuple[str, ...]  # The names of what was not proved, or not met.


class Sizing(Struct, frozen=True, kw_only=True):
    answer: Answer
    message: str
    goal: Literal["policy", "workload"]
    like: str  # One node of the kind.
    allocatable: Amounts
    today: int
    nodes: int | None  # The fewest that were seen to pass.
    fewest: bool  # Each smaller number was tried, or is too small for the guarantees' sum.
    failures_at: int | None  # The next smaller number; if none passes, one that shows why.
    failures: tuple[Failure, ...]
    trials: tuple[Trial, ...]
    notes: tuple[str, ...] = ()
    seconds: float = 0.0
