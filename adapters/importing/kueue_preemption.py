"""Who may evict whom. Kueue gives each queue rights; a policy has rules for all, and budgets."""

from dataclasses import dataclass

from apportion.adapters.importing.cursor import Field
from apportion.adapters.importing.kueue_tree import Vertex
from apportion.adapters.importing.tenants import NO_EVICTIONS, Tenants

_NEVER = "Never"


@dataclass(frozen=True)
class Preemption:
    """What the queues, taken together, do for the sake of priority."""

    within_queues: bool
    across_queues: bool


class _Rights:
    def __init__(self, spec: Field) -> None:
        preemption = spec["preemption"]
        self.within_field = preemption["withinClusterQueue"]
        self.reclaim_field = preemption["reclaimWithinCohort"]
        self.borrow_field = preemption["borrowWithinCohort"]["policy"]
        self.threshold = preemption["borrowWithinCohort"]["maxPriorityThreshold"]
        self.within = self.within_field.choice(_NEVER, "LowerPriority", "LowerOrNewerEqualPriority")
        self.reclaim = self.reclaim_field.choice(_NEVER, "LowerPriority", "Any")
        self.borrow = self.borrow_field.choice(_NEVER, "LowerPriority")

    @property
    def evicts_others(self) -> bool:
        return self.reclaim != _NEVER or self.borrow != _NEVER


def read_preemption(roots: list[Vertex], tenants: Tenants) -> Preemption:
    trees = [{queue: _Rights(spec) for queue, spec in root.queues()} for root in roots]
    overall = Preemption(
        within_queues=any(each.within != _NEVER for tree in trees for each in tree.values()),
        across_queues=any(
            each.borrow != _NEVER for tree in trees if len(tree) > 1 for each in tree.values()
        ),
    )
    for tree in trees:
        evictors = sum(rights.evicts_others for rights in tree.values())
        exposed = {
            queue
            for queue, rights in tree.items()
            if rights.within != _NEVER or evictors > rights.evicts_others
        }
        for queue, rights in tree.items():
            if queue not in exposed:
                tenants.set(queue.tenant, eviction_budget=NO_EVICTIONS)
            has_prey = len(exposed) > (queue in exposed)
            _report_within(rights, queue in exposed)
            _report_reclaim(rights, has_prey)
            _report_borrow(rights, has_prey and overall.across_queues)
    return overall


def _report_within(rights: _Rights, is_exposed: bool) -> None:
    field = rights.within_field
    if rights.within == "LowerPriority":
        field.exact("its jobs evict its own lower priorities")
    elif rights.within != _NEVER:
        field.approximated("its jobs evict lower priorities, but never newer ones of the same")
    elif is_exposed:
        field.approximated(
            "Kueue does not preempt within this queue; here its jobs do, unless their class has"
            " `preempts: false`"
        )
    else:
        field.exact_default("nothing evicts its work, so its `eviction_budget` is 0")


def _report_reclaim(rights: _Rights, has_prey: bool) -> None:
    field = rights.reclaim_field
    if not has_prey:
        field.exact_default("no other queue in its cohort has work that it could evict")
    elif rights.reclaim == "Any":
        field.exact("it takes back its guarantee at any priority")
    elif rights.reclaim == _NEVER:
        field.approximated("Kueue does not take back what this queue lent; here it does")
    else:
        field.approximated("it takes back its guarantee at any priority, not only from lower ones")


def _report_borrow(rights: _Rights, preempts_others: bool) -> None:
    field = rights.borrow_field
    if not preempts_others:
        field.exact("it evicts no other queue's work while it borrows")
    elif rights.borrow == _NEVER:
        field.approximated(
            "another queue preempts while it borrows, so `priority_scope` is global, and this one"
            " may too"
        )
    else:
        field.approximated(
            "`priority_scope` is global: it evicts borrowed work of lower priority, also outside"
            " its cohort"
        )
    if rights.threshold.given and preempts_others and rights.borrow != _NEVER:
        rights.threshold.unsupported("any lower priority may be a victim")
    else:
        rights.threshold.exact("it has no effect here")
