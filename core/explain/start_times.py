"""What can be said about waiting: a job's `start_by` or why it has none, and the bound B."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cached_property
from operator import attrgetter

from apportion.core.explain.diagnoses import Diagnosis
from apportion.core.reservations.calendar import Calendar
from apportion.core.reservations.drains import PATIENCE, given_up, idle_gpus, obstacles
from apportion.core.reservations.keeper import has_aged
from apportion.core.reservations.prospects import prospect_of
from apportion.core.reservations.turns import pace_of
from apportion.core.reservations.witness import cannot_claim, find_witness
from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.core.state.rooms import Rooms, Search
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.cluster import Reservation
from apportion.spec.model.tenants import SHARED_LANE
from apportion.spec.output.phrases import Phrase, Say
from apportion.spec.output.plan import PendingReason as Reason
from apportion.spec.output.plan import Waiting
from apportion.spec.output.units import show_duration
from apportion.spec.rules import reservations

_BEYOND_PROMISES = (Reason.UNSUPPORTED, Reason.BACKOFF, Reason.GANG_INCOMPLETE, Reason.SHAPE)
_MOST_JUDGED_YOUNG = 128  # Kinds of job. Each takes a search, to say early what may never matter.


class StartTimes:
    def __init__(self, state: State, waiting: Iterable[Job]) -> None:
        self._state, self._waiting = state, waiting
        self._hindrances: dict[Hashable, Phrase | None] = {}
        self._in_service: dict[Hashable, bool] = {}
        self._empty = Rooms(state, {})

    def annotate(self, job: Job, diagnosis: Diagnosis) -> Diagnosis:
        state = self._state
        if promise := state.promises.get(job):
            start_by = reservations.start_by(promise.due, state.policy.tick)
            nodes = tuple(sorted(set(promise.nodes.values())))
            cause = Say.PROMISED(nodes=nodes, start_by=start_by, cause=diagnosis.cause)
            remedy = Say.NOTHING_NEEDED(start_by=start_by, remedy=diagnosis.remedy)
            return Diagnosis(diagnosis.reason, cause, remedy, start_by)
        if reservation := state.reservations.get(job):
            cause = Say.NOT_NOW(held=self._reserved(job, reservation), cause=diagnosis.cause)
            return Diagnosis(diagnosis.reason, cause, Say.NOTHING_BUT_TIME(remedy=diagnosis.remedy))
        if diagnosis.reason in _BEYOND_PROMISES or diagnosis.is_assured:
            return diagnosis
        return replace(diagnosis, cause=Say.BOTH(one=diagnosis.cause, other=self._no_claim(job)))

    def _reserved(self, job: Job, reservation: Reservation) -> Phrase:
        state, nodes = self._state, tuple(sorted(set(reservation.nodes.values())))
        held = Say.RESERVED(nodes=nodes) if reservation.holds == "nodes" else Say.LIMITS_RESERVED()
        if not (works := obstacles(state, job, reservation)):
            return held
        held = Say.AWAITS(held=held, tasks=_names(works))
        if state.now < reservation.progressed + PATIENCE:
            return held
        held = Say.STALLED(held=held, since=reservation.progressed)
        began, progressed = reservation.began, reservation.progressed
        until = reservations.stalls_at(began, progressed, state.policy.drain_timeout)
        gpus = idle_gpus(state, job, reservation)
        return Say.IDLES(held=held, gpus=gpus, until=until) if gpus else held

    def _no_claim(self, job: Job) -> Phrase:
        state = self._state
        if cause := cannot_claim(state, job):
            return Say.CANNOT_CLAIM(cause=cause)
        if job.aging is None:
            return Say.NO_AGING()
        paused = state.cluster.reservations.get(job.name)
        if paused and state.promised_job(paused) is job:
            tasks = _names(obstacles(state, job, paused))
            return Say.PAUSED(tasks=tasks) if tasks else Say.PAUSED_FOR_ANY()
        if not self._is_in_service(job):
            return Say.AFTER_MAINTENANCE()
        if (signature := state.signature(job)) not in self._hindrances:
            if len(self._hindrances) >= _MOST_JUDGED_YOUNG and not has_aged(job, state.now):
                return self._in_queue(job, Say.NOT_YET(aging=job.aging))
            self._hindrances[signature] = self._turn(job)
        if (found := self._hindrances[signature]) and found.code is Say.HINDERED:
            return found
        if not has_aged(job, state.now):
            return self._in_queue(job, Say.TOO_YOUNG(aging=job.aging))
        moves = (pace_of(state).comes_at(job) or 0) > state.now
        return self._in_queue(job, found or (Say.QUEUE_MOVES if moves else Say.NOT_ITS_TURN)())

    def _is_in_service(self, job: Job) -> bool:
        """False if maintenance alone leaves it no place on the empty nodes."""
        state = self._state
        if not state.windows or not any(map(state.closed, job.tasks)):
            return True
        if (signature := state.signature(job)) not in self._in_service:
            now, ever = (
                Search(self._empty, f).find(job) for f in (state.in_service, state.permitted)
            )
            self._in_service[signature] = bool(now or not ever)
        return self._in_service[signature]

    def _turn(self, job: Job) -> Phrase | None:
        """None if it waits for its turn at a reservation."""
        state, lane = self._state, job.tenant.lane
        fits = prospect_of(state, job, given_up(state)).place(job)
        if fits and not state.policy.binds_promises:
            return None
        if (state.policy.binds_promises or state.bounded_nodes) and self._is_promisable(job):
            free = state.cluster.lanes.get(lane, state.now)
            code = Say.LANE_TAKEN if free > state.now else Say.LANE_IN_USE
            taken = code(lane=Say.SHARED_LANE() if lane == SHARED_LANE else lane, until=free)
            return taken if state.policy.binds_promises else None
        return None if fits else Say.HINDERED(cause=self._hindrance(job))

    def _is_promisable(self, job: Job) -> bool:
        return bool(find_witness(self._calendar, job, self._calendar.horizon()))

    def _in_queue(self, job: Job, held: Phrase) -> Phrase:
        """The count is rounded down, so that a long queue's messages seldom change."""
        ahead = bisect_left(self._queues[self._queue_of(job)], self._place(job))
        ahead -= ahead % 10 ** (len(str(ahead)) - 1)
        return Say.IN_QUEUE(
            held=held, place=Say.BEHIND_OLDER(count=ahead) if ahead else Say.FIRST()
        )

    def _place(self, job: Job) -> tuple[int, int, str]:
        policy = self._state.policy
        by_priority = policy.priority_scope == "global" and not policy.binds_promises
        return -job.priority * by_priority, job.since, job.name

    def _queue_of(self, job: Job) -> str:
        return job.tenant.lane if self._state.policy.binds_promises else SHARED_LANE

    @cached_property
    def _queues(self) -> dict[str, list[tuple[int, int, str]]]:
        queues: dict[str, list[tuple[int, int, str]]] = defaultdict(list)
        for job in self._waiting:
            if not cannot_claim(self._state, job):
                queues[self._queue_of(job)].append(self._place(job))
        return defaultdict(list, {name: sorted(queue) for name, queue in queues.items()})

    @cached_property
    def _calendar(self) -> Calendar:
        calendar = Calendar(self._state)
        calendar.book_promises(self._state.promises)
        return calendar

    def _hindrance(self, job: Job) -> Phrase:
        """The services that keep a job from any claim, and the setting that would help."""
        state, accounts = self._state, self._state.plain_accounts
        prospect = prospect_of(state, job, given_up(state))
        search = Search(self._empty, state.in_service, preference=prospect.crowding)
        if not (nodes := search.find(job)):
            return Say.FITS_NOWHERE()
        start = Start(job, nodes)
        if any(accounts.exceeded({}, postings := accounts.posted_by(start.tasks))):
            return Say.PAST_A_LIMIT()
        works = prospect.services_against(start, postings)
        works.sort(key=lambda work: (work.system or work.task.immovable, -work.share, work.name))
        if not works:
            overborrows = state.guarantees.overborrows(job, start.tasks)
            return Say.FORBIDDEN() if overborrows else Say.FITS_NOWHERE()
        names = tuple(work.name for work in works)
        if works[0].system or works[0].task.immovable:
            return Say.BESIDE_SYSTEM(tasks=names)
        if not state.bookings.lasts(works[0]):
            return Say.OUTLASTED(tasks=names)
        for work in filter(state.bookings.shield, works):
            return Say.SHIELDED(budget=state.bookings.shield(work), task=work.name)
        found = Say.ENDLESS(tasks=names, cure=cure(works[0]))
        return found if state.policy.bounded_pool else Say.EITHER(one=found, other=Say.SET_POOL())


