"""How long a pod may run, by its own `activeDeadlineSeconds` and by that of its controller."""

from collections.abc import Sequence

from apportion.adapters.fields import FieldError
from apportion.adapters.kubernetes.decoding.frameworks import KubeflowJob
from apportion.adapters.kubernetes.decoding.kinds import owner_type
from apportion.adapters.kubernetes.decoding.workloads import BatchJob, PodOwner
from apportion.adapters.kubernetes.translation.owners.kubeflow import JOB_NAME
from apportion.adapters.kubernetes.translation.owners.workload import has_ended
from apportion.adapters.kubernetes.translation.pods import LivePod
from apportion.adapters.kubernetes.translation.selectors import label_selector
from apportion.spec.model.constraints import selects

_JOB_CONTROLLER = ("", "kubernetes.io/job-controller")


def max_runtime(pod: LivePod, owners: Sequence[PodOwner]) -> int | None:
    if not owners and pod.job_deadline is None:
        return pod.spec.active_deadline_seconds
    limits = [pod.spec.active_deadline_seconds, pod.job_deadline]
    limits += (_left(pod, owner) for owner in owners)
    return min((max(1, each) for each in limits if each is not None), default=None)


def _left(pod: LivePod, owner: PodOwner) -> int | None:
    """An owner's counts from the owner's start. A pod that waits can start no sooner than made."""
    if isinstance(owner, BatchJob):
        seconds = owner.spec.active_deadline_seconds
    elif isinstance(owner, KubeflowJob):
        seconds = owner.spec.run_policy.active_deadline_seconds
    else:
        return None
    if seconds is None or not _would_stop(owner, pod):
        return None
    start, since = owner.status.start_time, pod.status.start_time or pod.metadata.creation_timestamp
    # On resuming, the controller makes the pods first, and only then records its new start.
    is_stale = any(each.type == "Suspended" and each.holds for each in owner.status.conditions)
    if start is None or since is None or is_stale:
        return seconds
    return seconds - max(0, int((since - start).total_seconds()))


def _would_stop(owner: BatchJob | KubeflowJob, pod: LivePod) -> bool:
    """Anybody can name an owner, but a controller stops only the pods that it takes for its own."""
    if pod.origin.body is owner:
        return True
    is_named = any(
        each.controller
        and (owner_type(each), each.name) == (type(owner), owner.metadata.name)
        and each.uid in ("", owner.metadata.uid)  # Only a manifest can lack it.
        for each in pod.metadata.owner_references
    )
    if not is_named or has_ended(owner) or owner.metadata.deletion_timestamp:
        return False
    labels = pod.metadata.labels
    if isinstance(owner, KubeflowJob):
        return not owner.spec.run_policy.suspend and labels.get(JOB_NAME) == owner.metadata.name
    if owner.spec.suspend or owner.spec.managed_by not in _JOB_CONTROLLER:
        return False
    try:
        return not owner.selector or selects(label_selector(owner.selector, ""), labels)
    except FieldError:
        return False
