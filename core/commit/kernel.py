"""The kernel: accepts a proposal whole, as events, or refuses it whole, with a code."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from msgspec.structs import replace

from apportion.core.commit.checks import (
    check_last,
    check_room,
    is_in_the_way,
    overdrawn,
    reprieves,
)
from apportion.core.commit.holds import holds_of
from apportion.core.commit.releases import awaited
from apportion.core.state.bookings import stored
from apportion.core.state.draft import Draft, Entry, Start
from apportion.core.state.jobs import Job
from apportion.core.state.quota.accounts import Account, Postings
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.amounts import add_to
from apportion.spec.model.events import Event, Evicted, Placed
from apportion.spec.model.proposal import Code, Proposal, ProposedStart, Refusal
from apportion.spec.rules import capacity, preemption


@dataclass(frozen=True, slots=True)
class Committed:
    events: list[Event]  # Evictions come before the placements that wait for them.
    draft: Draft


def commit(state: State, proposal: Proposal) -> Committed | Refusal:
    if refusal := _first(_check_names(state, proposal.starts)):
        return refusal
    draft = review(state, [_resolve(state, proposed) for proposed in proposal.starts])
    if isinstance(draft, Refusal):
        return draft
    waits = awaited(draft)
    for job in state.due if waits else ():
        if waits.get(job, True):
            return Refusal(Code.ROOM_PROMISED, job.name, "it is due, and must be bound now")
    return Committed(list(_events(draft, waits)), draft)


def review(state: State, starts: Sequence[Start]) -> Draft | Refusal:
    draft = Draft(state)
    posted: dict[Account, int] = {}
    # A victim is judged twice: its own job must need it gone, and so must the finished plan.
    needless: list[tuple[Work, ...]] = []
    for start in starts:
        unmet = _unmet(draft, start, posted) if start.victims else {}
        entry = draft.push(start)
        if refusal := _first(check_last(draft, entry)):
            return refusal
        add_to(posted, entry.postings)
        for group in reprieves(draft, start.victims):
            if not is_in_the_way(draft, group, entry.postings, start.job.tasks, unmet):
                needless.append(group)
    for group in reprieves(draft, draft.gone):
        if not is_in_the_way(draft, group, posted, draft.placed):
            needless.append(group)
    spared = (Refusal(Code.VICTIM_NOT_NEEDED, draft.gone[v].name, v.name) for v, *_ in needless)
    return _first(chain(_check_whole(draft), spared)) or draft


def _unmet(draft: Draft, start: Start, posted: Postings) -> Postings:
    """Earlier jobs may use what a victim leaves over, but their want does not justify one."""
    accounts = draft.state.accounts
    return {
        account: capacity.unmet(draft.used[account], posted[account], accounts.ceiling(account))
        for task in start.tasks
        for account in accounts.postings(*task)
        if account in posted
    }


def _first(refusals: Iterable[Refusal]) -> Refusal | None:
    return min(refusals, key=lambda refusal: refusal.code, default=None)


def _check_names(state: State, starts: Sequence[ProposedStart]) -> Iterator[Refusal]:
    for start in starts:
        jobs = set()
        for name, allocation in start.allocations.items():
            if (work := state.works.get(name)) and not work.task.node and work in state.job_of:
                jobs.add(state.job_of[work])
            else:
                yield Refusal(Code.UNKNOWN_TASK, name, "no such task waits")
            if allocation.node not in state.nodes.index:
                yield Refusal(Code.UNKNOWN_NODE, name, allocation.node)
        first = min(start.allocations, default="")
        if len(jobs) != 1 or len(jobs.pop().tasks) != len(start.allocations):
            yield Refusal(Code.PARTIAL_GANG, first, "a start is exactly one whole job")
        for name in start.victims:
            if not (work := state.works.get(name)) or not work.task.node or work.task.terminating:
                yield Refusal(Code.VICTIM_NOT_RUNNING, first, name)
    named = Counter(name for start in starts for name in (*start.allocations, *start.victims))
    yield from (Refusal(Code.NAMED_TWICE, name) for name, times in named.items() if times > 1)


def _resolve(state: State, proposed: ProposedStart) -> Start:
    job = state.job_of[state.works[next(iter(proposed.allocations))]]
    nodes = tuple(state.nodes.index[proposed.allocations[work.name].node] for work in job.tasks)
    return Start(job, nodes, tuple(state.works[name] for name in proposed.victims))


def _check_whole(draft: Draft) -> Iterator[Refusal]:
    # Latest first, so that a refusal names the start that can best be done without.
    for entry in reversed(draft.entries.values()):
        yield from check_room(draft, entry)
    yield from _check_holds(draft)


def _check_holds(draft: Draft) -> Iterator[Refusal]:
    holds = holds_of(draft.state)
    entries = list(reversed(draft.entries.values()))
    absent = [start for start in holds.nominations if start.job not in draft.entries]
    kept = draft.state.accounts.posted_by(task for start in absent for task in start.tasks)
    for entry in entries if kept else ():
        shared = {account: kept[account] for account in entry.postings if account in kept}
        if taken := overdrawn(draft, entry.postings, shared):
            yield Refusal(Code.ROOM_HELD, entry.start.job.name, " ".join(taken[0]))
    for work, node in (task for start in absent if draft.state.ties for task in start.tasks):
        for rival in filter(draft.placed.__contains__, draft.neighbours.clashes(work, node)):
            yield Refusal(Code.ROOM_HELD, draft.state.job_of[rival].name, work.name)
    for hold in holds.guarantees:
        if hold.job not in draft.entries:
            for account in hold.overdrawn(draft.entries):
                job = next(
                    entry.start.job
                    for entry in entries
                    if account in entry.postings
                    and hold.binds(entry.start.job.tenant, entry.guarantor)
                )
                yield Refusal(Code.ROOM_HELD, job.name, hold.job.name)


def _events(draft: Draft, waits: Mapping[Job, list[Work]]) -> Iterator[Event]:
    state, spent = draft.state, Counter[str]()
    for entry in draft.entries.values():
        if entry.start.victims:
            yield from _evictions(state, entry, spent)
    stale = _stale_nominations(draft) if any(waits.values()) else ()
    for job, after in waits.items():
        names = tuple(work.name for work in after)
        for work, node in draft.entries[job].start.tasks:
            until = None if after else stored(state.bookings.end(work))
            host = state.nodes.all[node].name
            placed = Placed(at=state.now, task=work.name, node=host, after=names, until=until)
            if after and stale:
                placed, stale = replace(placed, displaces=stale), ()
            yield placed


def _stale_nominations(draft: Draft) -> tuple[str, ...]:
    """Were one to fit again, it could take the room that is being cleared for another job."""
    state = draft.state
    jobs = (job for job in state.waiting if job not in state.nominees and job not in draft.entries)
    return tuple(work.name for job in jobs for work in job.tasks if work.task.nominated)


def _evictions(state: State, entry: Entry, spent: Counter[str]) -> Iterator[Evicted]:
    job = entry.start.job
    arriving = {node: work for work, node in reversed(entry.start.tasks)}
    rights = state.evictions.rights(job, entry.guarantor)
    for victim in sorted(entry.start.victims, key=lambda work: work.name):
        reason = state.evictions.reason(rights, state.evictions.exposures[victim])
        if reason is None:
            raise RuntimeError(f"{victim.name} passed review without a reason")
        spent.update(budgets := victim.task.budgets)
        yield Evicted(
            at=state.now,
            task=victim.name,
            node=victim.task.node or "",
            for_task=arriving.get(victim.node, job.tasks[0]).name,
            reason=reason,
            until=state.bookings.end_if_stopped(victim),
            overrides=tuple(
                b for b in budgets if not preemption.may_disrupt(spent[b], state.budgets[b])
            ),
        )
