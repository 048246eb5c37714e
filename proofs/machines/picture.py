"""An outsider's reading of a ledger. It applies events and adds up accounts by itself."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from apportion.core.accounts import NODE, TENANT, Account
from apportion.core.fold import lost
from apportion.spec import events as kinds
from apportion.spec.amounts import SLOTS, split_pool
from apportion.spec.cluster import Cluster, Node, Promise, Task
from apportion.spec.events import Event
from apportion.spec.leases import Lease
from apportion.spec.policy import ClassPolicy, Policy


class Picture:
    def __init__(self, base: Cluster) -> None:
        self._base, self.policy = base, Policy()
        self.nodes, self.budgets = dict(base.nodes), dict(base.budgets)
        self.tasks: dict[str, Task] = {}
        self.gangs: dict[str, int | None] = {}
        self.promises: dict[str, Promise] = {}
        self.lanes: dict[str, int] = {}
        self.fences: Counter[str] = Counter()
        self.results: Counter[str] = Counter()  # Attempts that ended their task for good.
        self.cancelled: set[str] = set()
        self._overdue: set[str] = set()
        self._lost: dict[str, Node] = {}  # What runs there still counts towards its pools.

    def cluster(self) -> Cluster:
        nodes = {name: self._host(name) for _, name in self.bound()}
        parts = ("budgets", "tasks", "gangs", "promises", "lanes")
        copies = {part: dict(getattr(self, part)) for part in parts}
        return replace(self._base, nodes=self.nodes | nodes, **copies)

    def apply(self, event: Event) -> None:
        match event:
            case kinds.Submitted():
                self.tasks[event.task.name] = event.task
                if event.task.gang:
                    self.gangs[event.task.gang] = event.min_member
            case kinds.Placed():
                self._place(event)
            case kinds.Evicted():
                self._change(event.task, terminating=True, until=event.until)
                for budget in self.tasks[event.task].budgets:
                    self.budgets[budget] -= 1
            case kinds.TimedOut():
                self._overdue.add(event.task)
                self._change(event.task, terminating=True, until=event.until)
            case kinds.Cancelled():
                self.cancelled.add(event.task)
                self._change(event.task, terminating=True, until=event.until)
                if not self.tasks[event.task].node:
                    del self.tasks[event.task]
            case kinds.Rebooked():
                self._change(event.task, until=event.until)
            case kinds.Released() | kinds.LeaseExpired():
                self._leave(event.task, event.at, has_result=False)
            case kinds.Finished():
                counts = event.succeeded or not self.tasks[event.task].terminating
                self._leave(event.task, event.at, has_result=counts)
            case kinds.Promised():
                self.promises[event.job] = Promise(event.lane, event.due, event.nodes)
                self.lanes[event.lane] = max(event.due, self.lanes.get(event.lane, event.due))
            case kinds.Withdrawn():
                del self.promises[event.job]
            case kinds.NodeChanged():
                self.nodes[event.node.name] = event.node
            case kinds.NodeLost():
                self._lost[event.node] = self.nodes.pop(event.node)
            case kinds.PolicyChanged():
                self.policy = event.policy

    def _place(self, event: kinds.Placed) -> None:
        if event.after:
            self._change(event.task, nominated=event.node)
            return
        self.fences[event.task] += 1
        job = self.promised_as(event.task)
        self._change(event.task, node=event.node, started=event.at, until=event.until)
        self._change(event.task, nominated=None, on_promise=job is not None)
        if job and all(self.lease(member).held for member in self.promises[job].nodes):
            del self.promises[job]

    def _leave(self, name: str, at: int, *, has_result: bool) -> None:
        if has_result or name in self.cancelled or name in self._overdue:
            self.results[name] += 1
            del self.tasks[name]
        else:
            self._change(name, node=None, started=None, until=None, since=at)
            self._change(name, terminating=False, on_promise=False)

    def _change(self, name: str, **fields: object) -> None:
        self.tasks[name] = replace(self.tasks[name], **fields)

    def promised_as(self, task: str) -> str | None:
        return next((job for job, promise in self.promises.items() if task in promise.nodes), None)

    def lease(self, task: str) -> Lease:
        held = task in self.tasks and self.tasks[task].node is not None
        return Lease(self.fences[task], held, settled=self.results[task] > 0)

    def bound(self) -> Iterator[tuple[Task, str]]:
        return ((task, task.node) for task in self.tasks.values() if task.node)

    def terms(self, task: Task) -> ClassPolicy:
        return self.policy.classes.get(task.class_name, ClassPolicy())

    def grace(self, task: Task) -> int:
        most = self.terms(task).grace
        return task.grace if most is None else min(task.grace, most)

    def path(self, namespace: str) -> list[str]:
        """The tenant that owns a namespace, and all above it. Empty if the policy names none."""
        tenants = self.policy.tenants
        owners = [name for name in tenants if namespace in (tenants[name].namespaces or ())]
        if namespace in tenants and tenants[namespace].namespaces is None:
            owners.append(namespace)
        path = owners[:1]
        while path and (parent := tenants[path[-1]].parent):
            path.append(parent)
        return path

    def in_pool(self, node: str, pool: str) -> bool:
        return self.policy.pools[pool].items() <= self._host(node).labels.items()

    def _host(self, name: str) -> Node:
        return self.nodes.get(name) or lost(self._lost[name])

    def postings(self, task: Task, node: str) -> Counter[Account]:
        postings: Counter[Account] = Counter()
        for resource, amount in task.request.items():
            if resource != SLOTS or SLOTS in self._host(node).allocatable:
                postings[NODE, node, resource] = amount
        for tenant in self.path(task.namespace):
            for key in self.policy.tenants[tenant].limit:
                resource, pool = split_pool(key)
                if resource in task.request and (pool is None or self.in_pool(node, pool)):
                    postings[TENANT, tenant, key] = task.request[resource]
        return postings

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
        return self.policy.tenants[owner].limit[key]


def share_a_port(one: Task, other: Task) -> bool:
    return not set(one.constraints.host_ports).isdisjoint(other.constraints.host_ports)
