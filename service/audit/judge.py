"""Rechecks a ledger: a real leader is asked for each recorded step, and must do the same.

So the audit holds no rule of its own. The solver is not run: what it proposed is read back from
the events, and the kernel judges that again. The kernel knows only today's rules, so a step that
was made under others meets only the gate and the life cycle, which no version changes.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from msgspec.structs import asdict, replace

from apportion.adapters.memory_store import MemoryStore
from apportion.core.cycle import Outcome
from apportion.core.ledger.journal import NO_FENCE
from apportion.core.ledger.leader import Leader
from apportion.core.queue.admission import RefusedError
from apportion.core.state.fold import unbound
from apportion.core.state.jobs import Job
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.errors import InputError
from apportion.spec.model import events as kinds
from apportion.spec.model.events import RULES_VERSION, Decision, Event, EvictionReason
from apportion.spec.model.observations import AnyEvent
from apportion.spec.model.proposal import Code, Offer, Proposal, ProposedStart, Refusal


class Fault(NamedTuple):
    rule: str
    detail: str


class Judge(Leader):
    """A leader that says what it would store, and then follows what was stored."""

    def __init__(self) -> None:
        super().__init__(MemoryStore(), 0, 0, epoch=0)
        self._intended: list[AnyEvent] = []
        self._rules = 1

    @property
    def knows_the_rules(self) -> bool:
        """Whether the latest leader decides by those of this version."""
        return self._rules == RULES_VERSION

    def works(self, names: Iterable[str], now: int) -> dict[str, Work]:
        """These tasks, with their tenants and classes applied."""
        tasks = self.books.tasks
        return self._state_of({name: tasks[name] for name in names if name in tasks}, now).works

    def check(self, step: Sequence[Event]) -> Fault | None:
        """A step is one pass, the submission of one job, or any other single event."""
        if fault := next(filter(None, map(self._check_fact, step)), None):
            return fault
        return self._ask_the_kernel(step) if self.knows_the_rules else None

    def admit(self, step: Sequence[Event]) -> Refusal | None:
        """Offer a step to the gate. It is in the ledger, so `follow` must come either way.

        The ends of promised bookings follow from the rules and are not stored, so none is given.
        """
        first = step[0]
        lease = self.books.leases.get(first.task) if isinstance(first, kinds.LeaseEvent) else None
        return self.books.gate.admit(step, lease.fence if lease else NO_FENCE, {})

    def follow(self, event: Event, *, admitted: bool) -> None:
        if admitted:
            self.books.follow(event)
        else:
            self.books.apply(event)
        if isinstance(event, kinds.LeaderChanged) and self._may_change_to(event.rules):
            self._rules = event.rules

    def _may_change_to(self, rules: int) -> bool:
        """No version opens a ledger of later rules, so any other change would only evade us."""
        return self._rules <= rules <= RULES_VERSION

    def _check_fact(self, event: Event) -> Fault | None:
        """The gate refuses no fact, but no version writes these."""
        match event:
            case kinds.LeaderChanged() if event.epoch < self.books.epoch:
                return Fault("stale_epoch", f"epoch {event.epoch} writes after {self.books.epoch}")
            case kinds.LeaderChanged() if not self._may_change_to(event.rules):
                return Fault("wrong_rules", f"the rules go from {self._rules} to {event.rules}")
            case kinds.Submitted() if event.task != unbound(event.task):
                return Fault("not_by_the_rules", f"{event.task.name} is submitted as started")
        return None

    def _ask_the_kernel(self, step: Sequence[Event]) -> Fault | None:
        self._intended, first = [], step[0]
        if isinstance(first, Decision):
            return self._check_pass(step)
        try:
            return self._check_request(first, step)
        except RefusedError as error:
            return Fault(error.reason, str(error))
        except InputError as error:
            return Fault("bad_request", str(error))

    def _check_request(self, event: Event, step: Sequence[Event]) -> Fault | None:
        now, books = event.at, self.books
        match event:
            case kinds.Submitted():
                tasks = [each.task for each in step if isinstance(each, kinds.Submitted)]
                self.submit(now, tasks, event.min_member)
            case kinds.Cancelled():
                self.cancel(now, event.task)
            case kinds.Finished():
                self.finish(now, event.task, event.fence, succeeded=event.succeeded)
            case kinds.Released() if event.task in books.leases:
                # Whether a drain ended it, at no cost in retries, only the service knows.
                blameless = event.sequel == self._sequel(event.task, now, blameless=True)
                self.release(now, event.task, books.leases[event.task].fence, blameless=blameless)
            case kinds.LeaseExpired() if event.task in books.tasks:
                # Renewals without an event only make the true expiry later than this one.
                self.lease_seconds = books.lease_seconds
                if not self.expire(now, event.task):
                    return None  # The gate says why.
            case kinds.PolicyChanged():
                self.change_policy(now, event.policy)
            case _:
                return None
        return _difference(step, self._intended)

    def _check_pass(self, step: Sequence[Event]) -> Fault | None:
        """The events do not say how much of the backlog was shown, nor who started a due job."""
        faults = []
        self.books.backlog.narrow()
        for abridged, leaves_due in ((True, False), (True, True), (False, False), (False, True)):
            outcome = self._replay(step, abridged=abridged, leaves_due=leaves_due)
            if not (fault := _difference(step, outcome.events)):
                return None
            if refusal := outcome.refusal:
                cause = f"the kernel refuses to start {refusal.task}"
                fault = Fault(refusal.code.name.lower(), f"{cause}: {refusal.detail}".rstrip(": "))
            faults.append(fault)
        return faults[2]

    def _replay(self, step: Sequence[Event], *, abridged: bool, leaves_due: bool) -> Outcome:
        offers: dict[str, deque[Offer]] = defaultdict(deque)
        for event in step:
            if isinstance(event, kinds.Promised):
                offers[event.job].append(Offer(event.due, event.nodes))

        def scout(_: object, job: Job) -> Offer | None:
            if queue := offers.get(job.name):
                queue.rotate(-1)  # Not a pop, since an abridged cycle may run several times.
                return queue[-1]
            return None

        def proposer(state: State) -> Proposal:
            return Proposal() if leaves_due and state.due else _proposal(state, step)

        return self._cycle(step[0].at, proposer, scout, abridged=abridged)

    def record(self, events: Sequence[AnyEvent], fence: int = NO_FENCE) -> bool:
        self._intended += events
        return True


def gate_fault(refusal: Refusal) -> Fault:
    if refusal.code is Code.LEASE_NOT_EXPIRED:
        return Fault("lease_cut_short", f"{refusal.task} may still have been running")
    detail = f"the gate refuses it for {refusal.task}: {refusal.detail}".rstrip(": ")
    return Fault(refusal.code.name.lower(), detail)


def _proposal(state: State, step: Sequence[Event]) -> Proposal:
    """The recorded starts that the kernel has not made by itself, in their order."""
    nodes: dict[Job, dict[str, str]] = defaultdict(dict)
    victims: dict[str, list[str]] = defaultdict(list)
    for event in step:
        if isinstance(event, kinds.Evicted) and event.reason is not EvictionReason.STARVATION:
            victims[event.for_task].append(event.task)
        elif isinstance(event, kinds.Placed):
            work = state.works.get(event.task)
            if work and not work.task.node and work in state.job_of:
                nodes[state.job_of[work]][event.task] = event.node
    return Proposal(
        tuple(
            ProposedStart.on(placed, tuple(victim for task in placed for victim in victims[task]))
            for placed in nodes.values()
        )
    )


def _difference(stored: Sequence[Event], intended: Sequence[AnyEvent]) -> Fault | None:
    for one, other in zip_longest(stored, intended):
        if one != other and not _wait_alike(one, other):
            detail = f"the ledger has {_show(one, other)}, where the rules give {_show(other, one)}"
            return Fault("not_by_the_rules", detail)
    return None


def _wait_alike(one: AnyEvent | None, other: AnyEvent | None) -> bool:
    """Which of equal victims a task waits for follows their order, which is not stored."""
    return (
        isinstance(one, kinds.Placed)
        and isinstance(other, kinds.Placed)
        and bool(one.after and other.after)
        and replace(one, after=other.after) == other
    )


def _show(event: AnyEvent | None, beside: AnyEvent | None) -> str:
    if event is None:
        return "nothing"
    fields, others = _fields(event), _fields(beside) if type(beside) is type(event) else {}
    shown = (
        f"{key}={value}"
        for key, value in fields.items()
        if key in ("task", "job", "name", "node") or value != others.get(key, ...)
    )
    return f"{type(event).__name__}({', '.join(shown)})"


def _fields(event: AnyEvent | None) -> dict[str, object]:
    if isinstance(event, kinds.Submitted):
        return asdict(event.task) | {"min_member": event.min_member}
    return {k: v for k, v in asdict(event).items() if k not in ("version", "at")} if event else {}
