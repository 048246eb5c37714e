"""What can be said about waiting: a job's `start_by` or why it has none, and the bound B."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property

from apportion.core.explain.diagnoses import Diagnosis
from apportion.core.reservations.calendar import Calendar
from apportion.core.reservations.promises import has_aged
from apportion.core.reservations.witness import cannot_claim, find_place, promisable
from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.core.state.rooms import Rooms, Search
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.cluster import FOREVER
from apportion.spec.model.tenants import SHARED_LANE
from apportion.spec.output.phrases import Phrase, Say
from apportion.spec.output.plan import PendingReason as Reason
from apportion.spec.output.plan import Waiting
from apportion.spec.output.units import show_duration
from apportion.spec.rules import reservations

_BEYOND_PROMISES = (Reason.UNSUPPORTED, Reason.BACKOFF, Reason.GANG_INCOMPLETE, Reason.SHAPE)


class StartTimes:
    def __init__(self, state: State) -> None:
        self._state = state
        self._hindrances: dict[Hashable, Phrase | None] = {}

    def annotate(self, job: Job, diagnosis: Diagnosis) -> Diagnosis:
        if promise := self._state.promises.get(job):
            start_by = reservations.start_by(promise.due, self._state.policy.tick)
            nodes = tuple(sorted(set(promise.nodes.values())))
            cause = Say.PROMISED(nodes=nodes, start_by=start_by, cause=diagnosis.cause)
            remedy = Say.NOTHING_NEEDED(start_by=start_by, remedy=diagnosis.remedy)
            return Diagnosis(diagnosis.reason, cause, remedy, start_by)
        if diagnosis.reason in _BEYOND_PROMISES:
            return diagnosis
        return replace(diagnosis, cause=Say.BOTH(one=diagnosis.cause, other=self._no_promise(job)))

    def _no_promise(self, job: Job) -> Phrase:
        state = self._state
        if cause := cannot_claim(state, job):
            return Say.CANNOT_CLAIM(cause=cause)
        if job.aging is None:
            return Say.NO_AGING()
        if not has_aged(job, state.now):
            return Say.TOO_YOUNG(aging=job.aging)
        if (signature := state.signature(job)) not in self._hindrances:
            self._hindrances[signature] = self._hindrance(job)
        if hindrance := self._hindrances[signature]:
            return Say.HINDERED(cause=hindrance)
        free = state.cluster.lanes.get(job.tenant.lane, state.now)
        lane = Say.SHARED_LANE() if job.tenant.lane == SHARED_LANE else job.tenant.lane
        return (Say.LANE_TAKEN if free > state.now else Say.LANE_IN_USE)(lane=lane, until=free)

    @cached_property
    def _calendar(self) -> Calendar:
        calendar = Calendar(self._state)
        calendar.book_promises(self._state.promises)
        return calendar

    @cached_property
    def _endless(self) -> list[tuple[Work, int]]:
        return [(s.work, s.node) for s in self._calendar.spans() if s.until >= FOREVER]

    @cached_property
    def _horizon(self) -> int:
        return self._calendar.horizon()

    @cached_property
    def _crowding(self) -> dict[int, int]:
        crowding: dict[int, int] = defaultdict(int)
        for work, node in self._endless:
            crowding[node] += self._state.share(work.request) * (not work.system)
        return crowding

    def _hindrance(self, job: Job) -> Phrase | None:
        """The endless work that keeps a job from a promise, and the setting that would help."""
        state, accounts = self._state, self._state.plain_accounts
        if find_place(self._calendar, job, self._horizon):
            return None
        search = Search(
            Rooms(state, {}),
            lambda work: promisable(state, work),
            preference=self._crowding.__getitem__,
        )
        if not (nodes := search.find(job)):
            pool = state.policy.bounded_pool
            return Say.OUTSIDE_POOL(pool=pool) if pool else Say.FITS_NOWHERE()
        postings = accounts.posted_by(Start(job, nodes).tasks)
        if any(accounts.exceeded({}, postings)):
            return Say.PAST_A_LIMIT()
        endless = accounts.posted_by(self._endless)
        full = set(accounts.exceeded(endless, postings))
        rivals = {
            span.work for task in Start(job, nodes).tasks for span in self._calendar.rivals(*task)
        }
        works = [
            work
            for work, node in self._endless
            if work in rivals or not full.isdisjoint(accounts.postings(work, node))
        ]
        if not works:
            return Say.FORBIDDEN()
        works.sort(key=lambda work: (work.system, -state.share(work.request), work.name))
        names = tuple(work.name for work in works)
        if works[0].system:
            return Say.BESIDE_SYSTEM(tasks=names)
        for work in filter(state.bookings.shield, works):
            return Say.SHIELDED(budget=state.bookings.shield(work), task=work.name)
        found = Say.ENDLESS(tasks=names, cure=cure(works[0]))
        return found if state.policy.bounded_pool else Say.EITHER(one=found, other=Say.SET_POOL())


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
    bookings, spans, grace = state.bookings, defaultdict[str, int](int), 0
    for work in state.works.values():
        grace = max(grace, work.grace)
        if (term := bookings.first_term(work)) is not None:
            span = reservations.lane_span(term, bookings.pace(work))
            spans[work.tenant.lane] = max(spans[work.tenant.lane], span)
    largest, all_spans = max(spans.values(), default=0), sum(spans.values())
    return {
        lane: reservations.wait_bound(largest, grace, all_spans - span, state.policy.tick)
        for lane, span in spans.items()
    }


def rounded_up(seconds: int) -> str:
    """`show_duration` drops the third unit, which would understate a bound."""
    unit = 3600 if seconds >= 86400 else 60 if seconds >= 3600 else 1
    return show_duration(seconds + -seconds % unit)


def describe_waiting(state: State) -> Waiting:
    policy = state.policy
    if policy.ages_after is None:
        cause = "without `aging`, a large job can be overtaken for ever"
    elif policy.bounded_pool is None:
        cause = "without a `bounded_pool`, endless work can prevent a promise"
    elif not state.promising_nodes:
        cause = f"the `bounded_pool` {policy.bounded_pool} matches no node"
    else:
        where = f"the pool {policy.bounded_pool} and their limits beside endless work"
        message = f"bounded for jobs that end or yield, and fit {where}"
        if bound := max(wait_bounds(state).values(), default=0):
            message += f"; with this work, a turn in a lane takes at most {rounded_up(bound)}"
        return Waiting(bounded=True, message=message)
    return Waiting(bounded=False, message=f"unbounded: {cause}")
