"""Who used what, at which priority and on whose loan, within a window of time."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from apportion.core.state.work import Work
from apportion.service.audit.report import Eviction, PriorityUsage, TenantUsage
from apportion.spec.model import events as kinds
from apportion.spec.model.amounts import Amounts, add_to, total
from apportion.spec.model.events import Event
from apportion.spec.output.units import show_time

_LAST_SECOND = 253_402_300_799  # Of the year 9999.


def time_text(seconds: int) -> str:
    return show_time(max(0, min(seconds, _LAST_SECOND)))


class Window(NamedTuple):
    """From `since`, up to but without `until`. None leaves that end open."""

    since: int | None = None
    until: int | None = None

    def holds(self, at: int) -> bool:
        return bool(self.overlap(at, at + 1))

    def overlap(self, begin: int, end: int) -> int:
        begin = begin if self.since is None else max(begin, self.since)
        return max(0, (end if self.until is None else min(end, self.until)) - begin)


class _Who(NamedTuple):
    tenant: str
    class_name: str
    priority: int


@dataclass(slots=True)
class _Tally:
    counts: Counter[str] = field(default_factory=Counter)
    used: dict[str, int] = field(default_factory=dict)
    borrowed: dict[str, int] = field(default_factory=dict)


@dataclass(slots=True)
class _Attempt:
    who: _Who
    request: Amounts
    counted_to: int
    borrows: bool = False
    loan_counted: bool = False


class Meter:
    """A task uses its request from its start until it is really gone."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._tallies: dict[_Who, _Tally] = defaultdict(_Tally)
        self._attempts: dict[str, _Attempt] = {}
        self.evictions: list[Eviction] = []

    def submitted(self, work: Work, at: int) -> None:
        self._count(_who(work), "submitted", at)

    def see(self, event: Event, works: Mapping[str, Work]) -> None:
        """`works` has the tasks that start or are evicted; for a new policy, all that run."""
        match event:
            case kinds.Placed(after=()):
                work = works[event.task]
                self._attempts[event.task] = _Attempt(_who(work), work.request, event.at)
                self._count(_who(work), "started", event.at)
            case kinds.Borrowed() | kinds.Covered() if attempt := self._attempts.get(event.task):
                self._charge(attempt, event.at)
                attempt.borrows = isinstance(event, kinds.Borrowed)
            case kinds.Released() | kinds.LeaseExpired() | kinds.Finished():
                self._charge(self._attempts.pop(event.task), event.at)
            case kinds.Evicted():
                victim, cause = works[event.task], works.get(event.for_task)
                reason = event.reason.value
                self.evicted(victim, event.at, event.node, reason, cause, event.overrides)
            case kinds.PolicyChanged():
                for name, attempt in self._attempts.items():
                    self._charge(attempt, event.at)
                    attempt.who = _who(works[name])

    def finish(self, end: int) -> None:
        for attempt in self._attempts.values():
            self._charge(attempt, end)

    def tenants(self) -> list[TenantUsage]:
        by_tenant: dict[str, list[_Tally]] = defaultdict(list)
        for who, tally in self._tallies.items():
            by_tenant[who.tenant].append(tally)
        return [
            TenantUsage(
                tenant=tenant,
                submitted=sum(tally.counts["submitted"] for tally in tallies),
                started=sum(tally.counts["started"] for tally in tallies),
                evicted=sum(tally.counts["evicted"] for tally in tallies),
                loans=sum(tally.counts["loans"] for tally in tallies),
                used=total(tally.used for tally in tallies),
                borrowed=total(tally.borrowed for tally in tallies),
            )
            for tenant, tallies in sorted(by_tenant.items())
        ]

    def priorities(self) -> list[PriorityUsage]:
        return [
            PriorityUsage(
                **who._asdict(),
                submitted=tally.counts["submitted"],
                started=tally.counts["started"],
                victims=tally.counts["victims"],
                used=tally.used,
            )
            for who in sorted(self._tallies, key=lambda who: (-who.priority, who))
            for tally in [self._tallies[who]]
        ]

    def evicted(
        self,
        victim: Work,
        at: int,
        node: str,
        reason: str,
        cause: Work | None = None,
        overrides: tuple[str, ...] = (),
    ) -> None:
        if not self._window.holds(at):
            return
        self._count(_who(victim), "evicted", at)
        if cause:
            self._count(_who(cause), "victims", at)
        self.evictions.append(
            Eviction(
                at=time_text(at),
                task=victim.name,
                tenant=victim.tenant.name,
                priority=victim.priority,
                node=node,
                reason=reason,
                for_task=cause.name if cause else None,
                for_tenant=cause.tenant.name if cause else None,
                for_priority=cause.priority if cause else None,
                lost_seconds=victim.unsaved(at),
                overrides=overrides,
            )
        )

    def _count(self, who: _Who, what: str, at: int) -> None:
        if self._window.holds(at):
            self._tallies[who].counts[what] += 1

    def _charge(self, attempt: _Attempt, now: int) -> None:
        if seconds := self._window.overlap(attempt.counted_to, now):
            tally = self._tallies[attempt.who]
            add_to(tally.used, attempt.request, seconds)
            if attempt.borrows:
                add_to(tally.borrowed, attempt.request, seconds)
                tally.counts["loans"] += not attempt.loan_counted
                attempt.loan_counted = True
        attempt.counted_to = max(attempt.counted_to, now)  # A new leader's clock may be behind.


def _who(work: Work) -> _Who:
    return _Who(work.tenant.name, work.class_name, work.priority)
