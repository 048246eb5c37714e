"""Everything that one cycle knows: a cluster under a policy, at one instant."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from apportion.core.state.affinity.neighbours import Neighbours
from apportion.core.state.affinity.relations import find_ties
from apportion.core.state.bookings import Bookings
from apportion.core.state.fold import fold
from apportion.core.state.jobs import Job, form_jobs
from apportion.core.state.nodes import NodeSet
from apportion.core.state.quota.accounts import Accounts
from apportion.core.state.quota.claims import ClaimedAccounts
from apportion.core.state.quota.history import NO_PAST
from apportion.core.state.quota.lending import Cutter
from apportion.core.state.quota.loans import Loans, frozen_accounts
from apportion.core.state.quota.standing import Guarantees
from apportion.core.state.quota.tallies import allowance
from apportion.core.state.setting import Setting
from apportion.core.state.work import Work, eviction_budget, resolve
from apportion.spec.model.amounts import add_to
from apportion.spec.model.cluster import Cluster, Promise
from apportion.spec.model.events import Event, EvictionReason
from apportion.spec.model.policy import Policy
from apportion.spec.model.tenants import Tenant, common_depth, owner_of
from apportion.spec.rules import preemption, reservations


@dataclass(frozen=True, slots=True)
class Rights:
    """All about a starting job that decides whom it may evict."""

    tenant: Tenant
    holder: Tenant
    priority: int
    preempts: bool

    @staticmethod
    def of(job: Job, holder: Tenant) -> "Rights":
        return Rights(job.tenant, holder, job.priority, job.preempts)


@dataclass(frozen=True, eq=False, slots=True)
class Exposure:
    """All about a running job that decides who may evict it."""

    tenant: Tenant
    holder: Tenant
    priority: int
    holds: frozenset[str]


class State:
    """Read-only once built. A Draft holds what a plan changes."""

    def __init__(
        self, cluster: Cluster, policy: Policy, now: int, earlier: "State | None" = None
    ) -> None:
        """What has not changed since an `earlier` state is not worked out again."""
        self.cluster, self.policy, self.now = cluster, policy, now
        if earlier and earlier.setting.suits(cluster, policy):
            self.setting: Setting = earlier.setting
            self.works: dict[str, Work] = self._resolve(earlier.works)
        else:
            self.setting = Setting(cluster, policy, set(map(owner_of, cluster.tasks.values())))
            self.works = self._resolve({})
        self.nodes, self.tenants = self.setting.nodes, self.setting.tenants
        self.whole_share, self.share = self.setting.whole_share, self.setting.share
        works = list(self.works.values())
        self.running, self.waiting, self.gangs = form_jobs(works, cluster)
        self.job_of = {work: job for job in self.running + self.waiting for work in job.tasks}
        self.terminating = [work for work in works if work.task.terminating and work.task.node]

        self.staying = [work for job in self.running for work in job.tasks]
        spent = {
            name
            for name, allowed in cluster.budgets.items()
            if not preemption.may_disrupt(1, allowed)
        }
        self.bookings = Bookings(now, policy.tick, self.job_of, spent)
        self.bounded_nodes = self.setting.bounded_nodes
        self.promising_nodes = self.bounded_nodes if policy.bounded_pool else self.nodes.everything
        self.promises = {
            job: promise
            for promise in cluster.promises.values()
            if (job := self.promised_job(promise))
            and all(node in self.nodes.index for node in promise.nodes.values())
        }
        # A job that is due books nothing: no proposal is accepted unless it starts that job.
        self.due = [
            job for job, promise in self.promises.items() if reservations.is_due(now, promise.due)
        ]
        promised = [
            (work, self.nodes.index[promise.nodes[work.name]], promise.due)
            for job, promise in self.promises.items()
            if job not in self.due
            for work in job.tasks
        ]

        self.guarantees = Guarantees(self.tenants, self.nodes)
        self.holders = self.guarantees.settle(self.running)
        self.loans = Loans(self.guarantees, self.holders, now)
        self.plain_accounts = self.setting.accounts
        present = self._present_accounts()
        self.claims = ClaimedAccounts(present, self.plain_accounts, self.bookings, promised)
        self.accounts = self.claims if promised else present
        self.used = self.accounts.held_by(self.staying)  # Once terminating tasks are gone.
        add_to(self.used, self.claims.promised())

        self.ties = find_ties(works, self.nodes)
        self.neighbours = Neighbours(self.ties, self.nodes.everything)
        for work, ties in self.ties.items():
            # As in Kubernetes, a terminating task still satisfies an affinity.
            marks = [m for m in ties.leaves if not work.task.terminating or m.kind == "affinity"]
            self.neighbours.add(work, work.node, marks)

        self._promised = Neighbours(self.ties, self.nodes.everything)
        self._due = {work: due for work, _, due in promised if work in self.ties}
        for work, node, _ in promised:
            self._promised.add(work, node)

        self._strangers: dict[Hashable, set[Exposure]] = {}
        self.memo: dict[object, Any] = {}

    def after(self, events: list[Event]) -> "State":
        if not events:
            return self
        return State(fold(self.cluster, events, self.policy), self.policy, self.now, self)

    def _resolve(self, known: Mapping[str, Work]) -> dict[str, Work]:
        cluster, setting, now = self.cluster, self.setting, self.now
        current = (self.policy, setting.tenants)
        works, tasks = {}, cluster.tasks
        shares: dict[int, int] = {}  # Many tasks have one request between them.
        for name in sorted(tasks):
            task, work = tasks[name], known.get(name)
            if work is not None and work.task is not task:
                work = work.rebooked(task)
            if work is not None and task.created is not None:
                works[name] = work.at(now)
            else:
                version, node = task.policy_version, setting.nodes.index.get(task.node or "")
                admission = current if version is None else setting.earlier[version]
                work = resolve(task, cluster, admission, setting.tenants.of(task), node, now)
                if id(task.request) not in shares:
                    shares[id(task.request)] = setting.share(task.request)
                work.share = shares[id(task.request)]
                work.held = setting.accounts.postings(work, work.node) if task.node else None
                works[name] = work
        for promise in cluster.promises.values():  # No cooldown delays a promise.
            for name in promise.nodes.keys() & works.keys():
                works[name].resting = False
        return works

    def _present_accounts(self) -> Accounts:
        """With the limits of expired loans and of lending, which no promise has to heed."""
        accounts = plain = self.plain_accounts
        if not self.loans.expired and not self.tenants.lent_keys:
            return plain
        waiting = [job for job in self.waiting if job not in self.promises]
        for key in self.tenants.lent_keys:
            cutter = Cutter(self.tenants, self.nodes, key)
            cutter.cut_bound(self.running, self.terminating)
            cutter.cut_waiting(waiting, self.loans.borrowers)
            accounts = accounts.with_further(cutter.ceilings, cutter.slices)
        if self.loans.expired:
            freezes = self.loans.freezes(self.waiting, plain, plain.held_by(self.staying))
            works = [*self.staying, *self.terminating, *(w for job in waiting for w in job.tasks)]
            accounts = accounts.with_further(*frozen_accounts(freezes, works))
        return accounts

    @property
    def ages(self) -> bool:
        """Whether the policy, or one that tasks keep, makes promises."""
        return any(
            each.aging is not None for each in (self.policy, *self.cluster.policies.values())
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
        return work.unsaved * work.share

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
        for mark in self._promised.ties(work).avoids if self._due else ():
            for domain, rivals in self._promised.present(mark).items():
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
        return self.job_of[work].is_evictable(work)

    @cached_property
    def exposures(self) -> Mapping[Work, Exposure]:
        """For each running task. Equal exposures are one object."""
        known: dict[tuple[Tenant, Tenant, int, frozenset[str]], Exposure] = {}
        exposures = {}
        for job in self.running:
            holds = frozenset(self.guarantees.loads.get(job, ()))
            key = (job.tenant, self.holders[job], job.priority, holds)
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
        kind = (rights.holder.depth, *rights.holder.guarantee), rights.priority, rights.preempts
        if kind not in self._strangers:
            nobody = replace(rights, tenant=self.tenants.root)
            everyone = (each for family in self._families.values() for each in family)
            self._strangers[kind] = {each for each in everyone if self.right_over(nobody, each)}
        family = self._families.get(rights.tenant.path[0], set())
        return self._strangers[kind] - family | {e for e in family if self.right_over(rights, e)}

    def right_over(self, rights: Rights, victim: Exposure) -> EvictionReason | None:
        return preemption.eviction_reason(*self.confront(rights, victim))

    def confront(
        self, rights: Rights, victim: Exposure
    ) -> tuple[preemption.Challenger, preemption.Incumbent, preemption.Kinship]:
        """A starting job and a running one, in the terms of the rules."""
        holds_listed = not victim.holds.isdisjoint(rights.holder.guarantee)
        return (
            preemption.Challenger(rights.priority, rights.holder.depth, rights.preempts),
            preemption.Incumbent(victim.priority, victim.holder.depth, holds_listed),
            preemption.Kinship(
                rights.tenant is victim.tenant,
                common_depth(rights.tenant, victim.tenant),
                self.policy.priority_scope == "global",
            ),
        )

    def may_evict(self, rights: Rights, victim: Work) -> bool:
        return self.is_evictable(victim) and bool(self.right_over(rights, self.exposures[victim]))
