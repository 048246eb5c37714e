"""The end of a booking's term: it is renewed, or its task is stopped."""

from collections import Counter
from collections.abc import Iterator

from apportion.core.reservations.calendar import Calendar
from apportion.core.state.bookings import stored
from apportion.core.state.quorums import can_spare
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.cluster import FOREVER
from apportion.spec.model.events import Event, Evicted, EvictionReason, Rebooked, TimedOut
from apportion.spec.rules import preemption, reservations


def _is_overdue(work: Work, now: int) -> bool:
    return work.max_runtime is not None and work.runtime(now) >= work.max_runtime


def time_outs(state: State) -> Iterator[TimedOut]:
    """Stop every task that has reached its maximum runtime."""
    for work in state.staying:
        if _is_overdue(work, state.now):
            until = state.bookings.end_if_stopped(work)
            yield TimedOut(at=state.now, task=work.name, until=until)


def end_terms(state: State, calendar: Calendar | None) -> Iterator[Event]:
    """Without a calendar nothing is promised, so every term is renewed."""
    bookings, now = state.bookings, state.now
    stopper = _Stopper(state, calendar) if calendar else None
    booked = [
        work
        for work in state.staying
        if (
            calendar and not bookings.is_endless(work)
            if work.task.until is None
            else reservations.term_is_over(now, work.task.until, bookings.pace(work))
        )
    ]
    # The last to be renewed finds the least room, so the order is that of the cheapest victim last.
    for work in sorted(booked, key=lambda work: (-work.priority, -work.runtime(now), work.name)):
        if _is_overdue(work, now) or (stopper and work in stopper.stopped):
            continue
        until = bookings.recorded_end(work)
        if reservations.term_is_over(now, until, bookings.pace(work)):
            claim = calendar.next_claim(work) if calendar else None
            until = bookings.end_if_renewed(work, claim.begin if claim else FOREVER)
            if stopper and claim and reservations.term_is_over(now, until, bookings.pace(work)):
                if evictions := stopper.stop(work, claim.work):
                    yield from evictions
                    continue
                # It cannot go, so the promise will be moved at the next pass.
                until = bookings.end_if_renewed(work, FOREVER)
            if calendar:
                calendar.rebook(work, until)
        if stored(until) != work.task.until:
            yield Rebooked(at=now, task=work.name, until=stored(until))
    for work in state.terminating if calendar else ():
        if work.task.until is None:
            yield Rebooked(at=now, task=work.name, until=bookings.recorded_end(work))


class _Stopper:
    def __init__(self, state: State, calendar: Calendar) -> None:
        self._state, self._calendar = state, calendar
        self.stopped: set[Work] = set()
        self._spent: Counter[str] = Counter()

    def stop(self, work: Work, claimant: Work) -> list[Evicted]:
        """Evict a task whose term is over, with its gang if need be; nothing if it may not go."""
        state, bookings = self._state, self._state.bookings
        over = reservations.term_is_over(
            state.now, bookings.recorded_end(work), bookings.pace(work)
        )
        evictable = state.job_of[work].is_evictable(work, state.now)  # Whatever its own mark says.
        if not reservations.may_starve(bookings.yields(work), evictable, over):
            return []
        going = [work]
        if gang := state.job_of[work].gang:
            if claimant in gang.waiting:
                return []  # Its gang would gain nothing, or start first and take the room back.
            alive = [member for member in gang.running if member not in self.stopped]
            going = going if can_spare(state, gang, alive, going) else alive
        spent = self._spent + Counter(budget for each in going for budget in each.task.budgets)
        if not all(
            preemption.may_disrupt(n, state.cluster.budgets[name]) for name, n in spent.items()
        ):
            return []
        self._spent = spent
        self.stopped.update(going)
        return [self._evict(victim, claimant) for victim in going]

    def _evict(self, victim: Work, claimant: Work) -> Evicted:
        until = self._state.bookings.end_if_stopped(victim)
        self._calendar.rebook(victim, until)
        return Evicted(
            at=self._state.now,
            task=victim.name,
            node=victim.task.node or "",
            for_task=claimant.name,
            reason=EvictionReason.STARVATION,
            until=until,
        )
