"""The ResourceQuotas of a dump, as limits on the tenants whose namespaces they are in."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import product
from math import inf
from typing import NamedTuple

from apportion.core.state.quota.accounts import QUOTA, Account
from apportion.spec.model.amounts import Amounts
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.constraints import QuotaTraits, selects
from apportion.spec.model.tenants import Tenant, TenantTree


class QuotaRoom(NamedTuple):
    """How many tasks one namespace lets run, and the quota's key that decides it."""

    namespace: str
    tasks: float
    quota: str = ""
    key: str = ""
    is_shared: bool = False  # Another tenant's pods count under it too.


class Quotas:
    def __init__(self, cluster: Cluster, tree: TenantTree) -> None:
        self._cluster = cluster
        self._names: dict[str, list[str]] = defaultdict(list)
        for name in cluster.quotas:
            self._names[name.partition("/")[0]].append(name)
        self._users: dict[str, list[Tenant]] = defaultdict(list)
        self._namespaces: dict[Tenant, list[str]] = defaultdict(list)
        # A queue that names no namespace can be used from any, which "" stands for.
        queues = [(q.rpartition("/")[0], v) for v in tree.named.values() for q in v.terms.queues]
        for namespace, tenant in dict.fromkeys([*tree.owner.items(), *queues]):
            self._users[namespace].append(tenant)
            self._namespaces[tenant].append(namespace)
        self.ceilings: dict[Account, int] = {}
        self.accounts = cache(self._find_accounts)

    def _find_accounts(self, tenant: Tenant, class_name: str) -> list[Account]:
        """Those that no pod of a class can avoid, summed over its tenant's namespaces."""
        found = []
        for owner, named in ((tenant.name, None), (f"{class_name} in {tenant.name}", class_name)):
            parts: list[dict[str, int]] = []
            for namespace in self._namespaces[tenant]:
                parts.append({})
                for name in (n for n in self._names[namespace] if self._is_sure(n, named)):
                    for _, resource, most in self._entries(name):
                        parts[-1][resource] = min(most, parts[-1].get(resource, most))
            for resource in parts[0] if parts else ():
                if all(resource in part for part in parts):
                    found.append(account := (QUOTA, owner, resource))
                    self.ceilings[account] = sum(part[resource] for part in parts)
        return found

    def _is_sure(self, name: str, class_name: str | None) -> bool:
        if not (scope := self._cluster.quota_scopes.get(name)) or class_name is None:
            return not scope
        pods = (QuotaTraits(class_name, *each) for each in product((False, True), repeat=3))
        return all(selects(scope, pod.as_labels()) for pod in pods)

    def _entries(self, name: str) -> Iterator[tuple[str, str, int]]:
        """A pod's limit is at least its request, so a quota on either bounds that."""
        for key, most in self._cluster.quotas[name].items():
            yield key, key.removeprefix("requests.").removeprefix("limits."), most

    def rooms(self, tenant: Tenant, class_name: str, request: Amounts) -> list[QuotaRoom]:
        """For each namespace, of tasks that set no deadline and no affinity."""
        pods = [QuotaTraits(class_name, each, False, False).as_labels() for each in (False, True)]
        rooms = []
        for namespace in self._namespaces[tenant] or [""]:
            is_shared = len(self._users[namespace]) > 1
            bounds = (
                QuotaRoom(namespace, most // request[resource], name, key, is_shared)
                for name in self._names[namespace]
                if any(selects(self._cluster.quota_scopes.get(name, ()), pod) for pod in pods)
                for key, resource, most in self._entries(name)
                if request.get(resource)
            )
            rooms.append(min(bounds, default=QuotaRoom(namespace, inf)))
        return rooms
