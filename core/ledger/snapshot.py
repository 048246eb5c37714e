"""The books at one point of a ledger, as plain data."""

from collections.abc import Mapping

from msgspec import Struct

from apportion.spec.model.cluster import Cluster
from apportion.spec.model.lifecycle import Phase
from apportion.spec.model.policy import Policy
from apportion.spec.rules.leases import Lease


class Snapshot(Struct, frozen=True, kw_only=True):
    cluster: Cluster
    policy: Policy = Policy()
    epoch: int = 0
    lease_seconds: int = 0
    phases: Mapping[str, Phase] = {}
    leases: Mapping[str, Lease] = {}
    attempts: Mapping[str, int] = {}
    causes: Mapping[str, str] = {}
    ended: Mapping[str, int] = {}
    records: Mapping[str, Mapping[str, bytes]] = {}
    leased: tuple[str, ...] = ()
    forgotten_fence: int = 0  # The highest that any forgotten task had.
