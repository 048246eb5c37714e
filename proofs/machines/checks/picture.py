"""What the policy makes of an outsider's facts. It adds up the accounts by itself."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations

from apportion.core.state.quota.accounts import CLASS, HEADROOM, NODE, TENANT, Account
from apportion.proofs.machines.checks.facts import Facts
from apportion.spec.model.amounts import SLOTS, Amounts, split_pool
from apportion.spec.model.cluster import Task
from apportion.spec.model.policy import ClassPolicy


class Picture(Facts):
    def terms(self, task: Task) -> ClassPolicy:
        return self.admitting(task).classes.get(task.class_name, ClassPolicy())

    def may_use_class(self, task: Task) -> bool:
        """Under the current policy."""
        allowed = (self.policy.tenants[name].classes for name in self.path(task))
        return all(classes is None or task.class_name in classes for classes in allowed)

    def tenant(self, task: Task) -> str:
        return next(iter(self.path(task)), f"namespace {task.namespace}")

    def grace(self, task: Task) -> int:
        most = self.terms(task).grace
        return task.grace if most is None else min(task.grace, most)

    def path(self, task: Task) -> list[str]:
        """The tenant that owns a task, and all above it. Empty if the policy names none."""
        tenants = self.policy.tenants
        named = task.tenant or ""
        path = [named] if named in tenants else self._owners(task.namespace)[:1]
        while path and (parent := tenants[path[-1]].parent):
            path.append(parent)
        return path

    def _owners(self, namespace: str) -> list[str]:
        tenants = self.policy.tenants
        owners = [name for name in tenants if namespace in (tenants[name].namespaces or ())]
        if namespace in tenants and tenants[namespace].namespaces is None:
            owners.append(namespace)
        return owners

    def in_pool(self, node: str, pool: str) -> bool:
        return self.policy.pools[pool].items() <= self._host(node).labels.items()

    def postings(self, task: Task, node: str) -> Counter[Account]:
        postings: Counter[Account] = Counter()
        for resource, amount in task.request.items():
            if resource != SLOTS or SLOTS in self._host(node).allocatable:
                postings[NODE, node, resource] = amount
        for account in self.limits(task):
            if amount := self._counted(task.request, account[2], node):
                postings[account] = amount
        return postings

    def limits(self, task: Task) -> Iterator[Account]:
        for tenant in self.path(task):
            terms = self.policy.tenants[tenant]
            yield from ((TENANT, tenant, key) for key in terms.limit)
            for key in terms.class_limits.get(task.class_name, ()):
                yield CLASS, f"{task.class_name} in {tenant}", key
        classes = self.policy.classes
        others = [name for name in classes if classes[name].headroom and name != task.class_name]
        for names in (each for n in range(len(others)) for each in combinations(others, n + 1)):
            keys = sorted({key for name in names for key in classes[name].headroom})
            yield from ((HEADROOM, " and ".join(names), key) for key in keys)

    def _counted(self, amounts: Amounts, key: str, node: str) -> int:
        resource, pool = split_pool(key)
        return amounts.get(resource, 0) if pool is None or self.in_pool(node, pool) else 0

    def domain(self, task: Task, label: str) -> str | None:
        return self._host(task.node or "").labels.get(label)

    def used(self) -> Counter[Account]:
        """A task that has been told to stop holds its room until it is gone."""
        used: Counter[Account] = Counter()
        for task, node in self.bound():
            used.update(self.postings(task, node))
        return used

    def ceiling(self, account: Account) -> int:
        kind, owner, key = account
        if kind == NODE:
            return self._host(owner).allocatable.get(key, 0)
        if kind == CLASS:
            class_name, tenant = owner.split(" in ")
            return self.policy.tenants[tenant].class_limits[class_name][key]
        if kind == HEADROOM:
            room = sum(self._counted(n.allocatable, key, n.name) for n in self.nodes.values())
            kept = (self.policy.classes[name].headroom for name in owner.split(" and "))
            return max(0, room - sum(amounts.get(key, 0) for amounts in kept))
        return self.policy.tenants[owner].limit[key]


def share_a_port(one: Task, other: Task) -> bool:
    return not set(one.constraints.host_ports).isdisjoint(other.constraints.host_ports)
