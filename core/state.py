"""Everything that one cycle knows: a cluster under a policy, at one instant."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import lcm

from apportion.core.accounts import Accounts
from apportion.core.jobs import Job, Work, form_jobs, resolve
from apportion.core.neighbours import Neighbours
from apportion.core.nodes import Nodes, NodeSet
from apportion.core.relations import find_ties
from apportion.core.standing import Guarantees, located
from apportion.core.tenants import Tenant, TenantTree, common_depth
from apportion.spec import rules
from apportion.spec.amounts import SLOTS, Amounts
from apportion.spec.cluster import Cluster
from apportion.spec.events import EvictionReason
from apportion.spec.policy import Policy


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


@dataclass(frozen=True, slots=True)
class Exposure:
    """All about a running job that decides who may evict it."""

    tenant: Tenant
    holder: Tenant
    priority: int
    holds: frozenset[str]


class State:
    """Read-only once built. A Draft holds what a plan changes."""

    def __init__(self, cluster: Cluster, policy: Policy, now: int) -> None:
        self.cluster, self.policy, self.now = cluster, policy, now
        self.nodes = Nodes(cluster.nodes.values(), policy.pools)
        self.tenants = TenantTree(policy, {task.namespace for task in cluster.tasks.values()})
        self.works = {
            name: resolve(
                task, cluster, policy, self.tenants.owner[task.namespace], self.nodes, now
            )
            for name, task in sorted(cluster.tasks.items())
        }
        works = list(self.works.values())
        self.running, self.waiting, self.gangs = form_jobs(works, cluster)
        self.job_of = {work: job for job in self.running + self.waiting for work in job.tasks}
        self.terminating = [work for work in works if work.task.node and work.task.terminating]

        self.accounts = Accounts(self.nodes, self.tenants, cluster.quotas)
        self.staying = [work for job in self.running for work in job.tasks]
        self.used = self.accounts.held_by(self.staying)  # Once terminating tasks are gone.
        self.guarantees = Guarantees(self.tenants, self.nodes)
        self.holders = self.guarantees.settle(self.running)

        self.ties = find_ties(works, self.nodes)
        self.neighbours = Neighbours(self.ties, self.nodes.everything)
        for work, ties in self.ties.items():
            # As in Kubernetes, a terminating task still satisfies an affinity.
            marks = [m for m in ties.leaves if not work.task.terminating or m.kind == "affinity"]
            self.neighbours.add(work, work.node, marks)

        totals = {r: amount for r, amount in self.nodes.totals.items() if amount and r != SLOTS}
        self.whole_share = lcm(*totals.values())
        self._share_per_unit = {r: self.whole_share // amount for r, amount in totals.items()}

    def share(self, amounts: Amounts) -> int:
        """The dominant share of the cluster, of which `whole_share` is all."""
        return max((n * self._share_per_unit.get(r, 0) for r, n in amounts.items()), default=0)

    def lost_work(self, work: Work) -> int:
        return work.runtime * self.share(work.request)

    def eligible(self, work: Work) -> NodeSet:
        return self.nodes.eligible(work.task.constraints)

    def shape(self, work: Work) -> Hashable:
        """Equal for tasks that every node treats alike."""
        return frozenset(work.request.items()), work.task.constraints, self.ties.get(work)

    def signature(self, job: Job) -> Hashable:
        """Equal for waiting jobs of which either could start wherever the other can."""
        tasks = tuple(
            (self.shape(w), frozenset(self.accounts.limit_postings(w, ()).items()))
            for w in job.tasks
        )
        rejoins = job.gang if job.gang and job.gang.running else None
        return tasks, job.tenant, job.priority, job.preempts, job.permanent, rejoins

    def is_evictable(self, work: Work) -> bool:
        return self.job_of[work].is_evictable(work)

    @cached_property
    def exposures(self) -> Mapping[Work, Exposure]:
        """For each running task. Equal exposures are one object."""
        known: dict[tuple[Tenant, Tenant, int, frozenset[str]], Exposure] = {}
        exposures = {}
        for job in self.running:
            holds = frozenset(self.guarantees.load(located(job)) if self.guarantees.keys else ())
            key = (job.tenant, self.holders[job], job.priority, holds)
            exposure = known.get(key) or known.setdefault(key, Exposure(*key))
            for work in job.tasks:
                exposures[work] = exposure
        return exposures

    def right_over(self, rights: Rights, victim: Exposure) -> EvictionReason | None:
        return rules.eviction_reason(*self.confront(rights, victim))

    def confront(
        self, rights: Rights, victim: Exposure
    ) -> tuple[rules.Challenger, rules.Incumbent, rules.Kinship]:
        """A starting job and a running one, in the terms of the rules."""
        holds_listed = not victim.holds.isdisjoint(rights.holder.guarantee)
        return (
            rules.Challenger(rights.priority, rights.holder.depth, rights.preempts),
            rules.Incumbent(victim.priority, victim.holder.depth, holds_listed),
            rules.Kinship(
                rights.tenant is victim.tenant,
                common_depth(rights.tenant, victim.tenant),
                self.policy.priority_scope == "global",
            ),
        )

    def may_evict(self, rights: Rights, victim: Work) -> bool:
        return self.is_evictable(victim) and bool(self.right_over(rights, self.exposures[victim]))
