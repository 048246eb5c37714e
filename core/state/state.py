"""Everything that one cycle knows: a cluster under a policy, at one instant."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from apportion.core.state.affinity.neighbours import Neighbours
from apportion.core.state.bookings import Bookings
from apportion.core.state.fold import Requeued
from apportion.core.state.index import Index
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet
from apportion.core.state.observed.facts import Facts
from apportion.core.state.quota.accounts import NODE, Account, Accounts, Postings
from apportion.core.state.quota.claims import ClaimedAccounts
from apportion.core.state.quota.history import NO_PAST
from apportion.core.state.quota.lending import Cutter
from apportion.core.state.quota.loans import Loans, frozen_accounts
from apportion.core.state.quota.tallies import allowance
from apportion.core.state.setting import Setting
from apportion.core.state.work import Work, eviction_budget
from apportion.spec.model.amounts import add_to
from apportion.spec.model.cluster import Cluster, Promise, Task
from apportion.spec.model.events import Event, EvictionReason
from apportion.spec.model.observations import AnyEvent
from apportion.spec.model.policy import Policy
from apportion.spec.model.tenants import Tenant, common_depth, owner_of
from apportion.spec.rules import preemption, reservations

_Part = TypeVar("_Part")


class Rights(Struct, frozen=True, gc=False):
    """All about a starting job that decides whom it may evict."""

    tenant: Tenant
    guarantor: Tenant
    priority: int
    preempts: bool

    @staticmethod
    def of(job: Job, guarantor: Tenant) -> "Rights":
        return Rights(job.tenant, guarantor, job.priority, job.preempts)


@dataclass(frozen=True, eq=False, slots=True)
class Exposure:
    """All about a running job that decides who may evict it."""

    tenant: Tenant
    guarantor: Tenant
    priority: int
    holds: frozenset[str]


def _indexed(
    cluster: Cluster, policy: Policy, now: int, known: Index | None, changed: Set[str] | None
) -> Index:
    if not known or not known.setting.suits(cluster, policy):
        known = Index(Setting(cluster, policy, set(map(owner_of, cluster.tasks.values()))))
    return known.updated(cluster, now, changed)


def _of_index(read: Callable[[Index], _Part]) -> cached_property[_Part]:
    return cached_property(lambda state: read(state.index))


class State:
    """Events change it through `apply`. All that follows from them is worked out when it is read.

    A cycle gets its own from `at`, and only reads that: a Draft holds what a plan changes.
    """

    def __init__(
        self,
        cluster: Cluster,
        policy: Policy,
        now: int,
        earlier: "State | None" = None,
        changed: Set[str] | None = None,
    ) -> None:
        """What is as in an `earlier` state is not worked out again. See `Index.updated`."""
        self.policy, self.now, self.cluster = policy, now, cluster
        known = earlier._known if earlier else None
        self.index = _indexed(cluster, policy, now, known, changed)
        self._known: Index = self.index  # The last that was worked out.

    @cached_property
    def facts(self) -> Facts:
        return Facts(self.cluster, self.policy)

    def apply(self, event: AnyEvent | Requeued) -> None:
        facts, known, now = self.facts, self._known, max(self.now, event.at)
        facts.apply(event)
        vars(self).clear()
        self.facts, self._known, self.now, self.policy = facts, known, now, facts.historian.policy

    def at(self, now: int, tasks: Mapping[str, Task] | None = None) -> "State":
        """A copy that later events leave alone, with only these of its tasks if any are given."""
        state = State(self.facts.result(tasks), self.policy, now, self, self.facts.changed)
        self._known, self.facts.changed = state.index, set()
        return state

    def after(self, events: Sequence[Event]) -> "State":
        if not events:
            return self
        self._known = self.index
        state = State(self.cluster, self.policy, self.now, self, set())
        for event in events:
            state.apply(event)
        return state

    def has_same_facts(self, other: "State") -> bool:
        unchanged = replace(other.cluster, observed=self.cluster.observed) == self.cluster
        return unchanged and other.policy == self.policy

    @cached_property
    def cluster(self) -> Cluster:
        return self.facts.result()

    @cached_property
    def index(self) -> Index:
        self._known = _indexed(self.cluster, self.policy, self.now, self._known, self.facts.changed)
        self.facts.changed = set()
        return self._known

    @cached_property
    def memo(self) -> dict[object, Any]:
        return {}

    nodes = _of_index(lambda index: index.setting.nodes)
    tenants = _of_index(lambda index: index.setting.tenants)
    plain_accounts = _of_index(lambda index: index.setting.accounts)
    bounded_nodes = _of_index(lambda index: index.setting.bounded_nodes)
    promising_nodes = _of_index(lambda index: index.setting.promising_nodes)
    whole_share = _of_index(lambda index: index.setting.whole_share)
    share = _of_index(lambda index: index.setting.share)
    works = _of_index(lambda index: index.works)
    job_of = _of_index(lambda index: index.job_of)
    gangs = _of_index(lambda index: index.gangs)
    running = _of_index(lambda index: index.running)
    waiting = _of_index(lambda index: index.waiting)
    staying = _of_index(lambda index: index.staying)
    terminating = _of_index(lambda index: index.terminating)
    ties = _of_index(lambda index: index.ties)
    guarantees = _of_index(lambda index: index.standing.guarantees)
    guarantors = _of_index(lambda index: index.standing.guarantors)

    @cached_property
    def bookings(self) -> Bookings:
        budgets = self.cluster.budgets.items()
        spent = {name for name, allowed in budgets if not preemption.may_disrupt(1, allowed)}
        return Bookings(self.now, self.policy.tick, self.job_of, spent)

    @cached_property
    def promises(self) -> dict[Job, Promise]:
        return {
            job: promise
            for promise in self.cluster.promises.values()
            if (job := self.promised_job(promise))
            and all(node in self.nodes.index for node in promise.nodes.values())
        }

    @cached_property
    def due(self) -> list[Job]:
        return [job for job, p in self.promises.items() if reservations.is_due(self.now, p.due)]

    @cached_property
    def _promised(self) -> list[tuple[Work, int, int]]:
        """A job that is due books nothing: no proposal is accepted unless it starts that job."""
        return [
            (work, self.nodes.index[promise.nodes[work.name]], promise.due)
            for job, promise in self.promises.items()
            if job not in self.due
            for work in job.tasks
        ]

    @cached_property
    def loans(self) -> Loans:
        return Loans(self.guarantees, self.guarantors, self.now)

    @cached_property
    def claims(self) -> ClaimedAccounts:
        return ClaimedAccounts(self._present, self.plain_accounts, self.bookings, self._promised)

    @cached_property
    def accounts(self) -> Accounts:
        return self.claims if self._promised else self._present

    @cached_property
    def used(self) -> Postings:
        """Once the terminating tasks are gone."""
        if not self._promised and not self._present.slices:
            return self.index.used
        present = self._present
        used = present.held_by(self.staying) if present.slices else dict(self.index.used)
        add_to(used, self.claims.booked(self.holding))
        return used

    def holding(self, account: Account) -> list[tuple[Work, int]]:
        """The bound tasks that post to a lasting account, terminating or not, with how much."""
        is_node = account[0] == NODE
        works = self.index.on_node.get(account[1], ()) if is_node else self.index.bound
        return [(work, work.held[account]) for work in works if work.held and account in work.held]

    @cached_property
    def neighbours(self) -> Neighbours:
        neighbours = Neighbours(self.ties, self.nodes.everything)
        for work, ties in self.ties.items():
            # As in Kubernetes, a terminating task still satisfies an affinity.
            marks = [m for m in ties.leaves if not work.task.terminating or m.kind == "affinity"]
            neighbours.add(work, work.node, marks)
        return neighbours

    @cached_property
    def _due(self) -> dict[Work, int]:
        return {work: due for work, _, due in self._promised if work in self.ties}

    @cached_property
    def _promised_neighbours(self) -> Neighbours:
        neighbours = Neighbours(self.ties, self.nodes.everything)
        for work, node, _ in self._promised:
            neighbours.add(work, node)
        return neighbours

    @cached_property
    def _reasons(self) -> dict[tuple[Rights, Exposure], EvictionReason | None]:
        return {}

    @cached_property
    def _strangers(self) -> dict[Hashable, set[Exposure]]:
        return {}

    @cached_property
    def _present(self) -> Accounts:
        """With the limits of expired loans and of lending, which no promise has to heed."""
        accounts = plain = self.plain_accounts
        if not self.loans.expired and not self.tenants.lent_keys:
            return plain
        waiting = [job for job in self.waiting if job not in self.promises]
        for key in self.tenants.lent_keys:
            cutter = Cutter(self.tenants, self.nodes, key)
            cutter.cut_bound(self.running, self.terminating)
            cutter.cut_waiting(waiting, self.loans.borrowers, self.now)
            accounts = accounts.with_further(cutter.ceilings, cutter.slices)
        if self.loans.expired:
            freezes = self.loans.freezes(self.waiting, plain, self.index.used)
            works = [*self.staying, *self.terminating, *(w for job in waiting for w in job.tasks)]
            accounts = accounts.with_further(*frozen_accounts(freezes, works))
        return accounts

    @property
    def ages(self) -> bool:
        """Whether the policy, or one that tasks keep, makes promises."""
        return any(
            each.ages_after is not None for each in (self.policy, *self.cluster.policies.values())
        )

    @cached_property
    def budgets(self) -> Mapping[str, int]:
        """The evictions that each disruption budget, and each tenant's budget, still allows."""
        history = self.cluster.history
        return {
            **self.cluster.budgets,
            **{
                eviction_budget(vertex): allowance(
                    history.get(name, NO_PAST).evicted, rate, self.now
                )
                for name, vertex in self.tenants.named.items()
                if (rate := vertex.terms.eviction_budget)
            },
        }

    def lost_work(self, work: Work) -> int:
        return work.unsaved(self.now) * work.share

    def promised_job(self, promise: Promise) -> Job | None:
        """The waiting job that has exactly the tasks of a promise."""
        work = self.works.get(next(iter(promise.nodes)))
        job = self.job_of.get(work) if work and not work.task.node else None
        return job if job and {w.name for w in job.tasks} == promise.nodes.keys() else None

    def promised_nodes(self, job: Job, promise: Promise) -> tuple[int, ...]:
        return tuple(self.nodes.index[promise.nodes[work.name]] for work in job.tasks)

    def barred(self, work: Work) -> NodeSet:
        """The bounded pool, if the task neither ends nor yields."""
        endless = self.bounded_nodes and not work.system and self.bookings.is_endless(work)
        return self.bounded_nodes if endless else 0

    def permitted(self, work: Work) -> NodeSet:
        """The nodes on which a task may ever run."""
        nodes = self.nodes.eligible(work.task.constraints)
        return nodes & ~self.barred(work) if self.bounded_nodes else nodes

    def promised_rivals(self, work: Work) -> Iterator[tuple[Work, NodeSet]]:
        """Promised tasks that it would clash with if it started now, and where."""
        for mark in self._promised_neighbours.ties(work).avoids if self._due else ():
            for domain, rivals in self._promised_neighbours.present(mark).items():
                for rival in rivals:
                    mates = self.job_of[rival] is self.job_of[work]
                    if not mates and reservations.outlasts(
                        self.bookings.end(work), self._due[rival]
                    ):
                        yield rival, mark.topology.domains[domain]

    def eligible(self, work: Work) -> NodeSet:
        """The nodes on which a task may start now, given room."""
        nodes = self.permitted(work)
        for _, closed in self.promised_rivals(work) if self._due else ():
            nodes &= ~closed
        return nodes

    def shape(self, work: Work) -> Hashable:
        """Equal for tasks that every node treats alike."""
        shape = frozenset(work.request.items()), work.task.constraints, self.ties.get(work)
        if not self.promises:
            return shape, self.barred(work)
        outlasted = bisect_left(self.claims.instants, self.bookings.end(work))
        return shape, self.barred(work), outlasted

    def limit_kind(self, work: Work) -> Hashable:
        """Equal for tasks that every limit treats alike, in any pool."""
        return frozenset(self.accounts.limit_postings(work, tuple(self.policy.pools)).items())

    def signature(self, job: Job) -> Hashable:
        """Equal for waiting jobs of which either could start wherever the other can."""
        tasks = tuple((self.shape(work), self.limit_kind(work)) for work in job.tasks)
        rejoins = job.gang if job.gang and job.gang.running else None
        promised = job if job in self.promises else None
        return tasks, job.tenant, job.priority, job.preempts, job.permanent, rejoins, promised

    def is_evictable(self, work: Work) -> bool:
        return self.job_of[work].is_evictable(work, self.now)

    @cached_property
    def exposures(self) -> Mapping[Work, Exposure]:
        """For each running task. Equal exposures are one object."""
        known: dict[tuple[Tenant, Tenant, int, frozenset[str]], Exposure] = {}
        exposures = {}
        for job in self.running:
            holds = frozenset(self.guarantees.loads.get(job, ()))
            key = (job.tenant, self.guarantors[job], job.priority, holds)
            exposure = known.get(key) or known.setdefault(key, Exposure(*key))
            for work in job.tasks:
                exposures[work] = exposure
        return exposures

    @cached_property
    def _families(self) -> Mapping[Tenant, set[Exposure]]:
        families: dict[Tenant, set[Exposure]] = defaultdict(set)
        for exposure in self.exposures.values():
            families[exposure.tenant.path[0]].add(exposure)
        return families

    def exposed_to(self, rights: Rights) -> set[Exposure]:
        """Every exposure over which these rights hold. Strangers' are worked out only once."""
        kind = (
            (rights.guarantor.depth, *rights.guarantor.guarantee),
            rights.priority,
            rights.preempts,
        )
        if kind not in self._strangers:
            nobody = replace(rights, tenant=self.tenants.root)
            everyone = (each for family in self._families.values() for each in family)
            self._strangers[kind] = {each for each in everyone if self.right_over(nobody, each)}
        family = self._families.get(rights.tenant.path[0], set())
        return self._strangers[kind] - family | {e for e in family if self.right_over(rights, e)}

    def right_over(self, rights: Rights, victim: Exposure) -> EvictionReason | None:
        if (pair := (rights, victim)) not in self._reasons:
            self._reasons[pair] = preemption.eviction_reason(*self.confront(rights, victim))
        return self._reasons[pair]

    def confront(
        self, rights: Rights, victim: Exposure
    ) -> tuple[preemption.Challenger, preemption.Incumbent, preemption.Kinship]:
        """A starting job and a running one, in the terms of the rules."""
        holds_listed = not victim.holds.isdisjoint(rights.guarantor.guarantee)
        return (
            preemption.Challenger(rights.priority, rights.guarantor.depth, rights.preempts),
            preemption.Incumbent(victim.priority, victim.guarantor.depth, holds_listed),
            preemption.Kinship(
                rights.tenant is victim.tenant,
                common_depth(rights.tenant, victim.tenant),
                self.policy.priority_scope == "global",
            ),
        )

    def may_evict(self, rights: Rights, victim: Work) -> bool:
        return self.is_evictable(victim) and bool(self.right_over(rights, self.exposures[victim]))
