"""The kernel's checks of one start, beside the starts before it."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence

from apportion.core.commit.maintenance import check_maintenance, latest_begin
from apportion.core.state.draft import Draft, Entry, Start
from apportion.core.state.jobs import Gang
from apportion.core.state.nodes import contains
from apportion.core.state.observed.tracked import refusal_budget
from apportion.core.state.quorums import can_spare, quorums
from apportion.core.state.quota.accounts import NODE, Account, Postings
from apportion.core.state.quota.claims import is_claim
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.amounts import total
from apportion.spec.model.events import EvictionReason
from apportion.spec.model.proposal import Code, Refusal
from apportion.spec.rules import capacity, preemption


def check_last(draft: Draft, entry: Entry) -> Iterator[Refusal]:
    """What is wrong with the start just pushed, whatever comes after it."""
    state, job = draft.state, entry.start.job
    if not job.ready:
        yield Refusal(Code.NOT_READY, job.name, "gated, unsupported or of an incomplete gang")
    if job.gang and not job.gang.is_whole(_members(draft, job.gang)):
        yield Refusal(Code.NOT_READY, job.name, "its gang would not be whole")
    if job.gang and job.gang.running and all(work in draft.gone for work in job.gang.running):
        yield Refusal(Code.GANG_BROKEN, job.name, job.gang.name)
    if job.follows and job.follows not in draft.entries:
        yield Refusal(Code.NOT_READY, job.name, "its gang has not started")
    if forbidden := job.forbidden_class():
        yield Refusal(Code.CLASS_FORBIDDEN, job.name, forbidden[1])
    for work, node in entry.start.tasks:
        if not contains(state.nodes.eligible(work.constraints), node):
            yield Refusal(Code.NODE_RULED_OUT, work.name, state.nodes.all[node].name)
        if contains(state.barred(work), node):
            yield Refusal(Code.ENDLESS_IN_BOUNDED_POOL, work.name, state.nodes.all[node].name)
        for rival, closed in state.promised_rivals(work):
            if contains(closed, node):
                yield Refusal(Code.ROOM_PROMISED, work.name, rival.name)
    yield from check_maintenance(state, entry.start)
    yield from _check_neighbours(draft, entry.start)
    if entry.overborrowed and state.nominees.get(job) != entry.start.nodes:  # Judged already.
        yield Refusal(Code.BORROWS_FOR_GOOD, job.name, entry.overborrowed)
    if entry.start.victims:
        yield from _check_victims(draft, entry)


def _members(draft: Draft, gang: Gang) -> list[Work]:
    staying = [work for work in gang.running if work not in draft.gone]
    return staying + [work for work in gang.waiting if work in draft.placed]


def _check_neighbours(draft: Draft, start: Start) -> list[Refusal]:
    """Affinity and spread hold as each task is placed, so a gang is placed again, one by one."""
    neighbours, refusals = draft.neighbours, []
    if any(neighbours.ties(work).order_matters for work in start.job.tasks):
        for work, node in start.tasks:
            neighbours.remove(work, node)
        for work, node in start.tasks:
            if not contains(neighbours.meeting_affinity(work), node):
                refusals.append(Refusal(Code.AFFINITY_UNMET, work.name))
            if not contains(neighbours.within_skew(work), node):
                refusals.append(Refusal(Code.SPREAD_EXCEEDED, work.name))
            neighbours.add(work, node)
    return refusals


def _check_victims(draft: Draft, entry: Entry) -> Iterator[Refusal]:
    state, job = draft.state, entry.start.job
    rights = state.evictions.rights(job, entry.guarantor)
    for victim in entry.start.victims:
        if not state.is_evictable(victim):
            yield Refusal(Code.VICTIM_PROTECTED, job.name, victim.name)
        if not (reason := state.evictions.reason(rights, state.evictions.exposures[victim])):
            yield Refusal(Code.VICTIM_NOT_OUTRANKED, job.name, victim.name)
        reclaims, delay = reason is EvictionReason.RECLAIM, state.policy.reclaim_delay
        overrides = preemption.overrides_budget(reclaims, state.now, job.since, delay)
        undeletable = refusal_budget(victim.name, reclaimed=True)
        for budget in victim.budgets:
            is_own = budget in victim.task.budgets and budget != undeletable
            may_go = preemption.may_disrupt(draft.spent[budget], state.budgets[budget])
            if not may_go and not (overrides and is_own):
                yield Refusal(Code.BUDGET_EXCEEDED, job.name, budget)
    for gang in gang_shares(state, entry.start.victims):
        if _members(draft, gang) and not can_spare(state, gang, gang.running, draft.gone):
            yield Refusal(Code.GANG_BROKEN, job.name, gang.name)
    if state.has_claims:
        begin = latest_begin(state, entry.start)  # It must still be gone in time itself.
        ends = state.bookings.end_if_started
        later = total(
            state.claims.charged(work, node, ends(work, state.now), ends(work, begin))
            for work, node in entry.start.tasks
        )
        for account in state.accounts.exceeded(draft.used, later):
            yield Refusal(
                Code.ROOM_PROMISED, job.name, next(iter(state.claims.claimants[account])).name
            )


def check_room(draft: Draft, entry: Entry) -> Iterator[Refusal]:
    """Whether a start that is in the draft fits beside everything else there."""
    for account in overdrawn(draft, entry.postings):
        code = Code.NODE_FULL if account[0] == NODE else Code.LIMIT_EXCEEDED
        code = Code.ROOM_PROMISED if is_claim(account) else code
        yield Refusal(code, entry.start.job.name, " ".join(account))
    for work, node in entry.start.tasks if draft.state.ties else ():
        for rival in draft.neighbours.clashes(work, node):
            yield Refusal(Code.CLASH, work.name, rival.name)


def overdrawn(draft: Draft, posted: Postings, returning: Postings | None = None) -> list[Account]:
    """The accounts that could not take what was `posted`; or could not, were more to return."""
    accounts, extra = draft.state.accounts, returning or {}
    return [
        account
        for account in (posted if returning is None else returning)
        if not capacity.may_post(
            draft.used.get(account, 0) + extra.get(account, 0) - posted.get(account, 0),
            posted.get(account, 0),
            accounts.ceiling(account),
        )
    ]


def try_start(draft: Draft, start: Start) -> bool:
    """Push a start if it is sound and fits at once; otherwise leave the draft as it was."""
    entry = draft.push(start)
    if any(check_last(draft, entry)) or any(check_room(draft, entry)):
        draft.pop()
        return False
    return True


def is_in_the_way(
    draft: Draft,
    victims: Sequence[Work],
    posted: Postings,
    placed: Container[Work],
    discounted: Postings | None = None,
) -> bool:
    """Whether these victims, were they to stay, would stop the tasks that were placed."""
    returning = draft.state.accounts.held_by(victims)
    if discounted:
        returning = {a: amount - discounted.get(a, 0) for a, amount in returning.items()}
    if overdrawn(draft, posted, returning):
        return True
    return any(rival in placed for v in victims for rival in draft.neighbours.clashes(v, v.node))


def gang_shares(state: State, victims: Iterable[Work]) -> dict[Gang, list[Work]]:
    """The victims that belong to gangs, gang by gang."""
    by_gang: dict[Gang, list[Work]] = defaultdict(list)
    for victim in victims:
        if gang := state.job_of[victim].gang:
            by_gang[gang].append(victim)
    return by_gang


def reprieves(draft: Draft, victims: Collection[Work]) -> Iterator[tuple[Work, ...]]:
    """The least sets of these victims that could stay: one task, or a quorum of a dead gang."""
    yield from ((victim,) for victim in victims if not draft.state.job_of[victim].gang)
    for gang, going in gang_shares(draft.state, victims).items():
        dead = all(member in draft.gone for member in gang.running)
        yield from quorums(draft.state, gang, going) if dead else zip(going)
