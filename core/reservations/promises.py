"""Promises (rule 9): they are kept, made and moved in the calendar."""

from collections.abc import Callable, Iterator

from apportion.core.commit.holds import holds_of
from apportion.core.commit.kernel import review
from apportion.core.reservations.calendar import Calendar, Span
from apportion.core.reservations.witness import barred, cannot_keep, find_witness, flaw
from apportion.core.state.bookings import stored
from apportion.core.state.draft import Start
from apportion.core.state.fold import has_node
from apportion.core.state.jobs import Job
from apportion.core.state.quota.accounts import Postings
from apportion.core.state.state import State
from apportion.spec.model.cluster import Promise, Reservation
from apportion.spec.model.events import Event, Placed, Promised, Withdrawn
from apportion.spec.model.proposal import Offer, Refusal
from apportion.spec.rules import reservations

Scout = Callable[[Calendar, Job], Offer | None]
"""Looks for the earliest promise for a job. It must leave the calendar as it was."""


class Promises:
    """The promises, as one pass changes them."""

    def __init__(self, state: State, scout: Scout | None, reserved: dict[Job, Reservation]) -> None:
        """A job that is promised room is taken out of `reserved`."""
        self._state, self._scout, self._now, self._reserved = state, scout, state.now, reserved
        self._binds = state.policy.binds_promises
        self.calendar = Calendar(state)
        self.served: set[Job] = set()  # Promised or started.
        self.open: dict[Job, list[str]] = {}  # The nodes of each that is promised.
        self._lanes = dict(state.cluster.lanes)
        self._nominees: set[Job] = set()  # Those in the calendar, as are the reservations `_held`.
        self._held: dict[Job, Postings] = {}
        self._promised_nominees: set[Job] = set()

    def is_free(self, lane: str) -> bool:
        return reservations.lane_is_free(self._now, self._lanes.get(lane, self._now))

    def review(self) -> Iterator[Event]:
        """Book each standing promise, start those that are due, and mend the broken aloud."""
        state, broken = self._state, []
        promises = sorted(state.cluster.promises.items(), key=lambda item: (item[1].due, item[0]))
        for name, promise in promises:
            if not (job := state.promised_job(promise)):
                yield Withdrawn(at=self._now, job=name, cause="the job's members have changed")
            elif cause := cannot_keep(state, job) or barred(self._state, job):
                yield Withdrawn(at=self._now, job=name, cause=cause)
            elif not all(has_node(state.cluster, node) for node in promise.nodes.values()):
                broken.append((job, "a node is lost"))
            elif cause := self._keep(job, promise):
                broken.append((job, cause))
            elif reservations.is_due(self._now, promise.due):
                yield from self._started(job, promise)
        for job, cause in broken:
            yield self.promise(job, cause) or Withdrawn(at=self._now, job=job.name, cause=cause)

    def _keep(self, job: Job, promise: Promise) -> str | None:
        """Book a promise, or the start itself once it is due. Returns what prevents that."""
        state, calendar = self._state, self.calendar
        start, due = Start(job, state.promised_nodes(job, promise)), job in state.due
        if due:
            end = state.bookings.end_if_started
            spans = [Span(w, node, self._now, end(w, self._now)) for w, node in start.tasks]
        else:
            spans = calendar.promised_spans(start, promise.due)
        if not self._binds:
            self._book_nominations(but=job)
        if cause := flaw(calendar, start, spans):
            return cause
        if due and not self._binds and isinstance(review(state, [start]), Refusal):
            return "its room is kept for others"
        calendar.book(spans, promise=not due)
        calendar.take_guarantee(start)
        self.served.add(job)
        self.open.update({} if due else {job: list(promise.nodes.values())})
        return None

    def _started(self, job: Job, promise: Promise) -> Iterator[Event]:
        now = self._now
        if now > reservations.start_by(promise.due, self._state.policy.tick):
            cause = "no pass was made in time"
            yield Promised(
                at=now, job=job.name, lane=promise.lane, due=now, nodes=promise.nodes, cause=cause
            )
        for work in job.tasks:
            until = stored(self.calendar.span(work).until)
            yield Placed(
                at=now, task=work.name, node=promise.nodes[work.name], after=(), until=until
            )

    def is_possible(self, job: Job) -> bool:
        self._make_way_for(job)
        if not (witness := self._witness(job, self.calendar.horizon())):
            return False
        distant = self._distant_ends(job, witness[1])
        return not distant or (self._offered(job, witness[1]) or witness)[1] not in distant

    def _witness(self, job: Job, horizon: int) -> tuple[Start, int] | None:
        return None if barred(self._state, job) else find_witness(self.calendar, job, horizon)

    def _distant_ends(self, job: Job, horizon: int) -> set[int]:
        """A new promise for such a time would idle its nodes, and take its lane, in vain."""
        return self._state.windows.distant_ends(job, horizon + self._state.policy.tick)

    def promise(
        self, job: Job, cause: str | None = None, lane: str | None = None, latest: int | None = None
    ) -> Promised | None:
        """By default in the job's own lane, and no later than the horizon or a window's end."""
        calendar, lane = self.calendar, job.tenant.lane if lane is None else lane
        self._make_way_for(job)
        horizon = calendar.horizon() if latest is None else latest
        if not (witness := self._witness(job, horizon)):
            return None
        start, due = self._offered(job, witness[1]) or witness
        if not cause and due in self._distant_ends(job, due):
            return None
        if not self._binds and reservations.is_due(self._now, due):
            return None  # It would start ahead of more urgent jobs.
        calendar.book(calendar.promised_spans(start, due), promise=True)
        calendar.take_guarantee(start)
        self._lanes[lane] = reservations.lane_taken_until(self._lanes.get(lane, due), due)
        nodes = start.by_name(self._state).nodes
        self.served.add(job)
        self.open[job] = list(nodes.values())
        self._reserved.pop(job, None)
        return Promised(at=self._now, job=job.name, lane=lane, due=due, nodes=nodes, cause=cause)

    def conclude(self) -> None:
        """Terms are renewed next: through a reservation, but not into a nominee's room."""
        self._hold({})
        self._book_nominations()

    def _make_way_for(self, job: Job) -> None:
        """No room is promised that is being cleared for another job, or drains for one ahead."""
        state, own = self._state, self._reserved.get(job)
        self._book_nominations(but=job)
        place = -job.priority, own.began if own else self._now + 1, job.name
        ahead = {
            other: state.reserved(other, each)
            for other, each in self._reserved.items()
            if each.holds != "nothing" and (-other.priority, each.began, other.name) < place
        }
        # The bound that a `bounded_pool` gives must not depend on when other work ends.
        self._hold({} if state.policy.bounded_pool else ahead)

    def _hold(self, held: dict[Job, Postings]) -> None:
        for job in self._held.keys() - held.keys():
            self.calendar.hold(self._held[job], -1)
        for job in held.keys() - self._held.keys():
            self.calendar.hold(held[job], 1)
        self._held = held

    def _book_nominations(self, but: Job | None = None) -> None:
        if but and but in self._nominees:
            self._nominees.remove(but)
            self.calendar.unbook(but.tasks)
        for start in holds_of(self._state).nominations if self._state.nominees else ():
            job = start.job
            if job in self.open and job not in self._promised_nominees:
                self._promised_nominees.add(job)
                self.calendar.hold_beside_promise(self.calendar.nominated_spans(start))
            elif job is not but and job not in self._nominees and job not in self.served:
                self._nominees.add(job)
                self.calendar.book(self.calendar.nominated_spans(start))

    def _offered(self, job: Job, horizon: int) -> tuple[Start, int] | None:
        offer = self._scout(self.calendar, job) if self._scout else None
        if offer is None or not reservations.may_promise(self._now, offer.due, horizon):
            return None
        index = self._state.nodes.index
        if not all(offer.nodes.get(work.name) in index for work in job.tasks):
            return None
        start = Start(job, tuple(index[offer.nodes[work.name]] for work in job.tasks))
        spans = self.calendar.promised_spans(start, offer.due)
        overborrows = self.calendar.guarantees.overborrows(job, start.tasks)
        return None if overborrows or flaw(self.calendar, start, spans) else (start, offer.due)
