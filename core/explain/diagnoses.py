"""A reason to wait, with its cause and remedy, for the reasons that need no search."""

from dataclasses import dataclass
from difflib import get_close_matches

from msgspec.structs import replace

from apportion.core.explain.misses import scarcest_first
from apportion.core.state.draft import Draft
from apportion.core.state.jobs import Gang, Job, short_roles
from apportion.core.state.rights import Exposure, Rights
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.amounts import SLOTS
from apportion.spec.model.cluster import OVERLAPPING
from apportion.spec.model.events import EvictionReason
from apportion.spec.output.phrases import Phrase, Say
from apportion.spec.output.plan import PendingReason as Reason
from apportion.spec.rules.preemption import Powers


@dataclass(frozen=True, slots=True)
class Diagnosis:
    reason: Reason
    cause: Phrase
    remedy: Phrase
    start_by: int | None = None
    is_assured: bool = False  # It will start with no room held for its age.


DEFERRED = Diagnosis(Reason.DEFERRED, Say.DEFERRED(), Say.RAISE_TIME_LIMIT())


def unready(job: Job) -> Diagnosis:
    def of(work: Work, cause: Phrase) -> Phrase:
        return Say.OF_MEMBER(task=work.name, cause=cause) if len(job.tasks) > 1 else cause

    for work in job.tasks:
        if work.unsupported:
            cause = of(work, Say.UNSUPPORTED(fields=work.unsupported))
            remedy = Say.YIELD_TOO() if work.misfit else Say.COMPLETE_INPUT()
            return Diagnosis(Reason.UNSUPPORTED, cause, remedy)
    for work in job.tasks:
        if gates := work.task.gates:
            return Diagnosis(Reason.BACKOFF, of(work, Say.GATED(gates=gates)), Say.UNGATE())
    for work in job.tasks:
        if work.resting and work.rests_until is not None:
            code = Say.COOLS_DOWN if work.task.evicted else Say.BACKS_OFF
            return Diagnosis(Reason.BACKOFF, of(work, code(until=work.rests_until)), Say.WAIT())
    return _incomplete(job.gang or Gang(job.name, None))


def _incomplete(gang: Gang) -> Diagnosis:
    if gang.min_member is None:
        return Diagnosis(Reason.GANG_INCOMPLETE, Say.GANG_UNSIZED(gang=gang.name), Say.ADD_GROUP())
    members = [work.task for work in gang.running + gang.waiting]
    if other := next(filter(None, (task.gang_terms.elsewhere for task in members)), None):
        cause = Say.GANG_AWAITS(gang=gang.name, task=other)
        return Diagnosis(Reason.GANG_INCOMPLETE, cause, Say.ONE_SCHEDULER())
    if short := short_roles(members, gang.minimums):
        role, missing = min(short.items())
        size = gang.minimums[role]
        cause = Say.GANG_LACKS_ROLE(gang=gang.name, exist=size - missing, size=size, role=role)
        return Diagnosis(Reason.GANG_INCOMPLETE, cause, Say.ADD_MEMBERS(missing=missing))
    exist, size = len(members), gang.quorum
    cause = Say.GANG_SHORT(gang=gang.name, exist=exist, size=size)
    return Diagnosis(Reason.GANG_INCOMPLETE, cause, Say.ADD_MEMBERS(missing=size - exist))


def unknown_resource(state: State, job: Job) -> Phrase | None:
    """The remedy, if it asks for something that no node has."""
    asked = set(job.request)
    if not (lacking := min(asked - {SLOTS, *state.nodes.totals}, default=None)):
        return None
    if near := get_close_matches(lacking, sorted(state.nodes.totals), n=1, cutoff=0.8):
        return Say.RESPELL(near=near[0], resource=lacking)
    return Say.ADD_RESOURCE(resource=lacking)


