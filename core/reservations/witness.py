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
from apportion.spec.rules import reservations


def cannot_claim(state: State, job: Job) -> str | None:
    """Why a job gets no promise, whatever the room."""
    if not job.ready or job.forbidden_class():
        return "it may not start"
    if job.follows:
        return "its gang starts first"
    for work in job.tasks:
        if not work.terms.claims:
            return f"its class {work.class_name} has `claims: false`"
        if state.neighbours.ties(work).depends_on_strangers:
            return "its pod affinity or spread depends on other pods, which no promise can hold"
        if state.policy.bounded_pool and state.bookings.is_endless(work):
            return "it neither ends nor yields, and promises are made only in the `bounded_pool`"
    return None


def promisable(state: State, work: Work) -> NodeSet:
    """A task that joins a running gang is promised only that gang's domain."""
    return state.permitted(work) & state.promising_nodes & state.neighbours.meeting_affinity(work)


def flaw(calendar: Calendar, start: Start, spans: list[Span]) -> str | None:
    """Why a job cannot have these bookings on a promise, if it cannot."""
    state = calendar.state
    for work, node in start.tasks:
        if not contains(promisable(state, work), node):
            return f"{state.nodes.all[node].name} no longer takes {work.name}"
    nodes = dict(start.tasks)
    for mark, works in state.neighbours.sharers(nodes).items():
        if len({mark.topology.domain(nodes[work]) for work in works}) > 1:
            return f"its nodes do not share one {mark.topology.key}"
    return calendar.obstacle(spans)


def overborrows(calendar: Calendar, start: Start) -> bool:
    guarantees, job = calendar.guarantees, start.job
    load = guarantees.load(start.tasks) if job.permanent else {}
    return bool(guarantees.overborrowed(guarantees.guarantor(job.tenant, start.tasks, load), load))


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
    rooms, neighbours = calendar.rooms(due, until), Neighbours(state.ties, state.nodes.everything)
    for span in calendar.spans() if any(work in state.ties for work in job.tasks) else ():
        if reservations.outlasts(span.until, due) and reservations.outlasts(until, span.begin):
            neighbours.add(span.work, span.node)
    for scope in dict.fromkeys([sum(scopes), *scopes, *mixed]):

        def allowed(work: Work, scope: NodeSet = scope) -> NodeSet:
            return promisable(state, work) & scope

        search = Search(rooms, allowed, neighbours=neighbours, preference=preference)
        if scope and (place := search.find(job)):
            start = Start(job, place)
            spans = calendar.promised_spans(start, due)
            if not flaw(calendar, start, spans) and not overborrows(calendar, start):
                return start
    return None