def _names(works: Iterable[Work]) -> tuple[str, ...]:
    return tuple(work.name for work in sorted(works, key=attrgetter("started", "name")))


def cure(work: Work) -> Phrase:
    """The setting that would make endless work end or yield."""
    if not work.class_name:
        return Say.GIVE_A_CLASS()
    missing = {
        "`yields: true`": not work.terms.yields,
        "`preemptible: true`": not work.terms.preemptible,
        "`opt_out: false`": work.task.opts_out and work.terms.opt_out,
    }
    # With none missing, it is another member of its gang that does not yield.
    settings = tuple(setting for setting, lacks in missing.items() if lacks)
    code = Say.BOUND_OR_YIELD if settings else Say.BOUND_CLASS
    return code(name=work.class_name, settings=settings)


def wait_bounds(state: State) -> dict[str, int]:
    """B for each lane, given the work that there is now."""
    bookings, spans, grace, owed = state.bookings, defaultdict[str, int](int), 0, 0
    for work in state.works.values():
        grace = max(grace, work.grace)
        if (term := bookings.first_term(work)) is not None:
            span = reservations.lane_span(term, bookings.pace(work))
            spans[work.tenant.lane] = max(spans[work.tenant.lane], span)
            owed = max(owed, span * any(vertex.guarantee for vertex in work.tenant.path))
    turns = {lane: reservations.turn_span(span, owed) for lane, span in spans.items()}
    largest, all_turns = max(spans.values(), default=0), sum(turns.values())
    return {
        lane: reservations.wait_bound(largest, grace, owed, all_turns - turn, state.policy.tick)
        for lane, turn in turns.items()
    }


