"""The calendar: what is booked on each account, now and in the future."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from msgspec import Struct

from apportion.core.reservations.timeline import Timeline
from apportion.core.state.affinity.neighbours import Neighbours
from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.core.state.quota.accounts import Account, Postings
from apportion.core.state.rooms import Rooms
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.cluster import FOREVER, Promise
from apportion.spec.rules import capacity, reservations


class Span(Struct, frozen=True, gc=False):
    work: Work
    node: int
    begin: int
    until: int


class Calendar:
    def __init__(self, state: State) -> None:
        self.state = state
        self.guarantees = state.guarantees.copy()  # With the promised work that is permanent.
        self._changed: dict[Work, Span | None] = {}  # The rest are bound, and booked as they were.
        self._present = Neighbours(state.ties, state.nodes.everything)
        self._timelines: dict[Account, Timeline] = {}
        self._promised: dict[Account, dict[Work, None]] = defaultdict(dict)
        self._outlook: tuple[int, Rooms] | None = None  # Until the next change.
        for work in state.index.bound if state.ties else ():
            if work in state.ties:
                self._present.add(work, work.node)

    def timeline(self, account: Account) -> Timeline:
        if account not in self._timelines:
            state = self.state
            bookings = [(state.bookings.end(work), n) for work, n in state.holding(account)]
            self._timelines[account] = Timeline(state.now, bookings)
        return self._timelines[account]

    def span(self, work: Work) -> Span:
        state = self.state
        return self._changed.get(work) or Span(work, work.node, state.now, state.bookings.end(work))

    def spans(self) -> Iterator[Span]:
        bound = self.state.index.bound
        yield from (self.span(work) for work in bound if work not in self._changed)
        yield from filter(None, self._changed.values())

    def horizon(self) -> int:
        if self._outlook is None:
            horizon = self._find_horizon()
            self._outlook = horizon, Rooms(self.state, Peaks(self, horizon, FOREVER))
        return self._outlook[0]

    def rooms(self, begin: int, until: int) -> Rooms:
        """What stays free over a stretch. Past the horizon that is the same for all."""
        if self._outlook and begin >= self._outlook[0]:
            return self._outlook[1]
        return Rooms(self.state, Peaks(self, begin, until))

    def _find_horizon(self) -> int:
        horizon = self.state.now
        for span in self.spans():
            # An endless booking counts until it begins: from then on it is part of the landscape.
            end = span.until if span.until < FOREVER else span.begin
            horizon = reservations.extended_horizon(horizon, end)
        return horizon

    def promised_spans(self, start: Start, due: int) -> list[Span]:
        end = self.state.bookings.end_if_promised
        return [Span(work, node, due, end(work, due)) for work, node in start.tasks]

    def nominated_spans(self, start: Start) -> list[Span]:
        """It holds its room from now, and starts at the pass after all that leaves has gone."""
        state, tick = self.state, self.state.policy.tick
        begin = state.now + max((work.grace + tick for work in state.terminating), default=0)
        end = state.bookings.end_if_started
        return [Span(work, node, state.now, end(work, begin)) for work, node in start.tasks]

    def book_promises(self, promises: Mapping[Job, Promise]) -> None:
        for job, promise in promises.items():
            start = Start(job, self.state.promised_nodes(job, promise))
            self.book(self.promised_spans(start, promise.due))
            self.take_guarantee(start)

    def book(self, spans: list[Span], *, promise: bool = False) -> None:
        self._outlook = None
        for span in spans:
            self._changed[span.work] = span
            self._present.add(span.work, span.node)
            for account, amount in self._postings(span).items():
                self.timeline(account).book(span.begin, span.until, amount)
                if promise:
                    self._promised[account][span.work] = None

    def hold(self, postings: Postings, times: int) -> None:
        """A reservation is booked from now, for ever."""
        self._outlook = None
        for account in postings.keys() & self.state.plain_accounts.ceilings.keys():
            self.timeline(account).book(self.state.now, FOREVER, postings[account] * times)

    def hold_beside_promise(self, spans: list[Span]) -> None:
        """A second place for promised tasks. What both places share is booked only once."""
        self._outlook = None
        for span in spans:
            promised = self.span(span.work)
            shared = self._postings(promised)
            for account, amount in self._postings(span).items():
                until = min(span.until, promised.begin) if account in shared else span.until
                if until > span.begin:
                    self.timeline(account).book(span.begin, until, amount)

    def take_guarantee(self, start: Start) -> None:
        """Count a promised job towards rule 8, for the promises made after it."""
        if start.job.permanent:
            load = self.guarantees.load(start.tasks)
            guarantor = self.guarantees.guarantor(start.job.tenant, start.tasks, load)
            self.guarantees.take(guarantor, load, permanent=True)

    def unbook(self, works: tuple[Work, ...]) -> None:
        self._outlook = None
        for work in works:
            span, self._changed[work] = self.span(work), None
            self._present.remove(work, span.node)
            for account, amount in self._postings(span).items():
                self.timeline(account).book(span.begin, span.until, -amount)
                self._promised[account].pop(work, None)

    def rebook(self, work: Work, until: int) -> None:
        span = self.span(work)
        self.unbook((work,))
        self.book([Span(work, span.node, span.begin, until)])

    def obstacle(self, spans: list[Span]) -> str | None:
        """What stops these spans from being booked together, if anything does."""
        booked: list[Work] = []
        found, outlook = None, self._outlook
        for span in spans:
            if found := self._obstacle(span):
                break
            self.book([span])
            booked.append(span.work)
        self.unbook(tuple(booked))
        self._outlook = outlook
        return found

    def _obstacle(self, span: Span) -> str | None:
        for account, amount in self._postings(span).items():
            peak = self.timeline(account).peak(span.begin, span.until)
            ceiling = self.state.plain_accounts.ceiling(account)
            if not capacity.may_post(peak, amount, ceiling):
                owner, resource = f"{account[0]} {account[1]}", account[2]
                if capacity.may_post(0, amount, ceiling):
                    return f"too much {resource} of {owner} is still held or booked"
                return f"{owner} has too little {resource}"
        for rival in self.rivals(span.work, span.node):
            if reservations.outlasts(rival.until, span.begin) and reservations.outlasts(
                span.until, rival.begin
            ):
                return f"{span.work.name} cannot run beside {rival.work.name}"
        return None

    def rivals(self, work: Work, node: int) -> list[Span]:
        return [self.span(rival) for rival in self._present.clashes(work, node)]

    def next_claim(self, work: Work) -> Span | None:
        """The first promise that needs a bound task's room after its booking ends."""
        own = self.span(work)
        claims = [span for span in self.rivals(work, own.node) if span.begin >= own.until]
        for account, amount in self._postings(own).items():
            ceiling = self.state.plain_accounts.ceiling(account)
            for promised in self._promised.get(account, ()):
                span = self.span(promised)
                level = self.timeline(account).level(span.begin)
                booked = reservations.outlasts(own.until, span.begin)
                if not booked and not capacity.may_post(level, amount, ceiling):
                    claims.append(span)
        return min(claims, key=lambda span: (span.begin, span.work.name), default=None)

    def _postings(self, span: Span) -> Mapping[Account, int]:
        return self.state.plain_accounts.postings(span.work, span.node)


class Peaks(Mapping[Account, int]):
    """Each account's peak over one stretch of a calendar, worked out when it is asked for."""

    def __init__(self, calendar: Calendar, begin: int, until: int) -> None:
        self._calendar, self._begin, self._until = calendar, begin, until

    def __getitem__(self, account: Account) -> int:
        return self._calendar.timeline(account).peak(self._begin, self._until)

    def __iter__(self) -> Iterator[Account]:
        return iter(self._calendar.state.plain_accounts.ceilings)

    def __len__(self) -> int:
        return sum(1 for _ in self)
