"""Writes the jobs of a candidate, and finds them room on the nodes."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from apportion.core.state.affinity.relations import keeps_to_one_pool
from apportion.core.state.work import Work
from apportion.proofs.policy.model.node_groups import NodeGroup
from apportion.proofs.policy.model.policy_model import PolicyModel, eviction_allowance
from apportion.spec.model.amounts import SLOTS, Amounts, is_device, split_pool
from apportion.spec.model.cluster import Node
from apportion.spec.model.constraints import (
    NODE_NAME,
    Constraints,
    HostPort,
    NodeFilter,
    Requirement,
    Toleration,
)
from apportion.spec.model.workload import Role, Submission

HOUR = 3600
USUAL_GRACE = 30

_LONGEST_STREAM = 400
_FIRST_PORT = 8080
_MOST_TASKS = 2000
_UNITS = {"cpu": 1000, "memory": 2**30, "ephemeral-storage": 2**30}


def is_kept_together(work: Work) -> bool:
    """Whether a gang of it must run in one pool, or in one domain of a topology."""
    return bool(work.terms.required_topology) or keeps_to_one_pool(work)


def round_unit(resource: str, most: int) -> int:
    """The smallest amount that a person would ask for."""
    return max(1, min(most, _UNITS.get(resource, 1)))


def _role(work: Work, tasks: int) -> Role:
    task = work.task
    return Role(
        task.class_name, tasks, {}, not task.opts_out, task.max_runtime, task.priority or None
    )


class WorkloadBuilder:
    def __init__(
        self, model: PolicyModel, grace: int = USUAL_GRACE, *, has_budgets: bool = False
    ) -> None:
        """Jobs take this `grace` to stop, unless their class has its own.

        With `has_budgets`, disruption budgets let none of the work that is in the way go.
        """
        self._model, self._grace, self._has_budgets = model, grace, has_budgets
        self.jobs: list[Submission] = []
        self._used: Counter[tuple[str, str]] = Counter()

    def free(self, node: Node, resource: str) -> int:
        return node.allocatable.get(resource, 0) - self._used[node.name, resource]

    def add(
        self,
        work: Work,
        request: Amounts,
        nodes: Sequence[Node],
        *,
        at: int = 0,
        duration: int | None = None,
        tasks: int = 1,
    ) -> str:
        """A job like a probe, that runs on these nodes."""
        name = f"job-{len(self.jobs) + 1}"
        taints = sorted({taint.key for node in nodes for taint in node.taints})
        constraints = Constraints(
            node_filters=self._choice_of(nodes),
            tolerations=tuple(Toleration(key) for key in taints),
        )
        self.jobs.append(
            Submission(
                name=name,
                tenant=work.tenant.name,
                class_name=work.task.class_name,
                submit=at,
                duration=duration,
                tasks=tasks,
                request={r: amount for r, amount in request.items() if amount and r != SLOTS},
                constraints=constraints,
                priority=work.task.priority or None,
                grace=self._grace if work.terms.grace is None else work.grace,
                max_runtime=work.task.max_runtime,
                preemptible=not work.task.opts_out,
            )
        )
        for resource, amount in request.items() if len(nodes) == 1 else ():
            self._used[nodes[0].name, resource] += amount * tasks
        return name

    def fill(
        self,
        work: Work,
        resource: str,
        amount: int,
        nodes: Iterable[Node],
        *,
        at: int = 0,
        duration: int | None = None,
        beside: Callable[[int], Amounts] | None = None,
        leave: int = 0,
    ) -> None:
        """Jobs that take an amount, node by node. `beside` gives what else each asks for."""
        for node in sorted(nodes, key=lambda node: -self.free(node, resource)):
            if (part := min(amount, self.free(node, resource) - leave)) > 0:
                request = {resource: part, **(beside(part) if beside else {})}
                for _ in range(min(part, _MOST_TASKS) if resource == SLOTS else 1):
                    self.add(work, request, [node], at=at, duration=duration)
                amount -= part

    def entrench(self, first: int, work: Work, mate: Work | None, group: NodeGroup) -> None:
        """Make the jobs from `first` on as hard to move as their owner can."""
        roles = []
        if most := eviction_allowance(work):
            roles.append(_role(work, min(most, _MOST_TASKS)))
        if mate:
            roles.append(_role(mate, 1))
        is_kept = self._has_budgets or work.may_yield
        if work.may_yield and self._model.policy.bounded_pool in group.pools:
            is_kept = False  # It could not start there.
        for at, job in enumerate(self.jobs[first:], first):
            self.jobs[at] = replace(
                job, roles=tuple(roles), disruption_budget=0 if is_kept else None
            )

    def ask(
        self,
        work: Work,
        key: str,
        amount: int,
        groups: Sequence[NodeGroup],
        at: int,
        beside: Amounts | None = None,
    ) -> list[str]:
        """Jobs that want an amount in small tasks, so that no node's shape is in their way."""
        resource = split_pool(key)[0]
        nodes = [node for group in groups for node in group.nodes]
        largest = max((node.allocatable.get(resource, 0) for node in nodes), default=0)
        size = round_unit(resource, amount)
        size *= max(
            1, amount // size // _MOST_TASKS, (not is_device(resource)) * largest // size // 8
        )
        size = min(size, amount)
        parts = [(size, amount // size), (amount % size, 1)]
        if is_kept_together(work):
            parts = [(n, 1) for n, tasks in parts for _ in range(tasks)]
        requests = (({resource: n, **(beside or {})}, tasks) for n, tasks in parts if n)
        return [self.add(work, request, nodes, at=at, tasks=tasks) for request, tasks in requests]

    def stream(self, work: Work, request: Amounts, nodes: Sequence[Node], until: int) -> bool:
        """Jobs that overlap, so that one always runs. False if that would take too many."""
        if work.may_yield and until // work.terms.term > _LONGEST_STREAM:
            return False  # Each term takes a pass.
        if work.max_runtime is None:
            self.add(work, request, nodes, duration=until + HOUR)
            return True
        step = work.max_runtime // 2
        if step < 4 * self._model.policy.tick or until // step > _LONGEST_STREAM:
            return False
        for at in range(0, until + 1, step):
            self.add(work, request, nodes, at=at, duration=step * 3 // 2)
        return True

    def copy(self) -> "WorkloadBuilder":
        twin = WorkloadBuilder(self._model, self._grace, has_budgets=self._has_budgets)
        twin.jobs, twin._used = list(self.jobs), Counter(self._used)
        return twin

    def delay(self, name: str, until: int) -> None:
        self.jobs = [replace(job, submit=until) if job.name == name else job for job in self.jobs]

    def clash(self, *names: str) -> None:
        """Let these jobs want one more host port."""
        taken = {port for job in self.jobs for port in job.constraints.host_ports}
        port = HostPort(_FIRST_PORT + len(taken))
        for at, job in enumerate(self.jobs):
            if job.name in names:
                constraints = replace(
                    job.constraints, host_ports=(*job.constraints.host_ports, port)
                )
                self.jobs[at] = replace(job, constraints=constraints)

    def _choice_of(self, nodes: Sequence[Node]) -> tuple[NodeFilter, ...]:
        if len(nodes) in (0, len(self._model.cluster.nodes)):
            return ()
        selector = (Requirement(NODE_NAME, "In", tuple(sorted(node.name for node in nodes))),)
        return (NodeFilter("nodeSelector", (selector,)),)