def rounded_up(seconds: int) -> str:
    """`show_duration` drops the third unit, which would understate a bound."""
    unit = 3600 if seconds >= 86400 else 60 if seconds >= 3600 else 1
    return show_duration(seconds + -seconds % unit)


def describe_waiting(state: State) -> Waiting:
    policy = state.policy
    if (aging := policy.ages_after) is None:
        cause = "with `aging: never`, a large job can be overtaken for ever"
        return Waiting(bounded=False, message=f"unbounded: {cause}")
    if policy.binds_promises and state.bounded_nodes:
        where = f"the pool {policy.bounded_pool} and their limits beside endless work"
        message = f"bounded for jobs that end or yield, and fit {where}"
        if bound := max(wait_bounds(state).values(), default=0):
            message += f"; with this work, a turn in a lane takes at most {rounded_up(bound)}"
        return Waiting(bounded=True, message=message)
    lacking = "set `aging` and a `bounded_pool`"
    if policy.binds_promises:
        pool = policy.bounded_pool
        lacking = f"give the `bounded_pool` {pool} nodes" if pool else "set a `bounded_pool`"
    held = "room is held for each job that fits beside the services"
    message = f"ends in turn: after {show_duration(aging)}, {held}"
    return Waiting(bounded=False, message=f"{message}; for a bound in time, {lacking}")
