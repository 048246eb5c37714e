"""Replays a ledger from its first event, rechecking each step and metering who used what."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from apportion.adapters.ledger import Ledger
from apportion.core.ledger.books import IllegalEventError
from apportion.core.ledger.snapshot import Snapshot
from apportion.core.ledger.store import StoreError
from apportion.service.audit.drains import Drains
from apportion.service.audit.judge import Fault, Judge, gate_fault
from apportion.service.audit.nodes import Fleet
from apportion.service.audit.report import Audit, Violation
from apportion.service.audit.usage import Meter, Window, time_text
from apportion.service.audit.workload import Chronicle
from apportion.service.server.leader.attempts import DRAIN
from apportion.spec.errors import InputError
from apportion.spec.model import events as kinds
from apportion.spec.model.events import Decision, Event
from apportion.spec.model.workload import Workload
from apportion.spec.rules import leases

MOST_VIOLATIONS = 1000


class Auditor:
    """The whole ledger is checked. The window only narrows what is reported of its use."""

    def __init__(self, ledger: Ledger, window: Window, *, keep_jobs: bool = False) -> None:
        self._ledger, self._window = ledger, window
        self._judge, self._meter, self._drains = Judge(), Meter(window), Drains()
        self._chronicle = Chronicle(window if keep_jobs else Window(0, 0))
        self.fleet = Fleet(window.until)
        self._violations: list[Violation] = []
        self._position = self._passes = self._violation_count = self._latest = 0
        self._not_replayed = 0

    def run(self, now: int) -> Audit:
        """Running tasks count until the window ends or, where it is open, the last event."""
        try:
            self._replay()
        except StoreError as error:
            raise InputError("", f"cannot read the ledger: {error}") from None
        since, until = self._window
        if self._position:
            until = self._latest if until is None else min(until, max(now, self._latest))
            self._meter.finish(until)
        return Audit(
            ledger=self._ledger.name,
            events=self._position,
            passes=self._passes,
            passes_not_replayed=self._not_replayed,
            since=None if since is None else time_text(since),
            until=None if until is None else time_text(until),
            violation_count=self._violation_count,
            violations=self._violations,
            tenants=self._meter.tenants(),
            priorities=self._meter.priorities(),
            evictions=self._meter.evictions,
        )

    def workload(self) -> Workload:
        return self._chronicle.workload(self._ledger.name, self._latest)

    def _replay(self) -> None:
        saved = self._ledger.load_snapshot()
        for step in _steps(self._ledger.stream()):
            at = step[0].at
            try:
                self._take(step)
            except (IllegalEventError, InputError, LookupError, ValueError) as error:
                cause = f"{error} is unknown" if isinstance(error, KeyError) else str(error)
                detail = f"{cause.rstrip('.')}; nothing after this could be checked"
                self._report(Fault("impossible_event", detail), at)
                return
            self._position += len(step)
            self._latest = max(self._latest, at)
            if saved and self._position >= saved[0]:
                if _comparable(saved[1]) != _comparable(self._judge.books.snapshot()):
                    self._report(Fault("false_snapshot", "it is not the fold of the events"), at)
                saved = None

    def _take(self, step: Sequence[Event]) -> None:
        judge, first = self._judge, step[0]
        if isinstance(first, Decision):
            self._passes += 1
            self._not_replayed += not judge.knows_the_rules
        fault, refusal = judge.check(step), judge.admit(step)
        if fault:
            self._report(fault, first.at)
        elif refusal:
            self._report(gate_fault(refusal), first.at)
        named = list(_named(step))
        works = judge.works(named, first.at) if named else {}
        for event in step:
            judge.follow(event, admitted=not refusal)
            if isinstance(event, kinds.PolicyChanged):
                works = judge.works(judge.books.leased(), first.at)
            self._meter.see(event, works)
            self._chronicle.see(event)
            self.fleet.see(event)
        if drained := dict(self._drains.victims(first)):
            for name, work in judge.works(drained, first.at).items():
                self._meter.evicted(work, first.at, drained[name], DRAIN)
        if names := [event.task.name for event in step if isinstance(event, kinds.Submitted)]:
            arrived = list(judge.works(names, first.at).values())
            self._meter.submitted(arrived[0], first.at)
            self._chronicle.submitted(arrived, first.at)

    def _report(self, fault: Fault, at: int) -> None:
        self._violation_count += 1
        if len(self._violations) < MOST_VIOLATIONS:
            violation = Violation(event=self._position, at=time_text(at), **fault._asdict())
            self._violations.append(violation)


def _steps(events: Iterable[Event]) -> Iterator[list[Event]]:
    step: list[Event] = []
    for event in events:
        if step and not _goes_with(step[0], event):
            yield step
            step = []
        step.append(event)
    if step:
        yield step


def _goes_with(first: Event, event: Event) -> bool:
    if first.at != event.at:
        return False
    if isinstance(first, kinds.Submitted) and isinstance(event, kinds.Submitted):
        gang = first.task.gang
        return bool(gang) and (gang, first.min_member) == (event.task.gang, event.min_member)
    return isinstance(first, Decision) and isinstance(event, Decision)


def _named(step: Sequence[Event]) -> Iterator[str]:
    for event in step:
        if isinstance(event, kinds.Placed | kinds.Evicted):
            yield event.task
        if isinstance(event, kinds.Evicted):
            yield event.for_task


def _comparable(snapshot: Snapshot) -> Snapshot:
    """A renewal need not have an event."""
    timeless = {name: leases.refreshed(lease, 0) for name, lease in snapshot.leases.items()}
    return replace(snapshot, leases=timeless)
