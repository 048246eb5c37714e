"""How long a pod may run, by its own `activeDeadlineSeconds` and by those of its owners."""

from collections.abc import Sequence

from apportion.adapters.kubernetes.decoding.frameworks import KubeflowJob
from apportion.adapters.kubernetes.decoding.workloads import BatchJob, PodOwner
from apportion.adapters.kubernetes.translation.pods import LivePod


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
    start, since = owner.status.start_time, pod.status.start_time or pod.metadata.creation_timestamp
    # On resuming, the controller makes the pods first, and only then records its new start.
    is_stale = any(each.type == "Suspended" and each.holds for each in owner.status.conditions)
    if seconds is None or start is None or since is None or is_stale:
        return seconds
    return seconds - max(0, int((since - start).total_seconds()))
