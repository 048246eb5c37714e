"""Why a job waits: the first reason that holds beside a finished plan, and what would help."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from apportion.core.accounts import QUOTA, Account, Postings
from apportion.core.claims import is_claim
from apportion.core.draft import Draft, Start
from apportion.core.holds import holds_of
from apportion.core.jobs import Gang, Job, Work
from apportion.core.misses import Misses, count_misses, scarcest_first
from apportion.core.nodes import NodeSet, members
from apportion.core.prospects import Forecaster, Prospect
from apportion.core.rooms import Rooms, Search
from apportion.core.state import Rights
from apportion.spec.amounts import total
from apportion.spec.plan import PendingReason as Reason
from apportion.spec.units import (
    show_amount,
    show_amounts,
    show_count,
    show_duration,
    show_names,
    show_quantity,
    show_time,
)


@dataclass(frozen=True, slots=True)
class Diagnosis:
    reason: Reason
    message: str
    remedy: str
    start_by: int | None = None


class Diagnoser:
    def __init__(self, draft: Draft, *, optimal: bool) -> None:
        self._draft, self._state, self._optimal = draft, draft.state, optimal
        self._empty = Rooms(draft.state, {})
        self._forecaster = Forecaster(draft)
        self._free = self._forecaster.as_planned.rooms
        self._holds = [
            (hold, hold.left(draft.entries))
            for hold in holds_of(draft.state).guarantees
            if hold.job not in draft.entries
        ]
        self._known: dict[Hashable, Diagnosis] = {}

    def diagnose(self, job: Job) -> Diagnosis:
        if not job.ready:
            return _unready(job)
        if job.follows and job.follows not in self._draft.entries:
            return self.diagnose(job.follows)
        key = (self._state.signature(job), job.forbidden_class(), len(job.tasks) > 1 and job.gang)
        if key not in self._known:
            self._known[key] = (
                self._shape(job) or self._constraint(job) or self._quota(job) or self._room(job)
            )
        return self._known[key]

    def _shape(self, job: Job) -> Diagnosis | None:
        search = Search(self._empty, lambda _: self._state.nodes.everything)
        if search.find(job) or search.gave_up:
            return None
        if not self._state.nodes.all:
            return Diagnosis(Reason.SHAPE, "the input holds no node", "add the nodes to the input")
        misses = self._misses(job, self._empty, lambda _: ())
        message = f"too large even for the empty cluster; {_about(job, misses)}"
        return Diagnosis(Reason.SHAPE, message, "ask for less, or add larger or more nodes")

    def _constraint(self, job: Job) -> Diagnosis | None:
        search = Search(self._empty, self._state.permitted, neighbours=self._draft.neighbours)
        if search.find(job) or search.gave_up:
            return None
        misses = self._misses(job, self._empty, self._objections)
        message = f"its constraints leave no place that is large enough; {_about(job, misses)}"
        remedy = "relax its constraints, or add or open a node that meets them"
        if any(map(self._state.barred, job.tasks)):
            remedy = f"give it a class with `max_runtime` or `yields: true`, or {remedy}"
        return Diagnosis(Reason.CONSTRAINT, message, remedy)

    def _quota(self, job: Job) -> Diagnosis | None:
        if forbidden := job.forbidden_class():
            tenant, name = forbidden[0].name, forbidden[1] or "(none)"
            remedy = f"use a class in the `classes` of {tenant}, or add {name} to them"
            return Diagnosis(Reason.QUOTA, f"{tenant} may not use the class {name}", remedy)
        closed = self._closed_pools(job)
        if not closed:
            return None
        # A limit on a pool is the reason only if it closes every place that the job could take.
        for rooms in (self._empty, self._free):
            if (place := self._find(job, rooms, {})) and not self._find(job, rooms, closed):
                return next(
                    why for nodes, why in closed.items() if any(nodes >> n & 1 for n in place)
                )
        return next(iter(closed.values())) if sum(closed) == self._state.nodes.everything else None

    def _closed_pools(self, job: Job) -> dict[NodeSet, Diagnosis]:
        """The groups of nodes in which a limit or rule 8 would stop the whole job."""
        state, guarantees, closed = self._state, self._draft.guarantees, {}
        for pools, nodes in state.nodes.by_pools.items():
            postings = total(state.accounts.limit_postings(work, pools) for work in job.tasks)
            if account := next(state.accounts.exceeded(self._draft.used, postings), None):
                closed[nodes] = self._over_limit(job, account, postings[account])
            elif job.permanent:
                tasks = [(work, next(members(nodes))) for work in job.tasks]
                load = guarantees.load(tasks)
                if key := guarantees.overborrowed(guarantees.holder(job.tenant, tasks, load), load):
                    closed[nodes] = Diagnosis(
                        Reason.QUOTA,
                        f"it cannot be taken back, so it may not borrow {key} "
                        "that is guaranteed to others",
                        "make it preemptible, give its class a `max_runtime`, "
                        f"or raise the guarantee of {job.tenant.name}",
                    )
        return closed

    def _over_limit(self, job: Job, account: Account, amount: int) -> Diagnosis:
        kind, owner, key = account
        used, ceiling = self._draft.used.get(account, 0), self._state.accounts.ceiling(account)
        who = f"{kind} {owner}" if kind == QUOTA else owner
        asker = "its gang" if len(job.tasks) > 1 else "it"
        message = (
            f"{who} holds {show_quantity(key, used)} of its {show_amount(key, ceiling)}, "
            f"and {asker} asks for {show_quantity(key, amount)}"
        )
        remedy = f"raise the limit of {who} to {show_amount(key, used + amount)}"
        if amount <= ceiling:
            remedy += f", or free {show_quantity(key, used + amount - ceiling)} under it"
        return Diagnosis(Reason.QUOTA, message, remedy)

    def _room(self, job: Job) -> Diagnosis:
        closed = self._closed_pools(job)
        rights = Rights.of(job, self._draft.guarantees.best_holder(job)[0])
        prospects = self._forecaster.of(rights)
        if not (place := self._find(job, prospects.outranked.rooms, closed)):
            return self._shortage(job, closed)
        easy = self._find(job, self._free, closed) or self._find(
            job, prospects.unbudgeted.rooms, closed
        )
        if not (legal := easy or self._find(job, prospects.legal.rooms, closed)):
            return self._protected(job, rights, _on(place, prospects.outranked))
        if claimed := self._claimed(job, rights, legal):
            return claimed
        if not easy:
            budgets = [b for work in _on(legal, prospects.legal) for b in work.task.budgets]
            return self._budget(budgets) if budgets else self._shortage(job, closed)
        if self._optimal:
            return self._shortage(job, closed)
        message = "it may fit, but the search ended before it found how"
        return Diagnosis(Reason.DEFERRED, message, "raise the time limit")

    def _claimed(self, job: Job, rights: Rights, place: tuple[int, ...]) -> Diagnosis | None:
        postings = total(self._state.accounts.postings(*task) for task in Start(job, place).tasks)
        if claimant := self._claimant(Start(job, place), postings):
            promise = self._state.promises[self._state.job_of[claimant]]
            when = show_time(promise.due)
            message = (
                f"it would not be gone by {when}, when its room is promised to {claimant.name}"
            )
            remedy = f"wait for {claimant.name}, or give it a maximum runtime that ends before then"
            return Diagnosis(Reason.CLAIMED, message, remedy)
        for hold, left in self._holds:
            taken = [account for account in left if postings.get(account, 0) > left[account]]
            if taken and hold.binds(job.tenant, rights.holder):
                message = (
                    f"it would borrow room on {taken[0][1]} that is kept for {hold.job.name}, "
                    f"which {hold.job.tenant.name} is guaranteed"
                )
                return Diagnosis(Reason.CLAIMED, message, f"wait until {hold.job.name} has started")
        return None

    def _claimant(self, start: Start, postings: Postings) -> Work | None:
        """A promised task whose room this start would take."""
        state = self._state
        for account in filter(is_claim, state.accounts.exceeded(self._draft.used, postings)):
            return state.claims.claimants[account]
        rivals = (
            r
            for w, node in start.tasks
            for r, nodes in state.promised_rivals(w)
            if nodes >> node & 1
        )
        return next(rivals, None)

    def _budget(self, budgets: list[str]) -> Diagnosis:
        allowed, spent = self._state.cluster.budgets, self._draft.spent
        name = min(budgets, key=lambda budget: allowed[budget] - spent[budget])
        used = f", of which this plan uses {spent[name]}" if spent[name] else ""
        return Diagnosis(
            Reason.DISRUPTION_BUDGET,
            f"it would fit by evicting, but the disruption budget {name} allows "
            f"{show_count(allowed[name], 'eviction')}{used}",
            f"loosen the PodDisruptionBudget {name}, or wait until more of its pods are ready",
        )

    def _protected(self, job: Job, rights: Rights, works: list[Work]) -> Diagnosis:
        works.sort(key=lambda work: (self._state.may_evict(rights, work), work.system, work.name))
        work = works[0]
        running = self._state.job_of[work]
        remedy = f"wait for {work.name} to end"
        if not running.preemptible:
            cause = "is part of the system" if work.system else "is not preemptible"
        elif not self._state.is_evictable(work):
            wait = show_duration(work.min_runtime - work.runtime)
            cause, remedy = f"is within its `min_runtime` for another {wait}", f"wait {wait}"
        elif not self._state.may_evict(rights, work):
            cause = f"is held by the guarantee of {self._state.holders[running].name}"
        else:
            cause = "belongs to a gang that cannot be evicted whole"
        others = f" (or {show_count(len(works) - 1, 'other')} there)" if works[1:] else ""
        message = f"it would fit by evicting, but {work.name} on {work.task.node}{others} {cause}"
        return Diagnosis(Reason.PROTECTED, message, remedy)

    def _shortage(self, job: Job, closed: Iterable[NodeSet]) -> Diagnosis:
        usable, shut = 0, sum(closed)
        for work in job.tasks:
            usable |= self._draft.open_to(work) & ~shut
        request = total(work.request for work in job.tasks)
        at_limit = ("in a pool that is at its limit", shut)
        misses = self._misses(job, self._free, lambda work: [*self._objections(work), at_limit])
        remedy = f"free or add room for {show_amounts(request)}"
        if misses.nearest and len(job.tasks) == 1:
            remedy = f"free {misses.lack()} on {misses.nearest}, or add a node"
        for resource in scarcest_first(request):
            if (free := self._free.total(resource, usable)) < request[resource]:
                lack = f"needs {show_amount(resource, request[resource])}"
                left = f"{show_quantity(resource, free)} free where it may run"
                return Diagnosis(Reason.CAPACITY, f"{lack}, {left}; {_about(job, misses)}", remedy)
        message = f"enough is free in total, but not in one place; {_about(job, misses)}"
        return Diagnosis(Reason.FRAGMENTATION, message, remedy)

    def _find(self, job: Job, rooms: Rooms, closed: Iterable[NodeSet]) -> tuple[int, ...] | None:
        state, shut = self._state, sum(closed)
        search = Search(
            rooms, lambda work: state.permitted(work) & ~shut, neighbours=self._draft.neighbours
        )
        return search.find(job)

    def _objections(self, work: Work) -> list[tuple[str, NodeSet]]:
        static = self._state.nodes.objections(work.task.constraints)
        barred = ("kept for work that ends or yields", self._state.barred(work))
        return [*static, barred, *self._draft.neighbours.objections(work)]

    def _misses(
        self, job: Job, rooms: Rooms, objections: Callable[[Work], Iterable[tuple[str, NodeSet]]]
    ) -> Misses:
        """Those of the member that fits the fewest nodes."""
        unlike = {self._state.shape(work): work for work in job.tasks}.values()
        counted = (count_misses(self._state, work, rooms, objections(work)) for work in unlike)
        return min(counted, key=lambda misses: misses.fitting)


def _on(place: tuple[int, ...], prospect: Prospect) -> list[Work]:
    return [work for node in dict.fromkeys(place) for work in prospect.gone.get(node, ())]


def _about(job: Job, misses: Misses) -> str:
    if job.gang is None or len(job.tasks) == 1:
        return str(misses)
    return (
        f"gang {job.gang.name} starts {len(job.tasks)} pods at once, and for one of them {misses}"
    )


def _unready(job: Job) -> Diagnosis:
    def whose(work: Work) -> str:
        return f"gang member {work.name}: " if len(job.tasks) > 1 else ""

    for work in job.tasks:
        if work.task.unsupported:
            remedy = "add what the message names to the input, or leave the pod to its scheduler"
            message = whose(work) + "; ".join(work.task.unsupported)
            return Diagnosis(Reason.UNSUPPORTED, message, remedy)
    for work in job.tasks:
        if work.task.gates:
            message = f"{whose(work)}held by the scheduling gate {show_names(work.task.gates)}"
            return Diagnosis(Reason.BACKOFF, message, "have the gate's controller remove it")
    return _incomplete(job.gang or Gang(job.name, None))


def _incomplete(gang: Gang) -> Diagnosis:
    if gang.min_member is None:
        message = f"the input does not give the size of gang {gang.name}"
        return Diagnosis(Reason.GANG_INCOMPLETE, message, "add its PodGroup to the input")
    exist = len(gang.running) + len(gang.waiting)
    return Diagnosis(
        Reason.GANG_INCOMPLETE,
        f"gang {gang.name} has {exist} of the {gang.min_member} pods that it needs",
        f"create {show_count(gang.min_member - exist, 'more pod')}, or lower its minMember",
    )
