"""An audit as text: the verdict, then use by tenant and by priority, then evictions."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from apportion.cli.terminal.page import Column, Page, Span
from apportion.service.audit.report import Audit, Eviction, TenantUsage
from apportion.spec.model.amounts import CPU, SLOTS, is_bytes, is_device
from apportion.spec.output.units import show_count, show_duration, show_names

_Item = TypeVar("_Item")
_MOST_ROWS = 20


def audit_text(audit: Audit, *, everything: bool) -> str:
    page = Page.for_stdout(everything=everything)
    _verdict(page, audit)
    if audit.tenants:
        _tenants(page, audit)
        _priorities(page, audit)
    if audit.evictions:
        _evictions(page, audit.evictions)
    return str(page)


def _verdict(page: Page, audit: Audit) -> None:
    count = audit.violation_count
    verdict = Span(f"{show_count(count, 'violation')}", "bold red") if count else None
    passes = f"{audit.passes:,} scheduling pass{'' if audit.passes == 1 else 'es'}"
    extent = f"in {show_count(audit.events, 'event')} and {passes}."
    page.paragraph(verdict or Span("No violation", "bold green"), extent, depth=0)
    if audit.passes_not_replayed:
        page.paragraph(
            f"{audit.passes_not_replayed:,} of the passes ran under earlier rules. Those were "
            "checked for capacity, limits, leases and the life cycle, but not for who was "
            "started or evicted, or why.",
            depth=0,
        )
    shown = audit.violations[: page.most(_MOST_ROWS)]
    for each in shown:
        page.paragraph(f"Event {each.event:,}, {each.at}:", Span(each.rule, "red"))
        page.paragraph(each.detail, depth=2)
    _rest(page, audit.violations, shown, "violation")


def _tenants(page: Page, audit: Audit) -> None:
    page.heading(f"Tenants, {f'from {audit.since} ' if audit.since else ''}until {audit.until}")
    counts = _numbers("JOBS", "STARTS", "EVICTED", "LOANS")
    columns = [Column("TENANT"), *counts, Column("RESOURCE"), *_numbers("HOURS", "BORROWED")]
    shown = audit.tenants[: page.most(_MOST_ROWS)]
    page.table(columns, (row for tenant in shown for row in _tenant_rows(tenant)))
    _rest(page, audit.tenants, shown, "tenant")


def _tenant_rows(use: TenantUsage) -> Iterator[list[str]]:
    lead = [use.tenant, *map(_count, (use.submitted, use.started, use.evicted, use.loans))]
    for key in sorted(use.used.keys() - {SLOTS}, key=lambda key: (not is_device(key), key)) or [""]:
        title = f"{key} (Gi)" if is_bytes(key) else key
        yield [*lead, title, *(_hours(key, each.get(key, 0)) for each in (use.used, use.borrowed))]
        lead = [""] * len(lead)


def _priorities(page: Page, audit: Audit) -> None:
    page.heading("Priorities")
    names = [Column("CLASS"), Column("TENANT")]
    columns = [*_numbers("PRIORITY"), *names, *_numbers("JOBS", "STARTS", "VICTIMS", "TASK HOURS")]
    shown = audit.priorities[: page.most(_MOST_ROWS)]
    rows = (
        [
            *(str(use.priority), use.class_name, use.tenant),
            *map(_count, (use.submitted, use.started, use.victims)),
            _hours(SLOTS, use.used.get(SLOTS, 0)),
        ]
        for use in shown
    )
    page.table(columns, rows)
    _rest(page, audit.priorities, shown, "row")


def _evictions(page: Page, evictions: Sequence[Eviction]) -> None:
    page.heading("Evictions, latest first")
    columns = [*map(Column, ("TIME", "TASK", "NODE", "REASON", "FOR")), *_numbers("LOST")]
    shown = evictions[::-1][: page.most(_MOST_ROWS)]
    rows = (
        [e.at, e.task, e.node, _reason(e), e.for_task or "", show_duration(e.lost_seconds)]
        for e in shown
    )
    page.table(columns, rows)
    _rest(page, evictions, shown, "eviction")


def _reason(eviction: Eviction) -> str:
    budgets = show_names(eviction.overrides)
    return f"{eviction.reason}, overriding {budgets}" if eviction.overrides else eviction.reason


def _rest(page: Page, items: Sequence[_Item], shown: Sequence[_Item], noun: str) -> None:
    if hidden := len(items) - len(shown):
        page.not_shown(show_count(hidden, f"more {noun}"))


def _numbers(*titles: str) -> list[Column]:
    return [Column(title, numeric=True) for title in titles]


def _count(count: int) -> str:
    return f"{count:,}" if count else ""


def _hours(key: str, seconds: int) -> str:
    if not seconds:
        return ""
    hour = 3600 * (1000 if key == CPU else 2**30 if is_bytes(key) else 1)
    hundredths = (200 * seconds + hour) // (2 * hour)
    return f"{hundredths // 100:,}.{hundredths % 100:02}" if hundredths else "<0.01"
