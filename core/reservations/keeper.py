"""The kernel's own pass (rules 9 and 10): it holds room for jobs that have aged, and ends terms.

Nothing here waits for a proposer. A scout may offer an earlier promise, which is checked.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from apportion.core.reservations.drains import Drains, obstacles
from apportion.core.reservations.promises import Promises, Scout
from apportion.core.reservations.prospects import prospect_of
from apportion.core.reservations.terms import end_terms
from apportion.core.reservations.turns import MOST_OPEN, Turns, pace_of
from apportion.core.reservations.witness import cannot_claim
from apportion.core.state.jobs import Job
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.cluster import FOREVER, Reservation
from apportion.spec.model.events import Event, Evicted, Placed, Promised, Reserved, Withdrawn
from apportion.spec.rules import reservations

_MOST_DEFERRED = 64  # Kinds of job. With so many about to start, the rest can wait for the result.


class Kept(NamedTuple):
    events: list[Event]
    deferred: bool = False  # Some claim depends on which jobs this cycle starts.


def keep_room(state: State, scout: Scout | None = None, *, is_last: bool = False) -> Kept:
    """Unless it `is_last` in its cycle, it holds no room for a job that may be about to start."""
    aged = [job for job in state.waiting if has_aged(job, state.now)]
    is_bound = state.policy.binds_promises
    if not (aged or is_bound or state.cluster.promises or state.cluster.reservations):
        return Kept(list(end_terms(state, None)))
    keeper = _Keeper(state, scout, is_last=is_last)
    events = list(keeper.keep(sorted(aged, key=attrgetter("since", "name"))))
    events += end_terms(
        state, keeper.promises.calendar if is_bound or keeper.promises.open else None
    )
    return Kept(list(_without_stranded_members(state, events)), keeper.deferred)


def start_due(state: State) -> list[Event]:
    """Start the jobs that were promised this very instant, where a proposer has not."""
    return list(Promises(state, None, {}).review())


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


def _held_nodes(reservation: Reservation) -> Iterable[str]:
    return reservation.nodes.values() if reservation.holds == "nodes" else ()


def _shape(state: State, work: Work) -> Hashable:
    return (
        frozenset(work.request.items()),
        work.constraints,
        state.ties.get(work),
        work.class_name,
        state.barred(work),
        state.windows.kind(work),
    )


def _kind(state: State, job: Job) -> Hashable:
    """Equal for jobs of which either could have room held wherever the other can."""
    tasks = ((_shape(state, w), w.known_runtime, len(mates)) for w, *mates in job.roles)
    return *tasks, job.tenant, job.priority, job.preempts, job.rejoins, *job.tasks[0].task.quotas


class _Keeper:
    def __init__(self, state: State, scout: Scout | None, *, is_last: bool) -> None:
        self._state, self._is_last, self._drains = state, is_last, Drains(state)
        self.promises = Promises(state, scout, self._drains.open)
        self.deferred = False
        self._possible: dict[Hashable, bool] = {}

    def keep(self, aged: list[Job]) -> Iterator[Event]:
        yield from self._drains.review()
        yield from self.promises.review()
        if self._state.policy.binds_promises:
            yield from self._serve_lanes(aged)
        else:
            yield from self._give_times()
        yield from self._serve_turns(aged)
        self.promises.conclude()

    def _serve_lanes(self, aged: list[Job]) -> Iterator[Event]:
        """Give the head of each free lane a promise."""
        state, promises = self._state, self.promises
        free = lanes(job for job in aged if promises.is_free(job.tenant.lane))
        for jobs in free.values():
            hopeless: set[Hashable] = set()
            for job in jobs:
                if job in promises.served or cannot_claim(state, job):
                    continue
                signature = state.signature(job), *map(state.windows.kind, job.tasks)
                if signature in hopeless or not promises.is_possible(job):
                    hopeless.add(signature)
                    continue
                owed = [
                    each for each in self._owed if each is not job and each not in promises.served
                ]
                if not self._is_last and any(map(self._could_start, owed)):
                    self.deferred = True
                    return
                yield from self._serve_owed(owed, job.tenant.lane)
                yield from filter(None, [promises.promise(job)])
                break

    @cached_property
    def _owed(self) -> list[Job]:
        """The waiting jobs that guarantees hold, together."""
        state, guarantees, owed = self._state, self._state.guarantees.copy(), []
        for job in sorted(
            filter(guarantees.has_any_room, state.waiting), key=attrgetter("urgency")
        ):
            guarantor, load = guarantees.best_guarantor(job)
            if guarantor.depth and not cannot_claim(state, job, is_owed=True):
                guarantees.take(guarantor, load, permanent=False)
                owed += [] if job in state.nominees else [job]
        return owed

    def _serve_owed(self, owed: list[Job], lane: str) -> Iterator[Promised | Reserved]:
        """So that they wait behind no promise that was made after they came."""
        horizon, reserved = self.promises.calendar.horizon(), self._drains.open
        for job in owed:
            if promised := self.promises.promise(job, lane=lane, latest=horizon):
                yield promised
            elif job not in reserved and len(reserved) < MOST_OPEN:
                yield from filter(None, [self._drains.reserve(job)])

    def _give_times(self) -> Iterator[Promised]:
        """A reservation becomes a promise once all in its way has a known end."""
        state = self._state
        for job, reservation in list(self._drains.open.items()):
            if any(state.bookings.end(w) < FOREVER for w in obstacles(state, job, reservation)):
                yield from filter(None, [self.promises.promise(job)])

    def _serve_turns(self, aged: list[Job]) -> Iterator[Event]:
        state, drains, promises = self._state, self._drains, self.promises
        turns, passed_over, deferred = Turns(state), set[Hashable](), 0
        for job, reservation in drains.open.items():
            if reservation.holds != "nothing":
                turns.take(job, _held_nodes(reservation))
        for job, nodes in () if state.policy.binds_promises else promises.open.items():
            turns.take(job, nodes)
        for job in aged:
            if job in drains.open or job in promises.served or job in state.nominees:
                continue
            if self._is_left_to_its_lane(job) or cannot_claim(state, job):
                continue
            if (kind := _kind(state, job)) in passed_over:
                continue
            if turns.fits_nowhere(job) or not self._has_turn(job, turns):
                passed_over.add(kind)
            elif not self._is_last and self._could_start(job):
                passed_over.add(kind)
                self.deferred, deferred = True, deferred + 1
                if deferred == _MOST_DEFERRED:
                    return
            elif event := self._claim(job):
                if job not in drains.open:
                    turns.take(job, promises.open[job])
                elif drains.open[job].holds != "nothing":
                    turns.take(job, _held_nodes(drains.open[job]))
                yield event
            else:
                passed_over.add(kind)

    def _is_left_to_its_lane(self, job: Job) -> bool:
        """Whether its lane will give it a time, if any room can be held for it at all."""
        state = self._state
        if not state.policy.binds_promises:
            return False
        if self._all_ends_are_known and not (state.ties or self._drains.open):
            return True
        tasks = (
            (_shape(state, w), len(mates), state.bookings.is_endless(w), *w.task.quotas)
            for w, *mates in job.roles
        )
        is_limited = job.permanent or any(v.limit or v.terms.class_limits for v in job.tenant.path)
        key = *tasks, is_limited and job.tenant, job.priority * bool(self._drains.open), job.rejoins
        if key not in self._possible:
            self._possible[key] = self.promises.is_possible(job)
        return self._possible[key]

    @cached_property
    def _all_ends_are_known(self) -> bool:
        state = self._state
        ends = (state.bookings.end(work) for work in state.staying if not work.system)
        return not state.policy.bounded_pool and all(end < FOREVER for end in ends)

    def _has_turn(self, job: Job, turns: Turns) -> bool:
        state = self._state
        on_nodes, on_limits = turns.is_open_on_nodes(job), turns.is_open_on_limits(job)
        comes_at = pace_of(state).comes_at(job)
        if not (on_nodes or on_limits) or comes_at is None or comes_at > state.now:
            return False
        return on_limits if prospect_of(state, job).is_held_by_limits(job) else on_nodes

    def _claim(self, job: Job) -> Promised | Reserved | None:
        if self._state.policy.binds_promises:
            return self._drains.reserve(job)
        return (
            self.promises.promise(job) if self._any_end_is_known else None
        ) or self._drains.reserve(job)

    @cached_property
    def _any_end_is_known(self) -> bool:
        state = self._state
        ends = (work.known_runtime is not None or work.terms.yields for work in state.staying)
        return bool(state.windows) or any(ends)

    def _could_start(self, job: Job) -> bool:
        return prospect_of(self._state, job).could_start(job)
