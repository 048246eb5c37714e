"""Everything that one cycle knows: a cluster under a policy, at one instant."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from functools import cached_property, reduce
from operator import or_
from typing import Any, TypeVar

from msgspec.structs import replace

from apportion.core.state.affinity.neighbours import Neighbours
from apportion.core.state.bookings import Bookings, Windows
from apportion.core.state.fold import Requeued
from apportion.core.state.index import Index
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NOWHERE, NodeSet, contains
from apportion.core.state.observed.facts import Facts
from apportion.core.state.passing import Passing
from apportion.core.state.quota.accounts import NODE, Account, Accounts, Postings
from apportion.core.state.quota.claims import ClaimedAccounts
from apportion.core.state.quota.history import NO_PAST
from apportion.core.state.quota.lending import Cutter
from apportion.core.state.quota.loans import Loans, frozen_accounts
from apportion.core.state.quota.tallies import allowance
from apportion.core.state.rights import Evictions, Rights
from apportion.core.state.setting import Setting
from apportion.core.state.work import Work, eviction_budget
from apportion.spec.model.amounts import add_to
from apportion.spec.model.cluster import Cluster, Promise, Reservation, Task
from apportion.spec.model.events import Event
from apportion.spec.model.observations import AnyEvent
from apportion.spec.model.policy import Policy
from apportion.spec.model.tenants import owner_of
from apportion.spec.rules import capacity, preemption, reservations

_Part = TypeVar("_Part")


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
    shares = _of_index(lambda index: index.standing.shares)

    @cached_property
    def bookings(self) -> Bookings:
        return Bookings(self.now, self.policy.tick, self.job_of, self.cluster.budgets)

    @cached_property
    def windows(self) -> Windows:
        return Windows(self.policy, self.nodes, self.now)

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
    def reservations(self) -> dict[Job, Reservation]:
        """Those that hold room, the foremost first: by priority, and then by age."""
        found = [
            (job, each)
            for each in self.cluster.reservations.values()
            if each.holds != "nothing"
            and (job := self.promised_job(each))
            and all(node in self.nodes.index for node in each.nodes.values())
        ]
        return dict(sorted(found, key=lambda it: (-it[0].priority, it[1].began, it[0].name)))

    @cached_property
    def holders(self) -> dict[Job, None]:
        """The jobs that room is held for, though a more urgent job may take it."""
        yielding = () if self.policy.binds_promises else self.promises
        return dict.fromkeys([*yielding, *self.reservations])

    def reserved(self, job: Job, reservation: Reservation) -> Postings:
        tasks = zip(job.tasks, self.promised_nodes(job, reservation), strict=True)
        postings = self.present.posted_by(tasks)
        return {a: n for a, n in postings.items() if a[0] != NODE or reservation.holds == "nodes"}

    @cached_property
    def nominees(self) -> dict[Job, tuple[int, ...]]:
        """The nominated jobs that still fit their nodes and their lasting limits."""
        nominated = [
            job
            for job in self.waiting
            if job.tasks[0].task.nominated and all(work.task.nominated for work in job.tasks)
        ]
        found, used = {}, dict(self.index.used) if nominated else {}
        for job in sorted(nominated, key=lambda job: (bool(job.follows), job.urgency)):
            nodes = tuple(self.nodes.index.get(w.task.nominated or "", NOWHERE) for w in job.tasks)
            postings = self.plain_accounts.posted_by(zip(job.tasks, nodes, strict=True))
            is_open = NOWHERE not in nodes and all(
                map(contains, map(self.in_service, job.tasks), nodes)
            )
            if is_open and not any(self.plain_accounts.exceeded(used, postings)):
                add_to(used, postings)
                found[job] = nodes
        return found

    @cached_property
    def passes(self) -> Mapping[Work, Set[Job]]:
        """For each waiting task, the holders whose room it may take."""
        if not self.holders:
            return {}
        passing = Passing(self, self._strict, self.holders.keys(), self._beside_holders)
        passes: dict[Job, Set[Job]] = dict(passing.passes())
        behind = list(self.reservations)
        for place, job in enumerate(behind):
            passes[job] = {*passes.get(job, ()), *behind[place:]}
        for job in self.waiting:
            if job in self.nominees or job.tasks[0].system:
                passes[job] = self.holders.keys()
        return {work: frozenset(passed) for job, passed in passes.items() for work in job.tasks}

    @cached_property
    def _promised(self) -> list[tuple[Job, Work, int, int]]:
        """A job that is due books nothing: no proposal is accepted unless it starts that job."""
        return [
            (job, work, self.nodes.index[promise.nodes[work.name]], promise.due)
            for job, promise in self.promises.items()
            if job not in self.due
            for work in job.tasks
        ]

    @cached_property
    def loans(self) -> Loans:
        return Loans(self.guarantees, self.guarantors, self.now)

    @cached_property
    def _strict(self) -> ClaimedAccounts:
        reserved = {job: self.reserved(job, each) for job, each in self.reservations.items()}
        return ClaimedAccounts(
            self.present, self.plain_accounts, self.bookings, self._promised, reserved
        )

    @cached_property
    def claims(self) -> ClaimedAccounts:
        return self._strict.passed_by(self.passes)

    @property
    def has_claims(self) -> bool:
        return bool(self._promised or self.reservations)

    @cached_property
    def accounts(self) -> Accounts:
        return self.claims if self.has_claims else self.present

    @cached_property
    def used(self) -> Postings:
        """Once the terminating tasks are gone."""
        if not self.has_claims and not self.present.slices:
            return self.index.used
        used = self.present.held_by(self.staying) if self.present.slices else dict(self.index.used)
        add_to(used, self._strict.booked(used, self.holding))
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
    def _awaited(self) -> tuple[dict[Work, int], Neighbours]:
        """The tied tasks that room is held for: from when, and with the marks that they shun."""
        tasks = [(work, node, due) for _, work, node, due in self._promised]
        for job, each in self.reservations.items():
            nodes = self.promised_nodes(job, each) if each.holds == "nodes" else ()
            tasks += [(w, node, self.now) for w, node in zip(job.tasks, nodes, strict=False)]
        dues, neighbours = {}, Neighbours(self.ties, self.nodes.everything)
        for work, node, due in tasks:
            if ties := self.ties.get(work):
                dues[work] = due
                neighbours.add(work, node, [*ties.avoids, *(skew.mark for skew in ties.skews)])
        return dues, neighbours

    @cached_property
    def present(self) -> Accounts:
        """With the limits of expired loans and of lending, which no binding promise heeds."""
        accounts = plain = self.plain_accounts
        if not self.loans.expired and not self.tenants.lent_keys:
            return plain
        waiting = [job for job in self.waiting if job not in self.promises or job in self.holders]
        # A parent's own work borrows from its children, though its guarantee holds it.
        of_parents = (job for job in self.running if job.tenant.own_depth < 0)
        reclaimable = dict.fromkeys([*self.loans.borrowers, *of_parents])
        for key in self.tenants.lent_keys:
            cutter = Cutter(self.tenants, self.nodes, key)
            cutter.cut_bound(self.running, self.terminating)
            cutter.cut_waiting(waiting, reclaimable, self.now)
            accounts = accounts.with_further(cutter.ceilings, cutter.slices)
        if self.loans.expired:
            freezes = self.loans.freezes(self.waiting, plain, self.index.used)
            works = [*self.staying, *self.terminating, *(w for job in waiting for w in job.tasks)]
            accounts = accounts.with_further(*frozen_accounts(freezes, works))
        tasks = [
            each for job, at in self.nominees.items() for each in zip(job.tasks, at, strict=True)
        ]
        used = accounts.held_by(self.staying) if tasks else {}
        lifted = {
            account: capacity.ceiling_for_nominees(
                accounts.ceiling(account), used.get(account, 0), n
            )
            for account, n in accounts.posted_by(tasks).items()
            if account not in plain.ceilings
        }
        return accounts.with_further(lifted, {}) if lifted else accounts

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

    def promised_job(self, promise: Promise | Reservation) -> Job | None:
        """The waiting job that has exactly the tasks of a promise or a reservation."""
        work = self.works.get(next(iter(promise.nodes)))
        job = self.job_of.get(work) if work and not work.task.node else None
        return job if job and {w.name for w in job.tasks} == promise.nodes.keys() else None

    def promised_nodes(self, job: Job, promise: Promise | Reservation) -> tuple[int, ...]:
        return tuple(self.nodes.index[promise.nodes[work.name]] for work in job.tasks)

    def barred(self, work: Work) -> NodeSet:
        """The bounded pool, if the task neither ends nor is sure to yield."""
        endless = self.bounded_nodes and not work.system and self.bookings.may_linger(work)
        return self.bounded_nodes if endless else 0

    def permitted(self, work: Work) -> NodeSet:
        """The nodes on which a task may ever run."""
        nodes = self.nodes.eligible(work.constraints)
        return nodes & ~self.barred(work) if self.bounded_nodes else nodes

    def closed(self, work: Work) -> NodeSet:
        """The nodes that maintenance keeps a task from now."""
        return self.windows.closed(work, self.now, self.now) if self.policy.maintenance else 0

    def in_service(self, work: Work) -> NodeSet:
        """Those of its permitted nodes that maintenance leaves it now."""
        closed = self.closed(work)
        return self.permitted(work) & ~closed if closed else self.permitted(work)

    def _rivals(self, work: Work) -> Iterator[tuple[Job, NodeSet]]:
        dues, awaited = self._awaited
        for mark in awaited.ties(work).leaves if dues else ():
            for domain, rivals in awaited.present(mark).items():
                for rival in rivals:
                    is_mate = (job := self.job_of[rival]) is self.job_of[work]
                    if not is_mate and reservations.outlasts(self.bookings.end(work), dues[rival]):
                        yield job, mark.topology.domains[domain]

    def _beside_holders(self, work: Work) -> NodeSet:
        return reduce(or_, (nodes for _, nodes in self._rivals(work)), 0)

    def promised_rivals(self, work: Work) -> list[tuple[Job, NodeSet]]:
        """The jobs whose held room it would spoil if it started now, and where.

        That is by a clash, or by counting towards their spread.
        """
        if work not in self.ties or not self.has_claims:
            return []
        return [each for each in self._rivals(work) if each[0] not in self.passes.get(work, ())]

    def eligible(self, work: Work) -> NodeSet:
        """The nodes on which a task may start now, given room."""
        nodes = self.in_service(work)
        for _, closed in self.promised_rivals(work) if self.ties else ():
            nodes &= ~closed
        return nodes

    def shape(self, work: Work) -> Hashable:
        """Equal for tasks that every node treats alike."""
        shape = frozenset(work.request.items()), work.constraints, self.ties.get(work)
        shut = self.barred(work) | self.closed(work)
        if not self.has_claims:
            return shape, shut
        outlasted = bisect_left(self._strict.instants, self.bookings.end(work))
        return shape, shut, outlasted, self.passes.get(work)

    def limit_kind(self, work: Work) -> Hashable:
        """Equal for tasks that every limit treats alike, in any pool."""
        return frozenset(self.accounts.limit_postings(work, tuple(self.policy.pools)).items())

    def signature(self, job: Job) -> Hashable:
        """Equal for waiting jobs of which either could start wherever the other can."""
        tasks = tuple((self.shape(work), self.limit_kind(work)) for work in job.tasks)
        promised = job if job in self.promises else None
        return tasks, self.evictions.kind(job), job.permanent, job.rejoins, promised

    @cached_property
    def evictions(self) -> Evictions:
        return Evictions(self.running, self.index.standing, self.policy)

    def is_preemptible(self, job: Job) -> bool:
        depth, own = self.guarantors[job].depth, job.tenant.own_depth
        return job.preemptible and not preemption.is_spared(job.opts_out, depth, own)

    def is_evictable(self, work: Work) -> bool:
        preemptible = self.is_preemptible(self.job_of[work])
        return preemption.is_evictable(preemptible, self.tenure(work), work.min_runtime)

    def tenure(self, work: Work) -> int:
        """The time that counts towards its `min_runtime`.

        In a gang that borrows it is the first member's, or new ones could shield it for ever.
        """
        if work.min_runtime and (gang := self.job_of[work].gang):
            core = self.job_of[gang.running[0]]
            if core in self.guarantees.loads and self.guarantors[core] is not core.tenant:
                work = gang.running[0]
        return work.runtime(self.now)

    def may_evict(self, rights: Rights, victim: Work) -> bool:
        exposure = self.evictions.exposures[victim]
        return self.is_evictable(victim) and bool(self.evictions.reason(rights, exposure))

    def victims_for(self, rights: Rights) -> list[Work]:
        """The tasks that these rights can evict now, budgets and gangs aside."""
        exposed, exposures = self.evictions.exposed_to(rights), self.evictions.exposures
        works = (work for work in self.staying if exposures[work] in exposed) if exposed else ()
        return list(filter(self.is_evictable, works))
