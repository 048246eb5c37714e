"""Every kind of owner, and how a pod's is found."""

from collections.abc import Iterator
from typing import Any

from apportion.adapters.kubernetes.decoding.objects import Metadata
from apportion.adapters.kubernetes.translation.owners.apps import DEPLOYMENT, STATEFUL_SET
from apportion.adapters.kubernetes.translation.owners.batch import JOB
from apportion.adapters.kubernetes.translation.owners.jobset import JOB_SET
from apportion.adapters.kubernetes.translation.owners.kubeflow import KUBEFLOW_JOBS
from apportion.adapters.kubernetes.translation.owners.lws import LEADER_WORKER_SET
from apportion.adapters.kubernetes.translation.owners.ray import RAY_CLUSTER
from apportion.adapters.kubernetes.translation.owners.volcano import VOLCANO_JOB
from apportion.adapters.kubernetes.translation.owners.workload import Owner

# A kind comes before those that it makes its pods through.
OWNERS: tuple[Owner[Any], ...] = (
    JOB_SET,
    LEADER_WORKER_SET,
    *KUBEFLOW_JOBS,
    RAY_CLUSTER,
    VOLCANO_JOB,
    JOB,
    STATEFUL_SET,
    DEPLOYMENT,
)


def owners_named(namespace: str, pod: Metadata) -> Iterator[tuple[Owner[Any], str]]:
    """The owners that a pod names, with their namespace, the topmost first."""
    for owner in OWNERS:
        if name := owner.name_in(pod):
            yield owner, f"{namespace}/{name}"
