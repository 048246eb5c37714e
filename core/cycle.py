"""The one scheduling cycle: a pure function of a state and a proposer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from apportion.core.commit.completion import completed
from apportion.core.commit.kernel import Committed, commit
from apportion.core.reservations.keeper import keep_room, start_due
from apportion.core.reservations.promises import Scout
from apportion.core.reservations.terms import time_outs
from apportion.core.state.draft import Draft
from apportion.core.state.jobs import Job
from apportion.core.state.quota.loans import is_loan
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.cluster import Promise
from apportion.spec.model.events import Borrowed, Event, Evicted, Placed, Promised, Withdrawn
from apportion.spec.model.proposal import Proposal, Refusal
from apportion.spec.model.tenants import Tenant

Proposer = Callable[[State], Proposal]


@dataclass(frozen=True)
class Outcome:
    before: State
    proposal: Proposal  # As committed: empty if the proposer's was refused.
    refusal: Refusal | None
    events: list[Event]
    draft: Draft  # On the state that the proposer saw: `before`, and the kernel's own pass.
    gate_refused: bool = False  # The refusal is of a pass that the kernel made: a fault of ours.

    @cached_property
    def memo(self) -> dict[object, Any]:
        return {}

    @cached_property
    def placed(self) -> dict[Work, Placed]:
        works = self.before.works
        return {works[event.task]: event for event in self.events if isinstance(event, Placed)}

    @cached_property
    def evicted(self) -> dict[Work, Evicted]:
        works = self.before.works
        return {works[event.task]: event for event in self.events if isinstance(event, Evicted)}

    def guarantor(self, task: str) -> Tenant:
        """The vertex that holds a task which this cycle starts or leaves running."""
        state = self.draft.state
        job = state.job_of[state.works[task]]
        return (
            self.draft.entries[job].guarantor
            if job in self.draft.entries
            else state.guarantors[job]
        )

    def promise_ends(self) -> dict[str, int]:
        """For each task that is promised room once this cycle is stored, its booking's end."""
        state, promises = self.before, dict(self.before.cluster.promises)
        for event in self.events:
            if isinstance(event, Promised):
                promises[event.job] = Promise(event.lane, event.due, event.nodes)
            elif isinstance(event, Withdrawn):
                promises.pop(event.job, None)
        return {
            name: state.bookings.end_if_promised(state.works[name], promise.due)
            for promise in promises.values()
            for name in promise.nodes
            if name in state.works
        }

    def left(self) -> list[Job]:
        """The jobs that still wait, the most urgent first."""
        left = (job for job in self.draft.state.waiting if job not in self.draft.entries)
        return sorted(left, key=attrgetter("urgency"))


def run_cycle(before: State, proposer: Proposer | None, scout: Scout | None = None) -> Outcome:
    """The kernel keeps its promises, whatever the proposer does or fails to do."""
    events, deferred = keep_room(before, scout)
    state = before.after(events)
    lanes_freed = bool(state.due)
    proposal, refusal, result = _consult(state, proposer)
    if state.due and not result.events:
        events += (due := start_due(state))
        state = state.after(due)
        proposal, refusal, result = _consult(state, proposer)
    events += result.events
    # A job that had room held, or has taken such room, changes what is held for the rest.
    started = result.draft.entries if state.holders else ()
    if (
        lanes_freed
        or deferred
        or any(j in state.holders or j.tasks[0] in state.passes for j in started)
    ):
        events += keep_room(state.after(result.events), scout, is_last=True).events
    # Last, so that nothing in this cycle counts on the room of a task that is only overdue.
    evicted = {event.task for event in events if isinstance(event, Evicted)}
    events += [event for event in time_outs(state) if event.task not in evicted]
    events += _loans(state, result)
    return Outcome(before, proposal, refusal, events, result.draft)


def _loans(state: State, result: Committed) -> Iterator[Event]:
    yield from state.loans.changes()
    for event in result.events if state.guarantees.keys else ():
        if isinstance(event, Placed) and not event.after:
            job = state.job_of[state.works[event.task]]
            entry = result.draft.entries[job]
            if is_loan(job, entry.guarantor, entry.load):
                yield Borrowed(at=state.now, task=event.task, since=state.now)


def _consult(state: State, proposer: Proposer | None) -> tuple[Proposal, Refusal | None, Committed]:
    """A refused proposal changes nothing."""
    proposal = proposer(state) if proposer else Proposal()
    refusal = None
    if isinstance(result := commit(state, proposal), Refusal):
        proposal, refusal, result = Proposal(), result, Committed([], Draft(state))
    whole = completed(result)
    if len(whole.draft.gone) > len(result.draft.gone):
        proposal = replace(proposal, optimal=False)
    return proposal, refusal, whole
