"""One task's part in a cycle, in sentences."""

from collections.abc import Iterator
from typing import Literal

from apportion.core.cycle import Outcome
from apportion.core.explain.estimates import estimates, said
from apportion.core.explain.waiting import why_waiting
from apportion.core.state.quota.standing import located
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.cluster import real_budgets
from apportion.spec.model.events import EvictionReason, Placed
from apportion.spec.model.tenants import Tenant
from apportion.spec.output.phrases import Say, show
from apportion.spec.output.plan import Story
from apportion.spec.output.units import show_amounts, show_duration, show_names
from apportion.spec.output.vocabulary import Vocabulary


def tell(outcome: Outcome, work: Work, words: Vocabulary) -> Story:
    """`work` is one of the tasks of `outcome.before`."""
    state = outcome.before
    kind: Literal["placed", "pending", "evicted", "running", "terminating"]
    remedy = None
    if work.task.terminating:
        kind, decision = "terminating", list(_leaving(outcome, work))
    elif work in outcome.placed:
        kind, decision = "placed", list(_placed(outcome, work))
    elif work in outcome.evicted:
        kind, decision = "evicted", list(_evicted(outcome, work, words))
    elif work.task.node:
        kind, decision = "running", [*_running(state, work), *_weight(state, work, words)]
    else:
        later = outcome.draft.state
        diagnosis = why_waiting(outcome)[job := later.job_of[later.works[work.name]]]
        cause, remedy = show(diagnosis.cause, words), show(diagnosis.remedy, words)
        kind, decision = "pending", [f"It waits ({diagnosis.reason}): {cause}."]
        if (estimate := estimates(outcome).get(job)) is not None:
            decision.append(f"It has {'the ' * isinstance(estimate, int)}{show(said(estimate))}.")
    facts = tuple(_facts(state, work, words))
    return Story(task=work.name, outcome=kind, facts=facts, decision=tuple(decision), remedy=remedy)


def _facts(state: State, work: Work, words: Vocabulary) -> Iterator[str]:
    yield f"It asks for {show_amounts(work.request, words)}."
    for vertex in reversed(work.tenant.path):
        role = "Its tenant is" if vertex is work.tenant else "Above that is"
        guarantee = show_amounts(vertex.guarantee, words) if vertex.guarantee else "nothing"
        limit = f" and limited to {show_amounts(vertex.limit, words)}" if vertex.limit else ""
        yield f"{role} {vertex.name}, which is guaranteed {guarantee}{limit}."
    named = f"Its class {work.class_name} has" if work.class_name else "It has no class, and"
    preempts = "may preempt" if work.preempts else "never preempts"
    preemptible = "is preemptible" if work.preemptible else "is not preemptible"
    if work.task.fixed:
        preemptible = "as a pod that is stuck terminating, or another scheduler's, is no victim"
    elif work.system and not words.kubernetes:
        preemptible = "at a system-critical priority is never a victim"
    elif work.system:
        preemptible = "as a DaemonSet, static or system-critical pod is never a victim"
    elif work.terms.preemptible and not work.preemptible:
        preemptible = "is itself marked as not preemptible"
    elif work.preemptible and work.task.opts_out:
        preemptible = "by its own mark is spared within its guarantee, and elsewhere evicted last"
    yield f"{named} priority {work.priority}; it {preempts} and {preemptible}."
    if work.task.gang in state.gangs:
        gang = state.gangs[work.task.gang]
        needs = "an unknown number of" if gang.min_member is None else gang.quorum
        roles = [f"{least} {role}" for role, least in sorted(gang.minimums.items())]
        among = f" ({show_names(roles)})" if roles else ""
        yield (
            f"Its gang {gang.name} needs {needs} {words.task}s{among}: "
            f"{len(gang.running)} run and {len(gang.waiting)} wait."
        )
    if work.task.node:
        yield f"It has run on {work.task.node} for {show_duration(work.runtime(state.now))}."
    else:
        yield _waited(work, state.now)


def _waited(work: Work, now: int) -> str:
    age, since = show_duration(max(0, now - work.created)), work.task.since
    if since is None or since <= work.created:
        return f"It has waited {age}."
    if since > now:
        return f"It was submitted {age} ago, and backs off for {show_duration(since - now)}."
    return f"It was submitted {age} ago, and has waited {show_duration(now - since)} to run again."


def _standing(guarantor: Tenant) -> str:
    return (
        f"held by the guarantee of {guarantor.name}" if guarantor.depth else "held by no guarantee"
    )


def _placed(outcome: Outcome, work: Work) -> Iterator[str]:
    event, before = outcome.placed[work], outcome.before
    verb = "have" if event.after[1:] else "has"
    when = f"once {show_names(event.after, most=8)} {verb} gone" if event.after else "now"
    yield f"It starts on {event.node} {when}, {_standing(outcome.guarantor(work.name))}."
    members = {member.name for member in before.job_of[work].tasks}
    if victims := sorted(v.name for v, e in outcome.evicted.items() if e.for_task in members):
        yield f"It has no place without victims, so it evicts {show_names(victims, most=8)}."


def _evicted(outcome: Outcome, work: Work, words: Vocabulary) -> Iterator[str]:
    event, before = outcome.evicted[work], outcome.before
    job = before.job_of[before.works[event.for_task]]
    if event.reason is EvictionReason.RECLAIM:
        why = f"it borrows room that {outcome.guarantor(event.for_task).name} is guaranteed"
    elif event.reason is EvictionReason.STARVATION:
        whose = "its gang's" if work.task.gang else "its"
        why = f"its class yields, {whose} term is over, and the room is promised"
    elif event.reason is EvictionReason.FAIR_SHARE:
        why = f"{work.tenant.name} holds more than its fair share, and {job.tenant.name} less"
    elif job.priority == before.job_of[work].priority:
        why = "that job is older, and of the same priority"
    else:
        why = f"priority {job.priority} outranks its {work.priority}"
    yield f"It is evicted for {event.for_task} ({event.reason}): {why}."
    yield from _weight(before, work, words)
    if event.overrides:
        waited = show_duration(before.now - job.since)
        budget = f"the disruption budget {show_names(real_budgets(event.overrides))}"
        yield f"That job has waited {waited}, so it overrides {budget}."
    if owner := work.task.owner:
        yield f"{owner} can recreate it." if words.kubernetes else "It can run again."
    elif words.kubernetes:
        yield "It has no owner, so nothing will recreate it."
    else:
        yield "It is not safe to repeat, so it ends."


def _running(state: State, work: Work) -> Iterator[str]:
    job = state.job_of[work]
    yield f"It keeps running, {_standing(state.guarantors[job])}."
    if state.is_preemptible(job) and not state.is_evictable(work):
        left = work.min_runtime - state.tenure(work)
        yield f"It cannot be evicted for {show_duration(left)}."


def _weight(state: State, work: Work, words: Vocabulary) -> Iterator[str]:
    job = state.job_of[work]
    vertex = state.guarantees.outweighed(job.tenant, located(job), state.guarantors[job])
    if vertex and not work.system:
        yield f"It borrows, as {show(Say.OUTWEIGHS(tenant=vertex.name), words)}."


def _leaving(outcome: Outcome, work: Work) -> Iterator[str]:
    yield "It is terminating; its room counts as taken until it is gone."
    heirs = [e.task for e in outcome.events if isinstance(e, Placed) and work.name in e.after]
    if heirs:
        yield f"Waiting for that: {show_names(heirs, most=8)}."
