"""What a team's invariants and proposer see. Its names are public, and kept for ever."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import cached_property

from msgspec import Struct

from apportion.core.commit.kernel import commit
from apportion.core.state.fold import has_node
from apportion.core.state.quota.accounts import asked
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.proofs.machines.team.refusals import in_words
from apportion.spec.model.amounts import add_to, split_pool
from apportion.spec.model.cluster import Task
from apportion.spec.model.proposal import Proposal, ProposedStart, Refusal
from apportion.spec.rules import reservations

UNLISTED = "others"
"""The tenant that stands for every namespace which a policy does not name."""


class Job(Struct, frozen=True, kw_only=True):
    name: str
    tenant: str
    class_name: str
    priority: int
    requests: tuple[Mapping[str, int], ...]  # Of each task.
    nodes: tuple[str, ...]  # Of each task; empty while it waits.
    since: int  # When it started, or when its wait begins.
    start_by: int | None
    reserved: tuple[str, ...] = ()  # Of each task, if nodes drain for it.


class Node(Struct, frozen=True, kw_only=True):
    allocatable: Mapping[str, int]
    free: Mapping[str, int]  # Once the jobs that are stopping are gone.
    labels: Mapping[str, str]


class Eviction(Struct, frozen=True, kw_only=True):
    at: int
    victim: Job
    for_job: Job
    reason: str


class Start(Struct, frozen=True):
    """A waiting job, a node for each of its tasks, and the running jobs evicted for it."""

    job: str
    nodes: Sequence[str]
    victims: Sequence[str] = ()


def job_name(task: Task) -> str:
    return task.gang or task.name


class View:
    """The cluster at one instant."""

    def __init__(self, state: State, evictions: Iterable[Eviction], resources: Set[str]) -> None:
        self.now, self.evictions = state.now, tuple(evictions)
        self._state, self._resources = state, resources
        self._members: dict[str, list[Work]] = defaultdict(list)
        for work in sorted(state.works.values(), key=lambda work: (work.created, work.name)):
            self._members[job_name(work.task)].append(work)

    def __repr__(self) -> str:
        return f"<View at {self.now}s: {len(self.running)} run, {len(self.waiting)} wait>"

    @cached_property
    def waiting(self) -> tuple[Job, ...]:
        return self._jobs(lambda task: not task.node)

    @cached_property
    def running(self) -> tuple[Job, ...]:
        return self._jobs(lambda task: bool(task.node) and not task.terminating)

    @cached_property
    def stopping(self) -> tuple[Job, ...]:
        return self._jobs(lambda task: task.terminating)

    @cached_property
    def nodes(self) -> Mapping[str, Node]:
        hosts = self._state.nodes.all
        free = [dict(host.allocatable) for host in hosts]
        for work in self._state.staying:
            room = free[work.node]
            add_to(room, {key: n for key, n in work.request.items() if key in room}, -1)
        return {
            host.name: Node(allocatable=dict(host.allocatable), free=room, labels=dict(host.labels))
            for host, room in zip(hosts, free, strict=True)
            if has_node(self._state.cluster, host.name)
        }

    def held(self, tenant: str, resource: str) -> int:
        """By the running and stopping jobs of a tenant and of those below it."""
        state, (plain, pool) = self._state, split_pool(resource)
        # A misspelt name would otherwise hold nothing, and pass every test.
        if tenant not in state.policy.tenants and tenant != UNLISTED:
            raise LookupError(f"the policy has no tenant {tenant!r}")
        if pool is not None and pool not in state.policy.pools:
            raise LookupError(f"the policy has no pool {pool!r}")
        if plain not in self._resources:
            raise LookupError(f"no node has the resource {plain!r}")
        return sum(
            asked(work.request, resource, state.nodes.pools(work.node))
            for work in (*state.staying, *state.terminating)
            if any(vertex.name == tenant for vertex in work.tenant.path)
        )

    def refusal(self, starts: Iterable[Start]) -> str | None:
        """Why the kernel would refuse these starts together; None if it would accept them."""
        proposal = self._proposal(starts)
        if isinstance(proposal, str):
            return proposal
        verdict = commit(self._state, proposal)
        if not isinstance(verdict, Refusal):
            return None
        work = self._state.works.get(verdict.task)
        return f"{job_name(work.task) if work else verdict.task}: {in_words(verdict)}"

    def _proposal(self, starts: Iterable[Start]) -> Proposal | str:
        """In the kernel's terms, or why they cannot be put in them."""
        proposed = []
        for start in starts:
            if not isinstance(start, Start):
                raise TypeError(f"a proposal is made of Start, not {type(start).__name__}")
            if isinstance(start.nodes, str) or isinstance(start.victims, str):
                raise TypeError("the nodes and victims of a Start are lists of names, not one name")
            for name in (start.job, *start.victims):
                if name not in self._members:
                    return f"{name}: there is no such job"
            tasks = [work.name for work in self._members[start.job]]
            if len(tasks) != len(start.nodes):
                return f"{start.job}: each task needs a node: {len(tasks)}, not {len(start.nodes)}"
            victims = (work.name for name in start.victims for work in self._members[name])
            nodes = dict(zip(tasks, start.nodes, strict=True))
            proposed.append(ProposedStart.on(nodes, tuple(victims)))
        return Proposal(tuple(proposed))

    def _jobs(self, wanted: Callable[[Task], bool]) -> tuple[Job, ...]:
        return tuple(self._job(n) for n, works in self._members.items() if wanted(works[0].task))

    def _job(self, name: str) -> Job:
        """The machines' gangs have no spare members, and start and end as one."""
        state, works = self._state, self._members[name]
        first = works[0]
        promise = state.promises.get(state.job_of[first]) if first in state.job_of else None
        held = state.reservations.get(state.job_of[first]) if first in state.job_of else None
        reserved = held.nodes if held and held.holds == "nodes" else {}
        return Job(
            reserved=tuple(reserved[work.name] for work in works if reserved),
            name=name,
            tenant=first.tenant.name,
            class_name=first.class_name,
            priority=first.priority,
            requests=tuple(dict(work.request) for work in works),
            nodes=tuple(work.task.node for work in works if work.task.node),
            since=first.started if first.task.node else state.job_of[first].since,
            start_by=reservations.start_by(promise.due, state.policy.tick) if promise else None,
        )


Invariant = Callable[[View], object]
Proposer = Callable[[View], Iterable[Start]]