def over_budget(draft: Draft, job: Job, rights: Rights, victims: list[Work]) -> Diagnosis:
    state, budgets = draft.state, [budget for work in victims for budget in work.budgets]
    allowed, spent = state.budgets, draft.spent
    name = min(budgets, key=lambda budget: allowed[budget] - spent[budget])
    is_declared = name in draft.state.cluster.budgets
    budget = Say.DISRUPTION_BUDGET(name=name) if is_declared else name
    cause = Say.OVER_BUDGET(budget=budget, allowed=allowed[name])
    if spent[name]:
        cause = Say.PARTLY_SPENT(budget=cause, spent=spent[name])
    remedy = Say.LOOSEN_BUDGET(name=name) if is_declared else Say.RAISE_BUDGET(budget=name)
    if OVERLAPPING in name:
        remedy = Say.ONE_BUDGET()
    reasons = {state.evictions.reason(rights, state.evictions.exposures[w]) for w in victims}
    until = job.since + state.policy.reclaim_delay
    if is_declared and reasons == {EvictionReason.RECLAIM} and state.now < until:
        cause = Say.OVERRIDES_LATER(cause=cause, until=until)
        remedy = Say.NOTHING_BUT_TIME(remedy=Say.LOWER_DELAY())
        return Diagnosis(Reason.DISRUPTION_BUDGET, cause, remedy, is_assured=True)
    return Diagnosis(Reason.DISRUPTION_BUDGET, cause, remedy)


def unripe(job: Job, works: list[Work], state: State) -> Diagnosis:
    """For a job that will fit once these have passed their `min_runtime`."""
    work = _most_in_the_way(job, works)
    cause = Say.UNRIPE(wait=max(0, work.min_runtime - state.tenure(work)))
    longest = max(0, *(each.min_runtime - state.tenure(each) for each in works))
    return _blocked(work, works, cause, Say.WAIT_UP_TO(wait=longest))


def protected(state: State, job: Job, rights: Rights, works: list[Work]) -> Diagnosis:
    works = [work for work in works if not work.system or work.task.fixed] or works
    work = _most_in_the_way(job, works)
    running = state.job_of[work]
    if work.task.fixed:
        cause = Say.STUCK() if work.task.deletion else Say.FOREIGN()
    elif not running.preemptible:
        cause = Say.SYSTEM() if work.system else Say.NOT_PREEMPTIBLE()
    elif not state.is_preemptible(running):
        cause = Say.OPTS_OUT(tenant=running.tenant.name)
    elif not state.evictions.reason(rights, exposure := state.evictions.exposures[work]):
        cause = _beyond_reach(state, rights, exposure)
    else:
        cause = Say.GANG_STAYS()
    remedy = Say.AWAIT_ENDS() if works[1:] else Say.AWAIT_END(task=work.name)
    if work.system and not work.task.fixed:
        remedy = Say.ASK_LESS_OR_ADD()
    return _blocked(work, works, cause, remedy)


def _beyond_reach(state: State, rights: Rights, victim: Exposure) -> Phrase:
    if state.evictions.reason(replace(rights, powers=Powers()), victim):
        return Say.NO_RIGHT(tenant=rights.tenant.name, key=_narrowing_key(state, rights, victim))
    if state.evictions.reason(replace(rights, in_share=True), victim):
        return Say.IN_SHARE(tenant=victim.tenant.name)
    return Say.GUARANTEED(tenant=victim.guarantor.name)


def _narrowing_key(state: State, rights: Rights, victim: Exposure) -> str:
    if victim.tenant is rights.tenant:
        return "preempts_own"
    reclaiming = replace(rights.powers, reclaims=True, reclaims_any=True)
    if state.evictions.reason(replace(rights, powers=reclaiming), victim):
        return "reclaims"
    may_preempt = rights.powers.preempts_while_borrowing
    return "max_victim_priority" if may_preempt else "preempts_while_borrowing"


def _most_in_the_way(job: Job, works: list[Work]) -> Work:
    resources = scarcest_first(job.request)
    return min(works, key=lambda w: (w.system, [-w.request.get(r, 0) for r in resources], w.name))


def _blocked(work: Work, works: list[Work], cause: Phrase, remedy: Phrase) -> Diagnosis:
    cause = Say.BLOCKED(task=work.name, node=work.task.node, cause=cause)
    if works[1:]:
        cause = Say.ONE_OF_MANY(blocked=cause, count=len(works))
    return Diagnosis(Reason.PROTECTED, cause, remedy)
