"""A reason to wait in words, for the reasons that need no search."""

from dataclasses import dataclass
from difflib import get_close_matches

from apportion.core.explain.misses import scarcest_first
from apportion.core.state.draft import Draft
from apportion.core.state.jobs import Gang, Job
from apportion.core.state.state import Rights, State
from apportion.core.state.work import Work
from apportion.spec.model.amounts import SLOTS, total
from apportion.spec.output.plan import PendingReason as Reason
from apportion.spec.output.units import show_count, show_duration, show_names, show_time


@dataclass(frozen=True, slots=True)
class Diagnosis:
    reason: Reason
    message: str
    remedy: str
    start_by: int | None = None


DEFERRED = Diagnosis(
    Reason.DEFERRED, "it may fit, but the search ended before it found how", "raise the time limit"
)


def unready(job: Job) -> Diagnosis:
    def whose(work: Work) -> str:
        return f"gang member {work.name}: " if len(job.tasks) > 1 else ""

    for work in job.tasks:
        if work.unsupported:
            remedy = "add what the message names to the input, or leave the pod to its scheduler"
            remedy = "let it yield too" if work.misfit else remedy
            message = whose(work) + "; ".join(work.unsupported)
            return Diagnosis(Reason.UNSUPPORTED, message, remedy)
    for work in job.tasks:
        if work.task.gates:
            message = f"{whose(work)}held by the scheduling gate {show_names(work.task.gates)}"
            return Diagnosis(Reason.BACKOFF, message, "have the gate's controller remove it")
    for work in job.tasks:
        if work.resting and work.rests_until is not None:
            what = (
                "was evicted, and cools down" if work.task.evicted else "will be retried, but not"
            )
            when = show_time(work.rests_until)
            return Diagnosis(Reason.BACKOFF, f"{whose(work)}it {what} until {when}", "wait")
    return _incomplete(job.gang or Gang(job.name, None))


def _incomplete(gang: Gang) -> Diagnosis:
    if gang.min_member is None:
        message = f"the input does not give the size of gang {gang.name}"
        return Diagnosis(Reason.GANG_INCOMPLETE, message, "add its PodGroup to the input")
    exist = len(gang.running) + len(gang.waiting)
    return Diagnosis(
        Reason.GANG_INCOMPLETE,
        f"gang {gang.name} has {exist} of the {gang.min_member} pods that it needs",
        f"create {show_count(gang.min_member - exist, 'more pod')}, or lower its minMember",
    )


def unknown_resource(state: State, job: Job) -> str | None:
    """The remedy, if it asks for something that no node has."""
    asked = {resource for work in job.tasks for resource in work.request}
    if not (lacking := min(asked - {SLOTS, *state.nodes.totals}, default=None)):
        return None
    if near := get_close_matches(lacking, sorted(state.nodes.totals), n=1, cutoff=0.8):
        return f"ask for {near[0]}, if that is what you meant: no node has {lacking}"
    return f"add a node that has {lacking}, or do not ask for it"


def over_budget(draft: Draft, budgets: list[str]) -> Diagnosis:
    allowed, spent = draft.state.budgets, draft.spent
    name = min(budgets, key=lambda budget: allowed[budget] - spent[budget])
    used = f", of which this plan uses {spent[name]}" if spent[name] else ""
    budget, remedy = name, f"wait, or raise the {name}"
    if name in draft.state.cluster.budgets:
        budget = f"disruption budget {name}"
        remedy = f"loosen the PodDisruptionBudget {name}, or wait until it allows more"
    allows = f"allows {show_count(allowed[name], 'eviction')}{used}"
    message = f"it would fit by evicting, but the {budget} {allows}"
    return Diagnosis(Reason.DISRUPTION_BUDGET, message, remedy)


def unripe(job: Job, works: list[Work]) -> Diagnosis:
    """For a job that will fit once these have passed their `min_runtime`."""
    work = _most_in_the_way(job, works)
    wait = show_duration(max(0, work.min_runtime - work.runtime))
    longest = show_duration(max(0, *(each.min_runtime - each.runtime for each in works)))
    cause = f"is within its `min_runtime` for another {wait}"
    return _blocked(work, works, cause, f"wait up to {longest}")


def protected(state: State, job: Job, rights: Rights, works: list[Work]) -> Diagnosis:
    work = _most_in_the_way(job, works)
    running = state.job_of[work]
    if not running.preemptible:
        cause = "is part of the system" if work.system else "is not preemptible"
    elif not state.right_over(rights, state.exposures[work]):
        cause = f"is held by the guarantee of {state.holders[running].name}"
    else:
        cause = "belongs to a gang that cannot be evicted whole"
    remedy = "wait for such work to end" if works[1:] else f"wait for {work.name} to end"
    return _blocked(work, works, cause, remedy)


def _most_in_the_way(job: Job, works: list[Work]) -> Work:
    resources = scarcest_first(total(work.request for work in job.tasks))
    return min(works, key=lambda w: (w.system, [-w.request.get(r, 0) for r in resources], w.name))


def _blocked(work: Work, works: list[Work], cause: str, remedy: str) -> Diagnosis:
    message = f"it would fit by evicting, but {work.name} on {work.task.node} {cause}"
    if works[1:]:
        message += f", one of {len(works):,} protected pods where it would go"
    return Diagnosis(Reason.PROTECTED, message, remedy)
