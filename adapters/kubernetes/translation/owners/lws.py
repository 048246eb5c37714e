"""LeaderWorkerSet: each group, a leader with its workers, is a gang."""

from collections.abc import Iterator

from msgspec.structs import replace

from apportion.adapters.kubernetes.decoding.frameworks import LeaderWorkerSet
from apportion.adapters.kubernetes.decoding.objects import Metadata, Object
from apportion.adapters.kubernetes.decoding.workloads import Template
from apportion.adapters.kubernetes.translation.owners.apps import with_claims
from apportion.adapters.kubernetes.translation.owners.exclusive import (
    group_key,
    other_groups,
    shunning,
)
from apportion.adapters.kubernetes.translation.owners.workload import (
    NewPod,
    Owner,
    PodSet,
    Position,
    Workload,
    number,
    with_annotations,
)

_NAME = "leaderworkerset.sigs.k8s.io/name"
_GROUP = "leaderworkerset.sigs.k8s.io/group-index"
_GROUP_KEY = "leaderworkerset.sigs.k8s.io/group-key"
_WORKER = "leaderworkerset.sigs.k8s.io/worker-index"


def segment_in_group(pod: Metadata, segment_size: int) -> int | None:
    """Where the workers alone fill whole segments, the leader is an extra in the first."""
    index, size = number(pod.labels.get(_WORKER)), number(pod.annotations.lws_size)
    if index is None or size is None:
        return None
    is_extra = (size - 1) % segment_size == 0 and size % segment_size != 0
    return max(0, index - is_extra) // segment_size


def _describe(body: LeaderWorkerSet) -> Workload:
    spec, group = body.spec, body.spec.leader_worker_template
    workers = PodSet("worker", max(0, group.size - 1), max(0, group.size - 1))
    # Under exclusive placement the workers are made once the leader is bound.
    if spec.startup_policy == "LeaderReady" or body.metadata.annotations.lws_exclusive:
        workers = replace(workers, stage="workers", joins="")
    return Workload(
        (PodSet("leader", 1, 1, is_head=True), workers),
        indivisible=group.restart_policy.startswith("Recreate"),
        copies=spec.replicas,
    )


def _as_of(body: LeaderWorkerSet, pod: Metadata) -> LeaderWorkerSet:
    """In a rolling update, a group keeps the size that it was made with."""
    group = body.spec.leader_worker_template
    if (size := number(pod.annotations.lws_size) or group.size) == group.size:
        return body
    return replace(body, spec=replace(body.spec, leader_worker_template=replace(group, size=size)))


def _locate(body: LeaderWorkerSet, pod: Metadata) -> Position:
    index, copy = number(pod.labels.get(_WORKER)), pod.labels.get(_GROUP, "")
    role = "leader" if index == 0 else "worker"
    if body.spec.leader_worker_template.leader_template is None:
        return Position(role, index, copy=copy)
    return Position(role, index and index - 1, role, copy=copy)


def _as_made(body: LeaderWorkerSet, template: Template) -> Template:
    template = with_annotations(template, lws_size=str(body.spec.leader_worker_template.size))
    if not (level := body.metadata.annotations.lws_exclusive):
        return template
    template = with_annotations(template, lws_exclusive=level)
    return shunning(template, other_groups(_GROUP_KEY, level))


def _make(body: LeaderWorkerSet) -> Iterator[NewPod | Object]:
    name, group = body.metadata.name, body.spec.leader_worker_template
    worker = _as_made(body, group.worker_template)
    leader = workers = worker, "spec.leaderWorkerTemplate.workerTemplate"
    if group.leader_template:
        template = _as_made(body, group.leader_template)
        leader = template, "spec.leaderWorkerTemplate.leaderTemplate"
    for copy in range(body.spec.replicas):
        key = group_key(body.namespace, f"{name}-{copy}")
        for index in range(max(1, group.size)):
            labels = {_NAME: name, _GROUP: str(copy), _GROUP_KEY: key, _WORKER: str(index)}
            pod = (
                NewPod(f"{name}-{copy}-{index}", *workers, labels)
                if index
                else NewPod(f"{name}-{copy}", *leader, labels)
            )
            yield from with_claims(pod, body.namespace, group.volume_claim_templates)


LEADER_WORKER_SET = Owner(
    LeaderWorkerSet, lambda pod: pod.labels.get(_NAME), _describe, _locate, _make, _as_of
)
