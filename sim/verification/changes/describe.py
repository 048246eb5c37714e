"""Puts a change into sentences."""

from itertools import chain

from apportion.sim.verification.changes.of_cluster import cluster_facts
from apportion.sim.verification.changes.of_policy import policy_facts
from apportion.sim.verification.changes.sentences import sentences
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.output.verification import Change


def describe(
    cluster: Cluster, old: Policy, new: Policy, new_cluster: Cluster | None = None
) -> tuple[Change, ...]:
    """It is empty if the two mean the same, however they are written."""
    of_cluster = cluster_facts(cluster, new_cluster) if new_cluster else ()
    of_policy = policy_facts(old, new, cluster, new_cluster or cluster)
    return tuple(sentences(chain(of_cluster, of_policy)))
