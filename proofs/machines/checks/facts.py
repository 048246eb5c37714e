"""An outsider's reading of a ledger. It applies the events by itself."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from apportion.core.state.fold import lost
from apportion.spec.model import events as kinds
from apportion.spec.model.cluster import Cluster, Node, Promise, Reservation, Task
from apportion.spec.model.events import Event
from apportion.spec.model.policy import Policy
from apportion.spec.rules.leases import Lease

AttemptEnd = kinds.Released | kinds.LeaseExpired | kinds.Finished

_PARTS = ("budgets", "tasks", "gangs", "promises", "reservations", "lanes")


def waits_since(job: Sequence[Task]) -> int:
    """From its oldest task, or again from its last attempt."""
    return max(min(task.created or 0 for task in job), *(task.since or 0 for task in job))


class Facts:
    def __init__(self, base: Cluster) -> None:
        self.base, self.policy = base, Policy()
        self.nodes, self.budgets = dict(base.nodes), dict(base.budgets)
        self.tasks: dict[str, Task] = {}
        self.gangs: dict[str, int | None] = {}
        self.promises: dict[str, Promise] = {}
        self.reservations: dict[str, Reservation] = {}
        self.lanes: dict[str, int] = {}
        self.fences: Counter[str] = Counter()
        self.results: Counter[str] = Counter()  # Attempts that ended their task for good.
        self.cancelled: set[str] = set()
        self.overdue: set[str] = set()
        self._policies = [self.policy]  # Every one so far, by its version.
        self._kept: set[int | None] = set()  # The versions that tasks had at the last change.
        self._lost: dict[str, Node] = {}  # What runs there still counts towards its pools.

    def cluster(self) -> Cluster:
        nodes = {name: self.host(name) for _, name in self.bound()}
        copies = {part: dict(getattr(self, part)) for part in _PARTS}
        return replace(
            self.base,
            nodes=self.nodes | nodes,
            policy_version=len(self._policies) - 1,
            policies={n: policy for n, policy in enumerate(self._policies) if n in self._kept},
            **copies,
        )

    def apply(self, event: Event) -> None:
        match event:
            case kinds.Submitted():
                self.tasks[event.task.name] = event.task
                if event.task.gang:
                    self.gangs[event.task.gang] = event.min_member
            case kinds.Placed():
                self._place(event)
            case kinds.Evicted():
                self._change(event.task, terminating=True, until=event.until, evicted=True)
                for budget in self.tasks[event.task].budgets:
                    self.budgets[budget] = max(0, self.budgets[budget] - 1)
            case kinds.TimedOut():
                self.overdue.add(event.task)
                self._change(event.task, terminating=True, until=event.until)
            case kinds.Cancelled():
                self.cancelled.add(event.task)
                self._change(event.task, terminating=True, until=event.until)
                if not self.tasks[event.task].node:
                    self._drop(event.task, succeeded=False)
            case kinds.Rebooked():
                self._change(event.task, until=event.until)
            case kinds.Checkpointed():
                self._change(event.task, checkpointed=event.at)
            case kinds.Borrowed():
                self._change(event.task, borrows=True, judged=event.since)
            case kinds.Covered():
                self._change(event.task, borrows=False, judged=event.at)
            case kinds.Released() | kinds.LeaseExpired() | kinds.Finished():
                self._leave(event)
            case kinds.Promised():
                self.promises[event.job] = Promise(event.lane, event.due, event.nodes)
                self.lanes[event.lane] = max(event.due, self.lanes.get(event.lane, event.due))
                self.reservations.pop(event.job, None)
            case kinds.Withdrawn():
                del self.promises[event.job]
            case kinds.Reserved(reservation=Reservation() as reservation):
                self.reservations[event.job] = reservation
            case kinds.Reserved():
                del self.reservations[event.job]
            case kinds.BudgetSet():
                self.budgets[event.budget] = event.allowed
            case kinds.NodeChanged():
                self.nodes[event.node.name] = event.node
            case kinds.NodeLost():
                self._lost[event.node] = self.nodes.pop(event.node)
            case kinds.PolicyChanged():
                for name, task in self.tasks.items():
                    if not event.policy.versioned:
                        self._change(name, policy_version=None)
                    elif task.policy_version is None:
                        self._change(name, policy_version=len(self._policies) - 1)
                self.policy = event.policy
                self._policies.append(event.policy)
                self._kept = {task.policy_version for task in self.tasks.values()}

    def _place(self, event: kinds.Placed) -> None:
        if event.after:
            self._change(event.task, nominated=event.node)
            for stale in event.displaces:
                self._change(stale, nominated=None)
            return
        self.fences[event.task] += 1
        self.reservations.pop(event.task, None)
        job = self.promised_as(event.task)
        self._change(event.task, node=event.node, started=event.at, until=event.until)
        self._change(event.task, nominated=None, on_promise=job is not None)
        self._change(event.task, judged=event.at, evicted=False, retry_at=None)
        if job and all(self.lease(member).held for member in self.promises[job].nodes):
            del self.promises[job]

    def runs_again(self, event: AttemptEnd) -> bool:
        name = event.task
        if event.sequel:
            return isinstance(event.sequel, kinds.Retry)
        if isinstance(event, kinds.Finished) and (event.succeeded or not self.tasks[name].evicted):
            return False
        return name not in self.cancelled and name not in self.overdue

    def _leave(self, event: AttemptEnd) -> None:
        name, retry = event.task, event.sequel
        if not self.runs_again(event):
            self.results[name] += 1
            self._drop(name, succeeded=isinstance(event, kinds.Finished) and event.succeeded)
            return
        self._change(name, node=None, started=None, until=None, since=event.at)
        self._change(name, terminating=False, on_promise=False)
        self._change(name, checkpointed=None, borrows=False, judged=None)
        if isinstance(retry, kinds.Retry):
            self._change(name, since=retry.at, retry_at=retry.at, retry_delay=retry.delay)
            self._change(name, retried=self.tasks[name].retried + 1)

    def _drop(self, name: str, *, succeeded: bool) -> None:
        if gang := self.tasks.pop(name).gang:
            self.gangs[gang] = max(1, (self.gangs[gang] or 0) - succeeded)
            if all(task.gang != gang for task in self.tasks.values()):
                del self.gangs[gang]

    def _change(self, name: str, **fields: object) -> None:
        self.tasks[name] = replace(self.tasks[name], **fields)

    def promised_as(self, task: str) -> str | None:
        return next((job for job, promise in self.promises.items() if task in promise.nodes), None)

    def lease(self, task: str) -> Lease:
        held = task in self.tasks and self.tasks[task].node is not None
        return Lease(self.fences[task], held, settled=self.results[task] > 0)

    def bound(self) -> Iterator[tuple[Task, str]]:
        return ((task, task.node) for task in self.tasks.values() if task.node)

    def staying(self) -> list[Task]:
        return [task for task, _ in self.bound() if not task.terminating]

    def waiting(self) -> list[Task]:
        return [task for task in self.tasks.values() if not task.node and not task.terminating]

    def units(self) -> Iterable[list[Task]]:
        """Each gang and each task of none, the oldest first, without what is told to stop."""
        units: dict[tuple[str | None, str], list[Task]] = {}
        for task in sorted(self.tasks.values(), key=lambda task: (task.created, task.name)):
            if not task.terminating:
                units.setdefault((task.gang, "" if task.gang else task.name), []).append(task)
        return units.values()

    def quorum(self, members: Sequence[Task]) -> int:
        return self.gangs.get(members[0].gang or "") or len(members)

    def on_nodes(self, nodes: Mapping[str, str]) -> list[Task]:
        """The tasks of a promise or a reservation, as if they ran there."""
        return [replace(self.tasks[name], node=node) for name, node in nodes.items()]

    def admitting(self, task: Task) -> Policy:
        """The policy whose classes a task keeps."""
        return self._policies[-1 if task.policy_version is None else task.policy_version]

    def host(self, name: str) -> Node:
        """A node that Kubernetes has removed has no labels any more."""
        return self.nodes.get(name) or lost(self._lost.get(name) or Node(name, {}))

    def load(self, cluster: Cluster) -> None:
        """For a cluster that keeps no ledger."""
        self.base = cluster
        for part in ("nodes", *_PARTS):
            setattr(self, part, dict(getattr(cluster, part)))
