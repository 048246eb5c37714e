"""The queue and the class that a pod has by Kueue's or KAI's labels, or by its PodGroup."""

from apportion.adapters.kubernetes.decoding.inventory import Inventory
from apportion.adapters.kubernetes.decoding.objects import Metadata, PriorityClass
from apportion.adapters.kubernetes.translation.classes import workload_classes
from apportion.adapters.kubernetes.translation.gangs.reading import Reading
from apportion.adapters.kubernetes.translation.pods import LivePod
from apportion.spec.model.cluster import SYSTEM_CRITICAL

_QUEUE = "kueue.x-k8s.io/queue-name"
_ADMITTED_FROM = "kueue.x-k8s.io/local-queue-name"  # Kueue adds it to the pods that it admits.
_KAI_QUEUE = "kai.scheduler/queue"
_CLASS = "kueue.x-k8s.io/priority-class"

_NO_MARKS = Metadata()


class Queues:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._classes = workload_classes(inventory)

    def of(self, pod: LivePod, reading: Reading) -> tuple[str | None, str, int | None]:
        """Its queue, its class and its priority."""
        first, second = pod.metadata, _inherited(reading) if reading.lineage.bodies else _NO_MARKS
        in_kai = second.labels.get(_KAI_QUEUE) or first.labels.get(_KAI_QUEUE)  # The owner's wins.
        if pod.origin.kind != "Pod":  # A workload's labels outrank its template's.
            first, second = second, first
        queue = (
            first.labels.get(_QUEUE)
            or second.labels.get(_QUEUE)
            or pod.metadata.labels.get(_ADMITTED_FROM)
            or reading.membership.queue
            or first.annotations.volcano_queue
            or second.annotations.volcano_queue
            or in_kai
            or None
        )
        own, priority = pod.spec.priority_class_name, pod.spec.priority
        label = first.labels.get(_CLASS) or second.labels.get(_CLASS)
        of_group = reading.membership.class_name
        if (
            not (label or of_group)
            or own.startswith("system-")
            or (priority or 0) >= SYSTEM_CRITICAL
        ):
            return queue, own, priority
        given = self._of_workload(label) if label else self._of_group(of_group, own)
        return queue, *(given or (own, priority))

    def _of_workload(self, label: str) -> tuple[str, int] | None:
        if label not in self._classes:
            lack = f"lacks WorkloadPriorityClass {label}, so pods that name it keep their own class"
            self._inventory.warn(self._inventory.missing(lack, "workloadpriorityclasses"))
        return self._classes.get(label)

    def _of_group(self, name: str, own: str) -> tuple[str, int] | None:
        """Nothing in Kubernetes guards this name, so it gives no more than a pod could ask for."""
        if name == own:
            return None
        entry = self._inventory.of(PriorityClass).get(name)
        if name.startswith("system-") or (entry and entry.body.value >= SYSTEM_CRITICAL):
            self._inventory.warn("a PodGroup cannot give its pods a system class")
        elif entry is None:
            lack = f"lacks PriorityClass {name}, so pods whose group names it keep their own class"
            self._inventory.warn(self._inventory.missing(lack, "priorityclasses"))
        else:
            return name, entry.body.value
        return None


def _inherited(reading: Reading) -> Metadata:
    """Of the topmost owner that gives its pods a queue or a class."""
    for owner in reading.lineage.bodies:
        labels = owner.metadata.labels
        if (
            _QUEUE in labels
            or _KAI_QUEUE in labels
            or _CLASS in labels
            or owner.metadata.annotations.volcano_queue
        ):
            return owner.metadata
    return _NO_MARKS
