"""What becomes of a pod while an add-on's kind that bears on it cannot be read.

One whose PodGroup or owner is missing waits already, whatever the cause.
"""

from collections.abc import Iterable, Set

from msgspec.structs import replace

from apportion.adapters.kubernetes.decoding.workloads import PodOwner
from apportion.spec.model.cluster import Task

_CLASSES, _CLASS_LABEL = "workloadpriorityclasses.kueue.x-k8s.io", "kueue.x-k8s.io/priority-class"
_TOPOLOGIES = frozenset(
    ("topologies.kueue.x-k8s.io", "topologies.kai.scheduler", "hypernodes.topology.volcano.sh")
)


def without_kinds(task: Task, owners: Iterable[PodOwner], unread: Set[str]) -> Task:
    needed = set(_TOPOLOGIES if task.constraints.together else ())
    if _CLASS_LABEL in task.labels or any(_CLASS_LABEL in each.metadata.labels for each in owners):
        needed.add(_CLASSES)
    needed &= unread
    if task.node:  # Its priority may be higher than it seems.
        return replace(task, opts_out=True) if _CLASSES in needed else task
    gates = (f"apportion/unread {kind}" for kind in sorted(needed))
    return replace(task, gates=(*task.gates, *gates))
