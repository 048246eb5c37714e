"""A policy's limits as flat tables, which is how the gate reads them."""

from collections.abc import Mapping

from msgspec import Struct

from apportion.spec.model.amounts import split_pool
from apportion.spec.model.cluster import Task
from apportion.spec.model.constraints import Labels
from apportion.spec.model.policy import Policy
from apportion.spec.model.tenants import TenantTree, owner_of

NODE, TENANT, QUOTA = "node", "tenant", "ResourceQuota"


class AccountKey(Struct, frozen=True, gc=False):
    """One resource of a node, a tenant or a quota. A tenant's may be for one pool or class."""

    kind: str
    owner: str
    resource: str
    pool: str | None = None
    class_name: str | None = None


class Limits:
    """It never changes. Every tenant's account is in `ceilings`, under its owner."""

    parents: Mapping[str, str]  # From the tree, so following them always ends.
    ceilings: Mapping[str, Mapping[AccountKey, int]]

    def __init__(self, policy: Policy) -> None:
        self._pools, self._tree = policy.pools, TenantTree(policy, ())
        named = self._tree.named.items()
        self.parents = {name: each.terms.parent for name, each in named if each.terms.parent}
        self.ceilings = {
            name: {
                AccountKey(TENANT, name, *split_pool(key), class_name): most
                for class_name, limit in [(None, vertex.limit), *vertex.terms.class_limits.items()]
                for key, most in limit.items()
            }
            for name, vertex in named
        }

    def tenant_of(self, task: Task) -> str:
        return self._tree.find(owner_of(task)).name

    def is_in_pool(self, labels: Labels, pool: str) -> bool:
        return self._pools[pool].items() <= labels.items()
