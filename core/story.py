"""One task's part in a cycle, in sentences."""

from collections.abc import Iterator
from typing import Literal

from apportion.core.cycle import Outcome
from apportion.core.jobs import Work
from apportion.core.state import State
from apportion.core.tenants import Tenant
from apportion.spec.events import Evicted, EvictionReason, Placed
from apportion.spec.plan import Story
from apportion.spec.units import show_amounts, show_duration, show_names


def tell(outcome: Outcome, work: Work) -> Story:
    draft, state = outcome.draft, outcome.draft.state
    kind: Literal["placed", "pending", "evicted", "running", "terminating"]
    remedy = None
    if work.task.terminating:
        kind, decision = "terminating", list(_leaving(outcome, work))
    elif work in draft.placed:
        kind, decision = "placed", list(_placed(outcome, work))
    elif work in draft.gone:
        kind, decision = "evicted", list(_evicted(outcome, work))
    elif work.task.node:
        kind, decision = "running", list(_running(state, work))
    else:
        diagnosis = outcome.waiting[state.job_of[work]]
        kind, decision = "pending", [f"It waits ({diagnosis.reason}): {diagnosis.message}."]
        remedy = diagnosis.remedy
    facts = tuple(_facts(state, work))
    return Story(task=work.name, outcome=kind, facts=facts, decision=tuple(decision), remedy=remedy)


def _facts(state: State, work: Work) -> Iterator[str]:
    yield f"It asks for {show_amounts(work.request)}."
    for vertex in reversed(work.tenant.path):
        role = "Its tenant is" if vertex is work.tenant else "Above that is"
        guarantee = show_amounts(vertex.guarantee) if vertex.guarantee else "nothing"
        limit = f" and limited to {show_amounts(vertex.limit)}" if vertex.limit else ""
        yield f"{role} {vertex.name}, which is guaranteed {guarantee}{limit}."
    named = f"Its class {work.class_name} has" if work.class_name else "It has no class, and"
    preempts = "may preempt" if work.preempts else "never preempts"
    preemptible = "is preemptible" if work.preemptible else "is not preemptible"
    yield f"{named} priority {work.priority}; it {preempts} and {preemptible}."
    if work.task.gang in state.gangs:
        gang = state.gangs[work.task.gang]
        needs = "an unknown number of" if gang.min_member is None else gang.min_member
        yield (
            f"Its gang {gang.name} needs {needs} pods: "
            f"{len(gang.running)} run and {len(gang.waiting)} wait."
        )
    if work.task.node:
        yield f"It has run on {work.task.node} for {show_duration(work.runtime)}."
    else:
        yield f"It has waited {show_duration(max(0, state.now - work.created))}."


def _standing(holder: Tenant) -> str:
    return f"held by the guarantee of {holder.name}" if holder.depth else "held by no guarantee"


def _placed(outcome: Outcome, work: Work) -> Iterator[str]:
    event = next(e for e in outcome.events if isinstance(e, Placed) and e.task == work.name)
    entry = outcome.draft.entries[outcome.draft.state.job_of[work]]
    when = f"once {show_names(event.after, most=8)} has gone" if event.after else "now"
    if len(event.after) > 1:
        when = when.replace(" has gone", " have gone")
    yield f"It starts on {event.node} {when}, {_standing(entry.holder)}."
    if victims := sorted(victim.name for victim in entry.start.victims):
        yield f"It has no place without victims, so it evicts {show_names(victims, most=8)}."


def _evicted(outcome: Outcome, work: Work) -> Iterator[str]:
    event = next(e for e in outcome.events if isinstance(e, Evicted) and e.task == work.name)
    job = outcome.draft.gone[work]
    if event.reason is EvictionReason.RECLAIM:
        owner = outcome.draft.entries[job].holder.name
        why = f"it borrows room that {owner} is guaranteed"
    else:
        why = f"priority {job.priority} outranks its {work.priority}"
    yield f"It is evicted for {event.for_task} ({event.reason}): {why}."
    owner = work.task.owner or ""
    yield f"{owner} can recreate it." if owner else "It has no owner, so nothing will recreate it."


def _running(state: State, work: Work) -> Iterator[str]:
    job = state.job_of[work]
    yield f"It keeps running, {_standing(state.holders[job])}."
    if job.preemptible and not state.is_evictable(work):
        yield f"It cannot be evicted for {show_duration(work.terms.min_runtime - work.runtime)}."


def _leaving(outcome: Outcome, work: Work) -> Iterator[str]:
    yield "It is terminating; its room counts as taken until it is gone."
    heirs = [e.task for e in outcome.events if isinstance(e, Placed) and work.name in e.after]
    if heirs:
        yield f"Waiting for that: {show_names(heirs, most=8)}."
