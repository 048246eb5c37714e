"""A gate for a cluster that is found as it is: in a dump or a snapshot."""

from apportion.core.gate.gate import Gate
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.events import NodeChanged, PolicyChanged, Promised
from apportion.spec.model.observations import SettingsSeen, TaskSeen
from apportion.spec.model.policy import Policy


def gate_for(cluster: Cluster, policy: Policy) -> Gate:
    gate, at = Gate(), cluster.observed
    gate.apply(PolicyChanged(at=at, policy=policy))
    gate.apply(SettingsSeen(at=at, default_class=cluster.default_class, quotas=cluster.quotas))
    for node in cluster.nodes.values():
        gate.apply(NodeChanged(at=at, node=node))
    for task in cluster.tasks.values():
        gate.apply(TaskSeen(at=at, task=task))
    for job, each in cluster.promises.items():
        gate.apply(Promised(at=at, job=job, lane=each.lane, due=each.due, nodes=each.nodes))
    return gate
