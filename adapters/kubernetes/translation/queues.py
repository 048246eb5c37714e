"""The queue and the class that a pod has by Kueue's or KAI's labels, or by Volcano's markers."""

from apportion.adapters.kubernetes.decoding.inventory import Inventory
from apportion.adapters.kubernetes.decoding.objects import (
    BatchJob,
    Deployment,
    Metadata,
    VolcanoGroup,
)
from apportion.adapters.kubernetes.translation.classes import workload_classes
from apportion.adapters.kubernetes.translation.pods import LivePod, workload_of
from apportion.spec.model.cluster import SYSTEM_CRITICAL

_QUEUE = "kueue.x-k8s.io/queue-name"
_ADMITTED_FROM = "kueue.x-k8s.io/local-queue-name"  # Kueue adds it to the pods that it admits.
_KAI_QUEUE = "kai.scheduler/queue"
_CLASS = "kueue.x-k8s.io/priority-class"

_NO_MARKS = Metadata()


def is_marked(workload: Metadata) -> bool:
    """Whether a Job or a Deployment gives its pods a queue or a class."""
    has_label = any(key in workload.labels for key in (_QUEUE, _KAI_QUEUE, _CLASS))
    return has_label or bool(workload.annotations.volcano_queue)


class Queues:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._groups = inventory.of(VolcanoGroup)
        self._classes = workload_classes(inventory)
        self._marked = {
            (entry.kind, name): metadata
            for entries in (inventory.of(BatchJob), inventory.of(Deployment))
            for name, entry in entries.items()
            if is_marked(metadata := entry.body.metadata)
        }

    def of(self, pod: LivePod, gang: str | None) -> tuple[str | None, str, int | None]:
        """Its queue, its class and its priority."""
        first, second = pod.metadata, self._inherited(pod) if self._marked else _NO_MARKS
        in_kai = second.labels.get(_KAI_QUEUE) or first.labels.get(_KAI_QUEUE)  # The owner's wins.
        if pod.origin.kind != "Pod":  # A workload's labels outrank its template's.
            first, second = second, first
        group = self._groups.get(gang) if gang else None
        queue = (
            first.labels.get(_QUEUE)
            or second.labels.get(_QUEUE)
            or pod.metadata.labels.get(_ADMITTED_FROM)
            or (group and group.body.spec.queue)
            or first.annotations.volcano_queue
            or second.annotations.volcano_queue
            or in_kai
            or None
        )
        if label := first.labels.get(_CLASS) or second.labels.get(_CLASS):
            return queue, *self._class(pod, label)
        return queue, pod.spec.priority_class_name, pod.spec.priority

    def _inherited(self, pod: LivePod) -> Metadata:
        for owner in pod.metadata.owner_references:
            if (found := self._marked.get(workload_of(pod.namespace, owner))) is not None:
                return found
        return _NO_MARKS

    def _class(self, pod: LivePod, label: str) -> tuple[str, int | None]:
        own, priority = pod.spec.priority_class_name, pod.spec.priority
        if own.startswith("system-") or (priority or 0) >= SYSTEM_CRITICAL:
            return own, priority
        if label in self._classes:
            return self._classes[label]
        self._inventory.warn(
            f"the input lacks WorkloadPriorityClass {label}, so pods that name it keep their own"
            " class; add workloadpriorityclasses to the dump"
        )
        return own, priority
