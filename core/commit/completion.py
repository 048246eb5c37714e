"""The starts that the kernel adds to a proposal, so that no promise rests on a proposer."""

from collections.abc import Iterator
from operator import attrgetter

from apportion.core.commit.checks import is_in_the_way, overdrawn, reprieves, try_start
from apportion.core.commit.holds import Hold, holds_of
from apportion.core.commit.kernel import Committed, commit
from apportion.core.state.draft import Draft, Start
from apportion.core.state.work import Work
from apportion.spec.model.proposal import Proposal
from apportion.spec.rules import preemption


def completed(result: Committed) -> Committed:
    """With each job that was left out although the room that is held for it has cleared."""
    state, holds = result.draft.state, holds_of(result.draft.state)
    reserved = (Start(job, state.promised_nodes(job, r)) for job, r in state.reservations.items())
    for start in (*holds.nominations, *reserved):
        if start.job not in result.draft.entries and try_start(result.draft, start):
            result = _extended(result, result.draft.pop())
    for hold in holds.guarantees:
        since, delay = hold.job.since, state.policy.reclaim_delay
        is_due = preemption.overrides_budget(True, state.now, since, delay)
        if (
            is_due
            and hold.job not in result.draft.entries
            and (late := _reclaim(result.draft, hold))
        ):
            result = _extended(result, late)
    return result


def _extended(result: Committed, start: Start) -> Committed:
    state, starts = result.draft.state, (*result.draft.starts, start)
    more = commit(state, Proposal(tuple(each.by_name(state) for each in starts)))
    return more if isinstance(more, Committed) else result


def _reclaim(draft: Draft, hold: Hold) -> Start | None:
    """The held room, with the victims that it needs, whatever their disruption budgets allow."""
    victims, job = list(dict.fromkeys(_borrowers(draft, hold))), hold.job
    while any(work.task.budgets for work in victims):
        entry = draft.push(start := Start(job, hold.nodes, tuple(victims)))
        fits, groups = not overdrawn(draft, entry.postings), reprieves(draft, victims)
        idle = [g for g in groups if not is_in_the_way(draft, g, entry.postings, job.tasks)]
        draft.pop()
        if not fits or not idle:
            return start if fits else None
        spared = max(idle, key=lambda group: max(map(_worth, group)))
        victims = [work for work in victims if work not in spared]
    return None


def _borrowers(draft: Draft, hold: Hold) -> Iterator[Work]:
    """Those that hold what the job lacks, or clash with it, and the rest of their gangs."""
    state = draft.state
    tasks = Start(hold.job, hold.nodes).tasks
    short = set(state.accounts.exceeded(draft.used, state.accounts.posted_by(tasks)))
    rivals = {rival for task in tasks for rival in draft.neighbours.clashes(*task)}
    victims = state.victims_for(state.evictions.reclaiming(hold.job, hold.guarantor))
    legal = {work for work in victims if work not in draft.gone}
    for work in sorted(legal, key=attrgetter("name")):
        if work in rivals or not short.isdisjoint(state.accounts.holdings(work)):
            gang = state.job_of[work].gang
            yield from (mate for mate in gang.running if mate in legal) if gang else (work,)


def _worth(work: Work) -> tuple[bool, bool, int, int]:
    return bool(work.budgets), work.task.opts_out, work.priority, -work.started
