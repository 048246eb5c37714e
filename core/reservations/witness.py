"""A place for a job in the calendar at a given time; at the horizon, the witness of a promise."""

from collections.abc import Callable

from apportion.core.reservations.calendar import Calendar, Peaks, Span
from apportion.core.state.affinity.neighbours import Neighbours
from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet, contains
from apportion.core.state.rooms import Search
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.policy import Window
from apportion.spec.output.units import show_time
from apportion.spec.rules import reservations


def cannot_claim(state: State, job: Job, *, is_owed: bool = False) -> str | None:
    """Why no room is held for a job, whatever the room. A guarantee outranks `claims: false`."""
    if not job.ready or job.forbidden_class():
        return "it may not start"
    if job.follows:
        return "its gang starts first"
    for work in () if is_owed else job.tasks:
        if not work.terms.claims:
            return f"its class {work.class_name} has `claims: false`"
    return None


def cannot_keep(state: State, job: Job) -> str | None:
    """Why a job loses the room that is held for it."""
    if job.aging is None:
        return "the policy has `aging: never`"
    return cannot_claim(state, job, is_owed=state.guarantees.best_guarantor(job)[0].depth > 0)


def barred(state: State, job: Job) -> str | None:
    if state.policy.bounded_pool and any(map(state.bookings.may_linger, job.tasks)):
        return "it need not end or yield, and promises are made only in the `bounded_pool`"
    return None


def promisable(state: State, work: Work) -> NodeSet:
    return state.permitted(work) & state.promising_nodes


def flaw(calendar: Calendar, start: Start, spans: list[Span]) -> str | None:
    """Why a job cannot have these bookings on a promise, if it cannot."""
    state = calendar.state
    for work, node in start.tasks:
        if not contains(promisable(state, work), node):
            return f"{state.nodes.all[node].name} no longer takes {work.name}"
    # A promised job starts within a tick of its time, and one that is due starts now.
    first = spans[0].begin
    last = first if first == state.now and start.job in state.due else first + state.policy.tick
    for work, node in start.tasks if state.windows else ():
        if window := state.windows.closing(work, 1 << node, first, last):
            return under_maintenance(state, node, window)
    if obstacle := calendar.obstacle(spans):
        return obstacle
    if any(state.neighbours.ties(work).order_matters for work in start.job.tasks):
        due = spans[0].begin
        if refused := _present(calendar, due, due + 1).first_refused(start.tasks):
            return f"the affinity or spread of {refused.name} would not hold"
    return None


def under_maintenance(state: State, node: int, window: Window) -> str:
    times = f"from {show_time(window.start)} until {show_time(window.end)}"
    return f"{state.nodes.all[node].name} is booked for maintenance {times}"


def _present(calendar: Calendar, begin: int, until: int) -> Neighbours:
    """The tasks that are booked for some of a stretch. A member is there for its gang anyway."""
    state = calendar.state
    neighbours = Neighbours(state.ties, state.nodes.everything)
    for span in calendar.spans():
        if ties := state.ties.get(span.work):
            there = reservations.outlasts(span.until, begin) and span.begin < until
            mates = (
                [] if span.work.task.terminating else [m for m in ties.leaves if m.kind == "gang"]
            )
            neighbours.add(span.work, span.node, None if there else mates)
    return neighbours


def find_witness(calendar: Calendar, job: Job, horizon: int) -> tuple[Start, int] | None:
    """A place at the horizon or, if maintenance is in the way, at the end of a later window."""
    if start := find_place(calendar, job, horizon):
        return start, horizon
    windows, latest = calendar.state.windows, horizon + calendar.state.policy.tick
    if not any(windows.closed(work, horizon, latest) for work in job.tasks):
        return None
    ends = windows.ends(after=horizon)
    for due in ends if find_place(calendar, job, ends[-1]) else ():
        if start := find_place(calendar, job, due):
            return start, due
    return None


def find_place(
    calendar: Calendar,
    job: Job,
    due: int,
    preference: Callable[[int], int] | None = None,
) -> Start | None:
    state = calendar.state
    until = max(state.bookings.end_if_promised(work, due) for work in job.tasks)
    peaks = Peaks(calendar, due, until)
    scopes = []
    for pools, nodes in state.nodes.by_pools.items():
        postings = state.plain_accounts.job_limits(job, pools)
        if not any(state.plain_accounts.exceeded(peaks, postings)):
            scopes.append(nodes)
    mixed = [state.nodes.everything] if len(job.tasks) > 1 and len(state.nodes.by_pools) > 1 else []
    is_tied = any(work in state.ties for work in job.tasks)
    rooms, neighbours = (
        calendar.rooms(due, until),
        _present(calendar, due, until) if is_tied else None,
    )
    for scope in dict.fromkeys([sum(scopes), *scopes, *mixed]):

        def allowed(work: Work, scope: NodeSet = scope) -> NodeSet:
            closed = state.windows.closed(work, due, due + state.policy.tick)
            return promisable(state, work) & scope & ~closed

        search = Search(rooms, allowed, neighbours=neighbours, preference=preference)
        if scope and (place := search.find(job)):
            start = Start(job, place)
            spans = calendar.promised_spans(start, due)
            if not flaw(calendar, start, spans) and not calendar.guarantees.overborrows(
                job, start.tasks
            ):
                return start
    return None
