"""The part of a state that changes only with the nodes, the policy or the set of tenants."""

from functools import cached_property
from math import lcm

from apportion.core.state.nodes import Nodes
from apportion.core.state.quota.accounts import Accounts
from apportion.core.state.rooms import Rooms
from apportion.core.state.work import Work
from apportion.spec.model.amounts import SLOTS, Amounts, is_device, is_volume_count, split_pool
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.model.tenants import Owner, TenantTree


def _sources(cluster: Cluster, policy: Policy) -> tuple[object, ...]:
    return (
        policy,
        cluster.nodes,
        cluster.quotas,
        cluster.classes,
        cluster.default_class,
        cluster.policies,
    )


class Setting:
    def __init__(self, cluster: Cluster, policy: Policy, owners: set[Owner]) -> None:
        self._sources, self.policy = _sources(cluster, policy), policy
        self.tenants = TenantTree(policy, owners)
        guaranteed = {split_pool(key)[0] for key in self.tenants.guaranteed_keys}
        devices = sorted(filter(is_device, guaranteed))
        self.nodes = Nodes(cluster.nodes.values(), policy.pools, devices)
        self.accounts = Accounts.of(self.nodes, self.tenants, cluster.quotas, policy)
        self.earlier = {
            version: (earlier, TenantTree(earlier, ()))
            for version, earlier in cluster.policies.items()
        }
        pools = self.nodes.by_pools.items()
        self.bounded_nodes = sum(nodes for names, nodes in pools if policy.bounded_pool in names)
        self.promising_nodes = self.bounded_nodes if policy.bounded_pool else self.nodes.everything
        totals = {
            r: amount
            for r, amount in self.nodes.totals.items()
            if amount and r != SLOTS and not is_volume_count(r)
        }
        self.whole_share = lcm(*totals.values())
        self._share_per_unit = {r: self.whole_share // amount for r, amount in totals.items()}

    def fits_somewhere(self, work: Work) -> bool:
        """Whether a node could take it, were that empty."""
        return bool(self.nodes.eligible(work.constraints) & self._empty.fitting(work.request))

    @cached_property
    def _empty(self) -> Rooms:
        return Rooms(self, {})

    def suits(self, cluster: Cluster, policy: Policy) -> bool:
        return _sources(cluster, policy) == self._sources

    def share(self, amounts: Amounts) -> int:
        """The dominant share of the cluster, of which `whole_share` is all."""
        per_unit = self._share_per_unit
        return max([n * per_unit.get(r, 0) for r, n in amounts.items()], default=0)
