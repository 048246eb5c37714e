"""All that one run is made from. Times are seconds from the start."""

from msgspec import Struct

from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.model.workload import Workload


class Outage(Struct, frozen=True):
    at: int
    nodes: tuple[str, ...]
    duration: int | None = None  # None: they never come back.


class PolicyChange(Struct, frozen=True):
    at: int
    policy: Policy


class Scenario(Struct, frozen=True, kw_only=True):
    workload: Workload
    cluster: Cluster
    policy: Policy = Policy()
    outages: tuple[Outage, ...] = ()
    changes: tuple[PolicyChange, ...] = ()
    until: int | None = None  # None: until nothing more can happen.
    start: int | None = None  # In Unix seconds. None: the latest time in the cluster's objects.
