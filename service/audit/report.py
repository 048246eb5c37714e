"""What an audit finds. Times are RFC 3339, and use is in resource-seconds: millicores for cpu."""

from msgspec import Struct, field

from apportion.spec.model.amounts import Amounts


class Violation(Struct, frozen=True, kw_only=True):
    event: int  # Its position in the ledger, from 0.
    at: str
    rule: str
    detail: str


class TenantUsage(Struct, frozen=True, kw_only=True):
    tenant: str
    submitted: int  # Jobs.
    started: int  # Attempts of tasks, as are the next two.
    evicted: int
    loans: int
    used: Amounts
    borrowed: Amounts


class PriorityUsage(Struct, frozen=True, kw_only=True):
    tenant: str
    class_name: str = field(name="class")
    priority: int
    submitted: int
    started: int
    victims: int  # Tasks evicted for it.
    used: Amounts


class Eviction(Struct, frozen=True, kw_only=True):
    at: str
    task: str
    tenant: str
    priority: int
    node: str
    reason: str
    for_task: str | None
    for_tenant: str | None
    for_priority: int | None
    lost_seconds: int  # Since it started, or last saved its work.
    overrides: tuple[str, ...]  # The disruption budgets that forbade it.


class Audit(Struct, frozen=True, kw_only=True):
    ledger: str
    events: int
    passes: int
    passes_not_replayed: int  # Those made under earlier rules, which only the gate has checked.
    since: str | None
    until: str | None
    violation_count: int
    violations: list[Violation]  # The first of them.
    tenants: list[TenantUsage]
    priorities: list[PriorityUsage]
    evictions: list[Eviction]
