"""RayCluster: the head, and the least that each group of workers may shrink to."""

from collections.abc import Iterator

from apportion.adapters.kubernetes.decoding.frameworks import RayCluster, WorkerGroup
from apportion.adapters.kubernetes.decoding.objects import Metadata
from apportion.adapters.kubernetes.translation.owners.workload import (
    NewPod,
    Owner,
    PodSet,
    Position,
    Workload,
    by_reference,
    number,
)

_CLUSTER, _TYPE, _GROUP = "ray.io/cluster", "ray.io/node-type", "ray.io/group"
_REPLICA, _HOST = "ray.io/worker-group-replica-index", "ray.io/replica-host-index"
_HEAD = "headgroup"


def _desired(group: WorkerGroup) -> int:
    return 0 if group.suspend else max(group.min_replicas, min(group.replicas, group.max_replicas))


def _describe(cluster: RayCluster) -> Workload:
    sets = [PodSet(_HEAD, 1, 1, is_head=True)]
    for group in cluster.spec.worker_group_specs:
        replicas, hosts = _desired(group), group.num_of_hosts
        # The API server writes 0 for no minReplicas. An autoscaler's `replicas` is only a wish.
        is_elastic = group.min_replicas or cluster.spec.enable_in_tree_autoscaling
        least = min(replicas, group.min_replicas) if is_elastic else replicas
        size = hosts if hosts > 1 else 0
        sets.append(PodSet(group.group_name, replicas * hosts, least * hosts, subgroup_size=size))
    return Workload(tuple(sets), is_idle=cluster.spec.suspend)


def _locate(cluster: RayCluster, pod: Metadata) -> Position:
    if pod.labels.get(_TYPE) == "head":
        return Position(_HEAD, 0, _HEAD)
    name, replica = pod.labels.get(_GROUP, ""), number(pod.labels.get(_REPLICA))
    if replica is None:
        return Position(name, pod_set=name)
    groups = cluster.spec.worker_group_specs
    hosts = next((each.num_of_hosts for each in groups if each.group_name == name), 1)
    rank = replica * hosts + (number(pod.labels.get(_HOST)) or 0)
    return Position(name, rank, name, subgroup=str(replica))


def _make(cluster: RayCluster) -> Iterator[NewPod]:
    name, head = cluster.metadata.name, cluster.spec.head_group_spec.template
    labels = {_CLUSTER: name, _TYPE: "head", _GROUP: _HEAD}
    yield NewPod(f"{name}-head", head, "spec.headGroupSpec.template", labels)
    for place, group in enumerate(cluster.spec.worker_group_specs):
        path = f"spec.workerGroupSpecs[{place}].template"
        for rank in range(_desired(group) * group.num_of_hosts):
            replica, host = divmod(rank, group.num_of_hosts)
            labels = {_CLUSTER: name, _TYPE: "worker", _GROUP: group.group_name}
            labels |= {_REPLICA: str(replica), _HOST: str(host)}
            yield NewPod(f"{name}-{group.group_name}-worker-{rank}", group.template, path, labels)


RAY_CLUSTER = Owner(RayCluster, by_reference(RayCluster), _describe, _locate, _make)
