"""The next cluster, from the last one and the events since."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from msgspec.structs import replace

from apportion.core.state.quota.history import Historian
from apportion.spec.model import events as event_types
from apportion.spec.model.amounts import SLOTS
from apportion.spec.model.cluster import Cluster, Node, Promise, Task
from apportion.spec.model.constraints import Taint
from apportion.spec.model.events import Event
from apportion.spec.model.observations import AnyEvent
from apportion.spec.model.policy import Policy
from apportion.spec.rules import reservations

_LOST = Taint("apportion/lost")


class Requeued(event_types.BaseEvent, frozen=True, kw_only=True):
    """The end of an attempt, where the life cycle says that its task waits again."""

    task: str
    retry: event_types.Retry | None = None


def lost(node: Node) -> Node:
    """A lost node stays, with no room, while its tasks may run: they still count in its pools."""
    return Node(node.name, {SLOTS: 0}, node.labels, (_LOST,))


def has_node(cluster: Cluster, name: str) -> bool:
    return name in cluster.nodes and _LOST not in cluster.nodes[name].taints


def unbound(task: Task) -> Task:
    """The task with no trace of an attempt."""
    return replace(
        task,
        node=None,
        nominated=None,
        started=None,
        until=None,
        terminating=False,
        on_promise=False,
        checkpointed=None,
        borrows=False,
        judged=None,
    )


def fold(cluster: Cluster, events: Iterable[Event], policy: Policy | None = None) -> Cluster:
    """The policy says what history is kept."""
    folding = Folding(cluster, policy or Policy())
    for event in events:
        folding.apply(event)
    return folding.result()


class Folding:
    """A cluster that events change in place. A task that is gone leaves it."""

    def __init__(self, cluster: Cluster, policy: Policy) -> None:
        self._cluster, self.now = cluster, cluster.observed
        self.tasks, self.nodes = dict(cluster.tasks), dict(cluster.nodes)
        self.promises, self.lanes = dict(cluster.promises), dict(cluster.lanes)
        self.reservations = dict(cluster.reservations)
        self._budgets, self.gangs = dict(cluster.budgets), dict(cluster.gangs)
        self._version, self._policies = cluster.policy_version, dict(cluster.policies)
        self._nodes_shown: Mapping[str, Node] | None = cluster.nodes  # Until one changes.
        self.changed: set[str] = set()  # Tasks, since whoever reads this last cleared it.
        self.historian = Historian(cluster.history, policy)
        if policy.half_life and not cluster.history:
            self.historian.change_policy(policy, self.tasks.values(), cluster.observed)
        self.on_change: Callable[[Task | None, Task | None], None] = lambda before, after: None

    @cached_property
    def _members(self) -> Counter[str | None]:
        return Counter(task.gang for task in self.tasks.values())

    def result(self, tasks: Mapping[str, Task] | None = None) -> Cluster:
        """With only these of its tasks, if any are given."""
        tasks = dict(self.tasks) if tasks is None else tasks
        gangs = self.gangs
        if self._nodes_shown is None:
            self._nodes_shown = dict(self.nodes)
        if len(gangs) > len(tasks):
            gangs = {t.gang: gangs[t.gang] for t in tasks.values() if t.gang in gangs}
        return replace(
            self._cluster,
            tasks=tasks,
            nodes=self._nodes_shown,
            promises=dict(self.promises),
            reservations=dict(self.reservations),
            lanes=dict(self.lanes),
            budgets=dict(self._budgets),
            gangs=dict(gangs),
            history=dict(self.historian.history),
            policy_version=self._version,
            policies=dict(self._policies),
            observed=self.now,
        )

    def apply(self, event: AnyEvent | Requeued) -> None:
        self.now = max(self.now, event.at)
        kinds = event_types
        match event:
            case kinds.Placed(after=()):
                self._bind(event)
            case kinds.Placed():
                self._change(event.task, nominated=event.node)
                for stale in event.displaces:
                    self._change(stale, nominated=None)
            case kinds.Evicted():
                self._change(event.task, terminating=True, until=event.until, evicted=True)
                self.historian.evicted(self.tasks[event.task], event.at)
                for budget in self.tasks[event.task].budgets:
                    self._budgets[budget] = max(0, self._budgets[budget] - 1)
            case kinds.TimedOut() | kinds.Cancelled() if self.tasks[event.task].node:
                self._change(event.task, terminating=True, until=event.until)
            case kinds.Rebooked():
                self._change(event.task, until=event.until)
            case kinds.Checkpointed():
                self._change(event.task, checkpointed=event.at)
            case kinds.Borrowed():
                self._change(event.task, borrows=True, judged=event.since)
            case kinds.Covered():
                self._change(event.task, borrows=False, judged=event.at)
            case kinds.Promised():
                self.promises[event.job] = Promise(event.lane, event.due, event.nodes)
                self.reservations.pop(event.job, None)
                taken_until = self.lanes.get(event.lane, event.due)
                self.lanes[event.lane] = reservations.lane_taken_until(taken_until, event.due)
            case kinds.Withdrawn():
                del self.promises[event.job]
            case kinds.Reserved() if event.reservation:
                self.reservations[event.job] = event.reservation
            case kinds.Reserved():
                del self.reservations[event.job]
            case kinds.Submitted():
                self._submit(event)
            case kinds.Cancelled() | kinds.Released() | kinds.LeaseExpired() | kinds.Finished():
                self._drop(event.task, event.at, done=getattr(event, "succeeded", False))
            case Requeued():
                self._requeue(event.task, event.at, event.retry)
            case kinds.NodeChanged():
                self._put_node(event.node.name, event.node)
            case kinds.NodeLost():
                self._put_node(event.node, lost(self.nodes[event.node]))
                self._drop_if_lost_and_empty(event.node)
            case kinds.PolicyChanged():
                self._change_policy(event.policy, event.at)
            case kinds.BudgetSet():
                self._budgets[event.budget] = event.allowed

    def _requeue(self, name: str, now: int, retry: event_types.Retry | None) -> None:
        task = self.tasks[name]
        again = replace(unbound(task), since=now)
        if retry:
            again = replace(
                again,
                since=retry.at,
                retry_at=retry.at,
                retried=task.retried + 1,
                retry_delay=retry.delay,
            )
            if retry.counts:
                self.historian.retried(task, now)
        self._put(again)
        self._vacate(task, now)

    def _submit(self, event: event_types.Submitted) -> None:
        gang = event.task.gang
        if not gang or not self._members[gang]:
            self.historian.submitted(event.task, event.at)
        if gang:
            self.gangs[gang] = event.min_member
        self._members[gang] += 1
        self._put(event.task)

    def _drop(self, name: str, now: int, *, done: bool) -> None:
        task = self.tasks[name]
        self._members[task.gang] -= 1
        self._take_out(name)
        if task.gang and not self._members[task.gang]:
            del self._members[task.gang]
            self.gangs.pop(task.gang, None)
        elif task.gang and done and (needed := self.gangs.get(task.gang)):
            # Or the rest could never start again, were they evicted.
            self.gangs[task.gang] = max(1, needed - 1)
        self._vacate(task, now)

    def _vacate(self, task: Task, now: int) -> None:
        if task.node:
            self.historian.bound(task, now, -1)
            self._drop_if_lost_and_empty(task.node)

    def _drop_if_lost_and_empty(self, name: str) -> None:
        node = self.nodes.get(name)
        if node and _LOST in node.taints and all(t.node != name for t in self.tasks.values()):
            self._put_node(name, None)

    def _bind(self, event: event_types.Placed) -> None:
        held = next((job for job, p in self.promises.items() if event.task in p.nodes), None)
        self._change(
            event.task,
            node=event.node,
            started=event.at,
            until=event.until,
            nominated=None,
            on_promise=held is not None,
            judged=event.at,
            evicted=False,
            retry_at=None,
        )
        self.historian.bound(self.tasks[event.task], event.at, 1)
        self.reservations.pop(event.task, None)  # A job has the name of one of its tasks.
        if held and all(t in self.tasks and self.tasks[t].node for t in self.promises[held].nodes):
            del self.promises[held]

    def _change_policy(self, policy: Policy, now: int) -> None:
        """Under a `versioned` policy, the tasks that are here keep the one that admitted them."""
        self._policies[self._version] = self.historian.policy
        for task in list(self.tasks.values()):
            kept = self._version if task.policy_version is None else task.policy_version
            if (version := kept if policy.versioned else None) != task.policy_version:
                self._change(task.name, policy_version=version)
        used = {task.policy_version for task in self.tasks.values()}
        self._policies = {n: earlier for n, earlier in self._policies.items() if n in used}
        self._version += 1
        self.historian.change_policy(policy, self.tasks.values(), now)

    def _change(self, task: str, **fields: object) -> None:
        self._put(replace(self.tasks[task], **fields))

    def _put(self, task: Task) -> None:
        self.on_change(self.tasks.get(task.name), task)
        self.tasks[task.name] = task
        self.changed.add(task.name)

    def _take_out(self, name: str) -> None:
        self.on_change(self.tasks.pop(name), None)
        self.changed.add(name)

    def _put_node(self, name: str, node: Node | None) -> None:
        self._nodes_shown = None
        if node:
            self.nodes[name] = node
        else:
            self.nodes.pop(name, None)
