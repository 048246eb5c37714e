"""The public Python interface. Only the names in `__all__` are kept from release to release."""

from apportion.adapters.kubernetes import cluster_from_objects, load_cluster
from apportion.adapters.policy import load_policy, parse_policy
from apportion.api.planning import explain, plan
from apportion.spec.cluster import Cluster
from apportion.spec.errors import InputError
from apportion.spec.plan import Plan, Story
from apportion.spec.policy import Policy

__all__ = [
    "Cluster",
    "InputError",
    "Plan",
    "Policy",
    "Story",
    "cluster_from_objects",
    "explain",
    "load_cluster",
    "load_policy",
    "parse_policy",
    "plan",
]
