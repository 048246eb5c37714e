"""A ClusterQueue's `preemption` as its tenant's rights of eviction. Kueue's default is none."""

from apportion.adapters.importing.bearing import EVERY_CLAIM, on
from apportion.adapters.importing.cursor import Field
from apportion.adapters.importing.kueue.configuration import Settings
from apportion.adapters.importing.kueue.tree import Vertex
from apportion.adapters.importing.tenants import Tenants
from apportion.adapters.kubernetes.decoding.objects import Priority

# The first of each is the default.
_RECLAIMS = {"Never": "never", "LowerPriority": "lower", "Any": "any"}
_PREEMPTS_OWN = {
    "Never": "never",
    "LowerPriority": "lower",
    "LowerOrNewerEqualPriority": "lower_or_newer",
}


def read_preemption(roots: list[Vertex], tenants: Tenants, settings: Settings) -> None:
    for queue, spec in (each for root in roots for each in root.queues()):
        preemption = spec["preemption"]
        reclaims = _right(preemption["reclaimWithinCohort"], "reclaims", _RECLAIMS)
        own = _right(preemption["withinClusterQueue"], "preempts_own", _PREEMPTS_OWN)
        tenants.set(queue.tenant, reclaims=reclaims, preempts_own=own)
        _read_borrowing(preemption["borrowWithinCohort"], queue, tenants, settings)


def _right(field: Field, key: str, values: dict[str, str]) -> str:
    value = values[field.choice(*values)]
    field.exact_default(f"it becomes `{key}: {value}`")
    return value


def _read_borrowing(spec: Field, queue: Vertex, tenants: Tenants, settings: Settings) -> None:
    policy, threshold = spec["policy"], spec["maxPriorityThreshold"]
    preempts = policy.choice("Never", "LowerPriority") != "Never"
    if preempts and tenants.terms[queue.tenant].reclaims == "never":
        preempts = False
        why = "Kueue refuses it where `reclaimWithinCohort` is Never"
        policy.unsupported(why, on(EVERY_CLAIM, fix="remove it, or let the queue reclaim"))
    elif preempts and settings.fair_sharing:
        preempts = False
        policy.exact("with fair sharing, Kueue evicts by shares instead")
    elif preempts and queue.parent is None:
        preempts = False
        policy.exact("without a cohort it does not borrow")
    else:
        policy.exact_default(f"it becomes `preempts_while_borrowing: {str(preempts).lower()}`")
    tenants.set(queue.tenant, preempts_while_borrowing=preempts)
    if preempts and threshold.given:
        tenants.set(queue.tenant, max_victim_priority=threshold.read(Priority))
        threshold.exact("it becomes `max_victim_priority`")
    else:
        threshold.exact("it evicts no other queue's work while it borrows")
