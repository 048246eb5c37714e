"""A policy's limits as flat tables. The gate reads them, and the tenant tree is built on them."""

from collections.abc import Mapping

from apportion.spec.model.amounts import TENANT, AccountKey, Amounts, split_pool
from apportion.spec.model.cluster import Task
from apportion.spec.model.constraints import Labels
from apportion.spec.model.policy import Policy


def promised(guarantee: Amounts, key: str) -> int:
    """How much of `key` a guarantee keeps; guarantees on pools count for their resource."""
    if key in guarantee:
        return guarantee[key]
    return sum(amount for own, amount in guarantee.items() if split_pool(own)[0] == key)


class Limits:
    """It never changes. Every tenant's account is in `ceilings`, under its owner."""

    parents: Mapping[str, str]
    ceilings: Mapping[str, Mapping[AccountKey, int]]

    def __init__(self, policy: Policy) -> None:
        below: dict[str | None, list[str]] = {}
        for name in sorted(policy.tenants):
            below.setdefault(policy.tenants[name].parent, []).append(name)
        names = list(below.get(None, ()))
        for name in names:
            names += below.get(name, ())
        self.terms = terms = {name: policy.tenants[name] for name in names}  # Parents first.
        self.parents = {name: each.parent for name, each in terms.items() if each.parent}
        self.guarantees, self.most, self.ceilings = dict[str, Amounts](), dict[str, Amounts](), {}
        for name, each in reversed(terms.items()):
            children = [self.guarantees[child] for child in below.get(name, ())]
            keys = sorted({key for child in children for key in child})
            summed = {key: sum(promised(child, key) for child in children) for key in keys}
            self.guarantees[name] = summed if each.guarantee is None else each.guarantee
            self.most[name] = limit = dict(each.limit)
            for key, amount in each.borrowing_limit.items():
                most = promised(self.guarantees[name], key) + amount
                limit[key] = min(most, limit.get(key, most))
            self.ceilings[name] = {
                AccountKey(TENANT, name, *split_pool(key), class_name): most
                for class_name, amounts in [(None, limit), *each.class_limits.items()]
                for key, most in amounts.items()
            }
        # An explicit list outranks the default of a tenant that only shares the namespace's name.
        self.owners = {name: name for name, each in terms.items() if each.namespaces is None}
        self.owners |= {n: name for name, each in terms.items() for n in each.namespaces or ()}
        self.queues = {queue: name for name, each in terms.items() for queue in each.queues}
        self._pools, self._paths = policy.pools, dict[str | None, tuple[str, ...]]()
        for name, each in terms.items():
            self._paths[name] = (name, *self._paths.get(each.parent, ()))

    def find(self, namespace: str, tenant: str | None, queue: str | None) -> str | None:
        """The tenant of such a task, if the policy has one."""
        if tenant in self.terms:
            return tenant
        named = queue and (self.queues.get(f"{namespace}/{queue}") or self.queues.get(queue))
        heeded = named and not self.keeper(namespace, named, f"{namespace}/{queue}" in self.queues)
        return named if heeded else self.owners.get(namespace)

    def keeper(self, namespace: str, named: str, invited: bool) -> str | None:
        """Who keeps a namespace's tasks from a queue's tenant: its owner, or one with limits."""
        if (owner := self.owners.get(namespace)) is None or owner in self._paths[named]:
            return None
        if invited and self.queues.get(f"{namespace}/default") == owner:
            return None  # As in Kueue, the owner is only the queue of the tasks that name none.
        left = (name for name in self._paths[owner] if name not in self._paths[named])
        limited = (n for n in left if self.ceilings[n] or self.terms[n].classes is not None)
        return next(limited, None) if invited else owner

    def tenant_of(self, task: Task) -> str | None:
        return self.find(task.namespace, task.tenant, task.queue)

    def class_of(self, task: Task, default: str) -> str:
        """Where a pod names none, admission writes the cluster's `default`, or priority 0."""
        names_none = task.class_name == default if task.class_name else not task.priority
        path = self._paths.get(self.tenant_of(task), ()) if names_none else ()
        own = next(filter(None, (self.terms[name].default_class for name in path)), None)
        return own or task.class_name or (default if task.priority is None else "")

    def is_in_pool(self, labels: Labels, pool: str) -> bool:
        return self._pools[pool].items() <= labels.items()
