"""The running scheduler checks `bounded-wait` of itself: each stored cycle is looked at again."""

from collections.abc import Hashable, Iterator
from itertools import takewhile
from typing import Literal, NamedTuple

from apportion.core.commit.holds import holds_of
from apportion.core.cycle import Outcome
from apportion.core.reservations.calendar import Calendar
from apportion.core.reservations.witness import barred, cannot_claim, find_place
from apportion.core.state.jobs import Job
from apportion.core.state.quota.accounts import Account
from apportion.core.state.state import State
from apportion.spec.model.amounts import add_to
from apportion.spec.model.cluster import Promise
from apportion.spec.model.events import Promised
from apportion.spec.rules import invariants

AlarmKind = Literal["overdue", "passed_over"]


class Alarm(NamedTuple):
    kind: AlarmKind
    job: str


def alarms(outcome: Outcome) -> Iterator[Alarm]:
    """A job that still waited past its `start_by`, or whose turn for a promise was not given."""
    state = outcome.before
    for job, promise in state.promises.items():
        if not invariants.promise_kept(state.now, promise.due, state.policy.tick):
            yield Alarm("overdue", job.name)
    if not state.policy.binds_promises or not (unserved := _unserved(outcome)):
        return
    promised = {event.job for event in outcome.events if isinstance(event, Promised)}
    if any(start.job.name in promised for start in holds_of(state).nominations):
        return  # Its booking moved during the pass, so the room that others saw is not known.
    calendar, reserved = _calendar(outcome), _reserved(outcome)
    for postings in reserved.values():
        calendar.hold(postings, 1)
    tried: set[Hashable] = set()
    for job in unserved:
        if (
            (signature := state.signature(job)) not in tried
            and not cannot_claim(state, job)
            and not barred(state, job)
            and not state.windows.distant_ends(job, calendar.horizon() + state.policy.tick)
        ):
            tried.add(signature)
            calendar.hold(own := reserved.get(job.name, {}), -1)
            if find_place(calendar, job, calendar.horizon()):
                yield Alarm("passed_over", job.name)
                return
            calendar.hold(own, 1)


def _unserved(outcome: Outcome) -> list[Job]:
    """The aged jobs of free lanes that came before any job that was promised room."""
    state, now = outcome.before, outcome.before.now
    promised = [event for event in outcome.events if isinstance(event, Promised)]
    taken = {lane for lane, until in state.cluster.lanes.items() if until > now}
    taken |= {event.lane for event in promised if event.cause or _is_guaranteed(state, event.job)}
    queues: dict[str, list[Job]] = {}
    for job in state.waiting:
        if job.tenant.lane not in taken and job.aging is not None and job.since + job.aging <= now:
            queues.setdefault(job.tenant.lane, []).append(job)
    served = {event.job for event in promised}
    return [
        job
        for jobs in queues.values()
        for job in takewhile(
            lambda job: job.name not in served, sorted(jobs, key=lambda job: (job.since, job.name))
        )
        if job.name not in state.cluster.promises and job.tasks[0] not in outcome.placed
    ]


def _is_guaranteed(state: State, job: str) -> bool:
    """Such a job is promised room out of turn."""
    return state.guarantees.has_any_room(state.job_of[state.works[job]])


def _reserved(outcome: Outcome) -> dict[str, dict[Account, int]]:
    """By job, what was reserved before the pass or after it."""
    state, found = outcome.before, dict[str, dict[Account, int]]()
    for each in () if state.policy.bounded_pool else (state, state.after(outcome.events)):
        for job, reservation in each.reservations.items():
            add_to(found.setdefault(job.name, {}), each.reserved(job, reservation))
    return found


def _calendar(outcome: Outcome) -> Calendar:
    """With all that the kernel may have had booked, so that it shows no room that was not there."""
    state, calendar = outcome.before, Calendar(outcome.before)
    promises = dict(state.promises)
    for event in outcome.events:
        if isinstance(event, Promised):
            promise = Promise(event.lane, event.due, event.nodes)
            if job := state.promised_job(promise):
                promises[job] = promise
    calendar.book_promises(promises)
    for start in holds_of(state).nominations:
        if start.job not in promises:
            calendar.book(calendar.nominated_spans(start))
    return calendar
