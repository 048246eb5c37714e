"""The kernel's own pass (rule 9): it keeps, makes and moves promises, and ends terms.

Nothing here waits for a proposer. A scout may offer an earlier promise, which is checked.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import attrgetter

from apportion.core.commit.holds import holds_of
from apportion.core.reservations.calendar import Calendar, Span
from apportion.core.reservations.terms import end_terms
from apportion.core.reservations.witness import cannot_claim, find_place, flaw, overborrows
from apportion.core.state.bookings import stored
from apportion.core.state.draft import Start
from apportion.core.state.fold import has_node
from apportion.core.state.jobs import Job
from apportion.core.state.state import State
from apportion.spec.model.cluster import Promise
from apportion.spec.model.events import Event, Evicted, Placed, Promised, Withdrawn
from apportion.spec.model.proposal import Offer
from apportion.spec.rules import reservations

Scout = Callable[[Calendar, Job], Offer | None]
"""Looks for the earliest promise for a job. It must leave the calendar as it was."""


def keep_promises(state: State, scout: Scout | None = None) -> list[Event]:
    if not state.ages and not state.cluster.promises:
        return list(end_terms(state, None))
    keeper = _Keeper(state, scout)
    events = [*keeper.review(), *keeper.make(), *end_terms(state, keeper.calendar)]
    return list(_without_stranded_members(state, events))


def start_due(state: State) -> list[Event]:
    """Start the jobs that were promised this very instant, where a proposer has not."""
    return list(_Keeper(state, None).review())


def _without_stranded_members(state: State, events: list[Event]) -> Iterator[Event]:
    """A job that was to join a running gang cannot start in the pass that evicts that gang."""
    evicted = {event.task for event in events if isinstance(event, Evicted)}
    for event in events:
        job = state.job_of[state.works[event.task]] if isinstance(event, Placed) else None
        mates = job.gang.running if job and job.gang else []
        if not (job and mates and all(work.name in evicted for work in mates)):
            yield event
        elif isinstance(event, Placed) and event.task == job.name:
            yield Withdrawn(at=state.now, job=job.name, cause="its gang is evicted")


def has_aged(job: Job, now: int) -> bool:
    return job.aging is not None and reservations.has_aged(now, job.since, job.aging)


def lanes(jobs: Iterable[Job]) -> dict[str, list[Job]]:
    """Waiting jobs by lane, first come first."""
    by_lane: dict[str, list[Job]] = defaultdict(list)
    for job in sorted(jobs, key=attrgetter("since", "name")):
        by_lane[job.tenant.lane].append(job)
    return by_lane


class _Keeper:
    def __init__(self, state: State, scout: Scout | None) -> None:
        self._state, self._scout, self._now = state, scout, state.now
        self.calendar = Calendar(state)
        self._lanes = dict(state.cluster.lanes)
        self._served: set[Job] = set()  # Promised or started.

    def review(self) -> Iterator[Event]:
        """Book each standing promise, start those that are due, and mend the broken aloud."""
        state, broken = self._state, []
        promises = sorted(state.cluster.promises.items(), key=lambda item: (item[1].due, item[0]))
        for name, promise in promises:
            if not (job := state.promised_job(promise)):
                yield Withdrawn(at=self._now, job=name, cause="the job's members have changed")
            elif cause := cannot_claim(state, job):
                yield Withdrawn(at=self._now, job=name, cause=cause)
            elif not all(has_node(state.cluster, node) for node in promise.nodes.values()):
                broken.append((job, "a node is lost"))
            elif cause := self._keep(job, promise):
                broken.append((job, cause))
            elif reservations.is_due(self._now, promise.due):
                yield from self._started(job, promise)
        for job, cause in broken:
            yield self._promise(job, cause) or Withdrawn(at=self._now, job=job.name, cause=cause)

    def _keep(self, job: Job, promise: Promise) -> str | None:
        """Book a promise, or the start itself once it is due. Returns what prevents that."""
        calendar, due = self.calendar, reservations.is_due(self._now, promise.due)
        start = Start(job, self._state.promised_nodes(job, promise))
        if due:
            end = self._state.bookings.end_if_started
            spans = [Span(w, node, self._now, end(w, self._now)) for w, node in start.tasks]
        else:
            spans = calendar.promised_spans(start, promise.due)
        if cause := flaw(calendar, start, spans):
            return cause
        calendar.book(spans, promise=not due)
        calendar.take_guarantee(start)
        self._served.add(job)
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

    def make(self) -> Iterator[Event]:
        """Give the head of each free lane a promise."""
        state = self._state
        taken = {
            lane
            for lane, until in self._lanes.items()
            if not reservations.lane_is_free(self._now, until)
        }
        free = lanes(job for job in state.waiting if job.tenant.lane not in taken)
        queues = [[job for job in jobs if has_aged(job, self._now)] for jobs in free.values()]
        nominees = self._book_nominations() if any(queues) else {}
        for jobs in queues:
            hopeless: set[Hashable] = set()
            for job in jobs:
                if (
                    job in self._served
                    or cannot_claim(state, job)
                    or state.signature(job) in hopeless
                ):
                    continue
                if nominees.pop(job, None):
                    self.calendar.unbook(job.tasks)
                if promised := self._promise(job):
                    yield promised
                    break
                hopeless.add(state.signature(job))
        for job in nominees:
            self.calendar.unbook(job.tasks)

    def _book_nominations(self) -> dict[Job, Start]:
        """Room that is being freed for a job (rule 7) is not promised to another."""
        state = self._state
        nominees = {s.job: s for s in holds_of(state).nominations if s.job not in self._served}
        for start in nominees.values():
            self.calendar.book(self.calendar.nominated_spans(start))
        return nominees

    def _promise(self, job: Job, cause: str | None = None) -> Promised | None:
        calendar, horizon = self.calendar, self.calendar.horizon()
        if not (witness := find_place(calendar, job, horizon)):
            return None
        start, due = self._offered(job, horizon) or (witness, horizon)
        calendar.book(calendar.promised_spans(start, due), promise=True)
        calendar.take_guarantee(start)
        lane = job.tenant.lane
        self._lanes[lane] = reservations.lane_taken_until(self._lanes.get(lane, due), due)
        self._served.add(job)
        nodes = start.by_name(self._state).nodes
        return Promised(at=self._now, job=job.name, lane=lane, due=due, nodes=nodes, cause=cause)

    def _offered(self, job: Job, horizon: int) -> tuple[Start, int] | None:
        offer = self._scout(self.calendar, job) if self._scout else None
        if offer is None or not reservations.may_promise(self._now, offer.due, horizon):
            return None
        index = self._state.nodes.index
        if not all(offer.nodes.get(work.name) in index for work in job.tasks):
            return None
        start = Start(job, tuple(index[offer.nodes[work.name]] for work in job.tasks))
        spans = self.calendar.promised_spans(start, offer.due)
        sound = not flaw(self.calendar, start, spans) and not overborrows(self.calendar, start)
        return (start, offer.due) if sound else None
