"""The ResourceQuotas of a dump, as limits on the tenants whose namespaces they are in."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from math import inf
from typing import NamedTuple

from apportion.core.state.quota.accounts import QUOTA, Account
from apportion.core.state.state import State
from apportion.spec.model.amounts import Amounts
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
    def __init__(self, dump: State, tree: TenantTree) -> None:
        self._cluster = cluster = dump.cluster
        self._owned = {name for name, owner in tree.owner.items() if owner.name in tree.named}
        self._taken = Counter[tuple[str, str]]()  # By pods of no tenant.
        for work in (w for w in dump.staying if w.task.quotas and w.tenant.name not in tree.named):
            for name, charge in work.task.quotas.items():
                self._taken.update({(name, key): amount for key, amount in charge.items()})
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

    def _find_accounts(self, tenant: Tenant) -> list[Account]:
        """Those without a scope, which no pod can avoid, summed over a tenant's namespaces."""
        parts: list[dict[str, int]] = []
        for namespace in self._namespaces[tenant]:
            parts.append({})
            for name in (n for n in self._names[namespace] if n not in self._cluster.quota_scopes):
                for _, resource, most in self._entries(name):
                    parts[-1][resource] = min(most, parts[-1].get(resource, most))
        everywhere = (r for r in (parts[0] if parts else ()) if all(r in part for part in parts))
        found = {(QUOTA, tenant.name, r): sum(part[r] for part in parts) for r in everywhere}
        self.ceilings |= found
        return list(found)

    def of(self, tenant: Tenant) -> list[str]:
        return [name for namespace in self._namespaces[tenant] for name in self._names[namespace]]

    def shared(self, tenant: Tenant) -> list[str]:
        """Those under which another tenant's pods count too."""
        return [n for n in self.of(tenant) if len(self._users[n.partition("/")[0]]) > 1]

    def unowned(self, tenant: Tenant) -> list[str]:
        """Those of namespaces that it uses by a queue, where pods that name none count too."""
        return [n for n in self.of(tenant) if n.partition("/")[0] not in self._owned]

    def _entries(self, name: str) -> Iterator[tuple[str, str, int]]:
        """A pod's limit is at least its request, so a quota on either bounds that."""
        for key, most in self._cluster.quotas[name].items():
            yield key, key.removeprefix("requests.").removeprefix("limits."), most

    def rooms(
        self, tenant: Tenant, class_name: str, request: Amounts, *, best_effort: bool = False
    ) -> list[QuotaRoom]:
        """For each namespace, of tasks that set no deadline and no affinity."""
        pod = QuotaTraits(class_name, best_effort, False, False).as_labels()
        rooms = []
        for namespace in self._namespaces[tenant] or [""]:
            is_shared = len(self._users[namespace]) > 1
            bounds = (
                QuotaRoom(
                    namespace,
                    max(0, most - self._taken[name, key]) // request[resource],
                    name,
                    key,
                    is_shared,
                )
                for name in self._names[namespace]
                if selects(self._cluster.quota_scopes.get(name, ()), pod)
                for key, resource, most in self._entries(name)
                if request.get(resource)
            )
            rooms.append(min(bounds, default=QuotaRoom(namespace, inf)))
        return rooms
