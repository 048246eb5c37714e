"""PodDisruptionBudgets: how many evictions each allows, and whose eviction spends one."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from apportion.adapters.fields import FieldError, show
from apportion.adapters.kubernetes.decoding.inventory import Entry, Inventory
from apportion.adapters.kubernetes.decoding.limits import BudgetSpec, PodDisruptionBudget
from apportion.adapters.kubernetes.translation.pods import LivePod
from apportion.adapters.kubernetes.translation.selectors import LabelIndex, label_selector
from apportion.spec.model.cluster import OVERLAPPING
from apportion.spec.model.constraints import Labels

_COUNT_OR_PERCENT = re.compile(r"([0-9]{1,10})|(100|[0-9]{1,2})%")


class Budgets(NamedTuple):
    allowed: dict[str, int]
    spent_by: dict[str, tuple[str, ...]]  # By the name of the pod.


def read_budgets(inventory: Inventory, pods: Iterable[LivePod]) -> Budgets:
    entries = inventory.of(PodDisruptionBudget)
    labelled: defaultdict[str, list[tuple[Labels, LivePod]]] = defaultdict(list)
    namespaces = {entry.body.namespace for entry in entries.values()}
    for pod in pods:
        if pod.namespace in namespaces:
            labelled[pod.namespace].append((pod.metadata.labels, pod))
    indexes = {namespace: LabelIndex(labelled[namespace]) for namespace in namespaces}
    budgets = Budgets({}, {})
    covering: defaultdict[str, list[str]] = defaultdict(list)
    for name, entry in sorted(entries.items()):
        try:
            covered = _covered(entry.body, indexes[entry.body.namespace])
            budgets.allowed[name], unready_go_free = _terms(entry, covered, inventory)
        except FieldError as error:
            raise entry.fault(error) from None
        for pod in filter(_has_started, covered):
            covering[pod.name].append(name)
            if _is_ready(pod) or not unready_go_free:
                budgets.spent_by[pod.name] = (*budgets.spent_by.get(pod.name, ()), name)
    # The Eviction API refuses a pod under several budgets before it looks at any of them.
    for task, names in covering.items():
        if names[1:]:
            overlap = OVERLAPPING.join(names[:2])
            budgets.allowed[overlap] = 0
            budgets.spent_by[task] = (overlap, *budgets.spent_by.get(task, ()))
    return budgets


def _covered(budget: PodDisruptionBudget, index: LabelIndex[LivePod]) -> list[LivePod]:
    if budget.spec.selector is None:
        return []
    selector = label_selector(budget.spec.selector, "spec.selector")
    # The empty selector came to mean every pod only with policy/v1.
    return index.select(selector) if selector or budget.api_version != "policy/v1beta1" else []


def _terms(
    entry: Entry[PodDisruptionBudget], covered: list[LivePod], inventory: Inventory
) -> tuple[int, bool]:
    """The evictions that it allows, and whether an unready pod can go without spending one."""
    spec, status = entry.body.spec, entry.body.status
    desired = _desired(spec, len(covered))
    if status.disruptions_allowed is None:
        healthy = sum(_has_started(pod) and _is_ready(pod) for pod in covered)
        allowed = max(0, healthy - desired)
    else:
        healthy, desired = status.current_healthy, status.desired_healthy
        allowed = status.disruptions_allowed
        seen = status.observed_generation
        if allowed and seen is not None and seen < entry.body.metadata.generation:
            allowed = 0
            inventory.warn(f"{entry.subject} allows no eviction while its status is out of date")
    return allowed, spec.unhealthy_pod_eviction_policy == "AlwaysAllow" or healthy >= desired > 0


def _desired(spec: BudgetSpec, expected: int) -> int:
    if spec.max_unavailable is None:
        least = 0 if spec.min_available is None else spec.min_available
        return _scaled(least, expected, "spec.minAvailable")
    if spec.min_available is not None:
        raise FieldError("spec", "has both minAvailable and maxUnavailable", "keep one")
    return max(0, expected - _scaled(spec.max_unavailable, expected, "spec.maxUnavailable"))


def _scaled(value: object, expected: int, field: str) -> int:
    match = _COUNT_OR_PERCENT.fullmatch(str(value)) if isinstance(value, int | str) else None
    if match is None:
        raise FieldError(field, f"{show(value)} is neither a count nor a percentage up to 100%")
    return int(match[1]) if match[1] else -(-int(match[2]) * expected // 100)


def _has_started(pod: LivePod) -> bool:
    """The Eviction API consults no budget for a pod that is Pending or already going."""
    is_going = pod.metadata.deletion_timestamp is not None
    return bool(pod.spec.node_name) and pod.status.phase != "Pending" and not is_going


def _is_ready(pod: LivePod) -> bool:
    """A pod written by hand, with no Ready condition, counts as ready."""
    return all(each.holds for each in pod.status.conditions if each.type == "Ready")
