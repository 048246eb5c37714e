"""Whether ResourceQuotas would ever admit so many pods, beside those that are there for good."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from apportion.adapters.fields import FieldError
from apportion.adapters.kubernetes.decoding.objects import PodSpec, PodStatus
from apportion.adapters.kubernetes.translation.pods import LivePod
from apportion.adapters.kubernetes.translation.quotas import Quotas
from apportion.adapters.kubernetes.translation.resources import Demands
from apportion.spec.model.amounts import Amounts, add_to


class Lasting(NamedTuple):
    """A pod that keeps its quota: a service, or one that has finished but is not deleted."""

    namespace: str
    spec: PodSpec
    has_finished: bool


def lasting(pod: LivePod) -> Lasting | None:
    spec, has_finished = pod.spec, pod.status.phase in ("Succeeded", "Failed")
    is_service = spec.restart_policy in ("", "Always") and spec.active_deadline_seconds is None
    if pod.metadata.deletion_timestamp or not (has_finished or is_service):
        return None
    if not has_finished and any(each.kind == "Job" for each in pod.metadata.owner_references):
        return None
    return Lasting(pod.namespace, spec, has_finished)


class Capacity:
    def __init__(self, quotas: Quotas, demands: Demands) -> None:
        self._quotas, self._demands = quotas, demands
        self._uncounted: dict[str, Lasting] = {}  # Nobody may ever ask.
        self._counted: dict[str, Lasting] = {}
        self._charged: defaultdict[str, dict[str, int]] = defaultdict(dict)  # By quota.
        self._objects = Counter[str]()  # Likewise.

    def put(self, name: str, pod: Lasting | None) -> None:
        self._uncounted.pop(name, None)
        if old := self._counted.pop(name, None):
            self._count(old, -1)
        if pod and self._quotas.covers(pod.namespace):
            self._uncounted[name] = pod

    def could_run_whole(self, pod: LivePod, count: int, succeeded: int) -> bool:
        """Of `count` pods like this one, so many have `succeeded` and are still there."""
        while self._uncounted:
            name, each = self._uncounted.popitem()
            self._counted[name] = each
            self._count(each, 1)
        for quota, charge in self._charges(pod.namespace, pod.spec).items():
            ceilings, charged = self._quotas.ceilings[quota], self._charged.get(quota, {})
            if any(count * n > ceilings[key] - charged.get(key, 0) for key, n in charge.items()):
                return False
            most = self._quotas.most_objects.get(quota)
            if most is not None and count - succeeded > most - self._objects[quota]:
                return False
        return True

    def _count(self, pod: Lasting, sign: int) -> None:
        for quota, charge in self._charges(pod.namespace, pod.spec).items():
            self._objects[quota] += sign
            if not pod.has_finished:
                add_to(self._charged[quota], charge, sign)

    def _charges(self, namespace: str, spec: PodSpec) -> Mapping[str, Amounts]:
        try:
            return self._quotas.charges(namespace, spec, self._demands.of(spec, PodStatus()))
        except FieldError:
            return {}
