"""Why a job waits: the first reason that holds beside a finished plan, and what would help."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace

from apportion.core.commit.holds import holds_of
from apportion.core.explain.diagnoses import (
    DEFERRED,
    Diagnosis,
    over_budget,
    protected,
    unknown_resource,
    unready,
    unripe,
)
from apportion.core.explain.freed_room import FreedRoom, PreemptionEstimator
from apportion.core.explain.misses import Misses, count_misses, scarcest_first
from apportion.core.state.draft import Draft, Start
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet, contains, members
from apportion.core.state.quota.accounts import (
    HEADROOM,
    LOAN,
    NODE,
    PRIVATE,
    SHARED,
    TENANT,
    Account,
    Postings,
)
from apportion.core.state.quota.claims import is_claim
from apportion.core.state.rooms import Rooms, Search
from apportion.core.state.state import Rights
from apportion.core.state.work import Work
from apportion.spec.model.amounts import total
from apportion.spec.output.plan import PendingReason as Reason
from apportion.spec.output.units import (
    show_amount,
    show_amounts,
    show_quantity,
    show_time,
)

_FOR_OTHERS = (HEADROOM, LOAN, PRIVATE, SHARED)


class Diagnoser:
    def __init__(self, draft: Draft, *, optimal: bool) -> None:
        self._draft, self._state, self._optimal = draft, draft.state, optimal
        self._empty = Rooms(draft.state, {})
        self._estimator = PreemptionEstimator(draft)
        self._free = self._estimator.as_planned.rooms
        self._holds = [
            (hold, hold.left(draft.entries))
            for hold in holds_of(draft.state).guarantees
            if hold.job not in draft.entries
        ]
        self._gave_up = False  # Whether a search for the job in hand was left undecided.
        self._nominees = {
            work.task.nominated: work.name
            for start in holds_of(draft.state).nominations
            for work in start.job.tasks
        }
        self._known: dict[Hashable, Diagnosis] = {}

    def diagnose(self, job: Job) -> Diagnosis:
        if not job.ready:
            return unready(job)
        if job.follows and job.follows not in self._draft.entries:
            return self.diagnose(job.follows)
        key = (self._state.signature(job), job.forbidden_class(), len(job.tasks) > 1 and job.gang)
        if key not in self._known:
            self._known[key] = self._shape(job) or self._constraint(job) or self._held_back(job)
        return self._known[key]

    def _held_back(self, job: Job) -> Diagnosis:
        if not (quota := self._quota(job)):
            closed = [n for n, why in self._closed_pools(job).items() if why.reason is Reason.QUOTA]
            shortage = self._room(job, closed)
            return shortage or (self._shortage(job, closed) if self._optimal else DEFERRED)
        # So that nobody changes a policy for a job that has no room anyway.
        if (behind := self._room(job, ())) and behind is not DEFERRED:
            still = f"it may then still wait, as `{behind.reason}`"
            return replace(quota, remedy=f"{quota.remedy}; {still}")
        return quota

    def _shape(self, job: Job) -> Diagnosis | None:
        search = Search(self._empty, lambda _: self._state.nodes.everything)
        if search.find(job) or search.gave_up:
            return None
        if not self._state.nodes.all:
            return Diagnosis(Reason.SHAPE, "the input holds no node", "add the nodes to the input")
        misses = self._misses(job, self._empty, lambda _: ())
        message = f"too large even for the empty cluster; {_about(job, misses)}"
        remedy = unknown_resource(self._state, job) or "ask for less, or add larger or more nodes"
        return Diagnosis(Reason.SHAPE, message, remedy)

    def _constraint(self, job: Job) -> Diagnosis | None:
        search = Search(self._empty, self._state.permitted, neighbours=self._draft.neighbours)
        if search.find(job) or search.gave_up:
            return None
        misses = self._misses(job, self._empty, self._objections)
        misses = replace(misses, nearest=None)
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
        # What is kept for others is the reason only for a job that would otherwise fit.
        if all(why.reason is Reason.CLAIMED for why in closed.values()) and not self._find(
            job, self._free, {}
        ):
            return None
        # A limit on a pool is the reason only if it closes every place that the job could take.
        for rooms in (self._empty, self._free):
            if (place := self._find(job, rooms, {})) and not self._find(job, rooms, closed):
                return next(
                    why for nodes, why in closed.items() if any(contains(nodes, n) for n in place)
                )
        return next(iter(closed.values())) if sum(closed) == self._state.nodes.everything else None

    def _closed_pools(self, job: Job) -> dict[NodeSet, Diagnosis]:
        """The groups of nodes in which a limit or rule 8 would stop the whole job."""
        state, guarantees, closed = self._state, self._draft.guarantees, {}
        for pools, nodes in state.nodes.by_pools.items():
            postings = total(state.accounts.limit_postings(work, pools) for work in job.tasks)
            exceeded = state.accounts.exceeded(self._draft.used, postings)
            if account := min(exceeded, key=lambda each: each[0] in _FOR_OTHERS, default=None):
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
        if kind == HEADROOM:
            message = (
                f"it would take the `headroom` of the class {owner}: other classes hold "
                f"{show_quantity(key, used)} of the {show_amount(key, ceiling)} left to them"
            )
            return Diagnosis(Reason.CLAIMED, message, "lower that `headroom`, or add nodes")
        if kind == LOAN:
            message = (
                f"{owner} has borrowed for longer than `borrow_for`, and others wait for {key}"
            )
            return Diagnosis(Reason.CLAIMED, message, f"wait, or raise the guarantee of {owner}")
        if kind in (PRIVATE, SHARED):
            where = f"under the limit of {owner}" if owner else "in the cluster"
            message = f"what is left of {key} {where} is private to tenants with a `lending_limit`"
            if kind == PRIVATE:
                message = (
                    f"the private {key} of {owner} is taken, and too little of the rest is free"
                )
            return Diagnosis(Reason.CLAIMED, message, "raise a `lending_limit`, or wait")
        who = owner if kind == TENANT else f"{kind} {owner}"
        asker = "its gang" if len(job.tasks) > 1 else "it"
        message = (
            f"{who} holds {show_quantity(key, used)} of its {show_amount(key, ceiling)}, "
            f"and {asker} asks for {show_quantity(key, amount)}"
        )
        remedy = f"raise the limit of {who} to {show_amount(key, used + amount)}"
        if amount <= ceiling:
            remedy += f", or free {show_quantity(key, used + amount - ceiling)} under it"
        return Diagnosis(Reason.QUOTA, message, remedy)

    def _room(self, job: Job, closed: Sequence[NodeSet]) -> Diagnosis | None:
        """None if it seems to have room, or victims, outside the `closed` nodes."""
        rights = Rights.of(job, self._draft.guarantees.best_holder(job)[0])
        levels = self._estimator.of(rights)
        self._gave_up = False
        if not (place := self._find(job, levels.outranked.rooms, closed)):
            return self._shortage(job, closed)
        easy = self._find(job, self._free, closed) or self._find(
            job, levels.unbudgeted.rooms, closed
        )
        if not (legal := easy or self._find(job, levels.legal.rooms, closed)):
            if soon := self._find(job, levels.ripened.rooms, closed):
                return unripe(job, _beyond(soon, levels.ripened, levels.legal))
            return protected(
                self._state, job, rights, _beyond(place, levels.outranked, levels.ripened)
            )
        if claimed := self._claimed(job, rights, legal):
            return claimed
        if not easy:
            budgets = [b for work in _on(legal, levels.legal) for b in work.budgets]
            return over_budget(self._draft, budgets) if budgets else self._shortage(job, closed)
        return None

    def _claimed(self, job: Job, rights: Rights, place: tuple[int, ...]) -> Diagnosis | None:
        postings = self._state.accounts.posted_by(Start(job, place).tasks)
        if claimant := self._claimant(Start(job, place), postings):
            promise = self._state.promises[self._state.job_of[claimant]]
            when = show_time(promise.due)
            message = (
                f"it would not be gone by {when}, when its room is promised to {claimant.name}"
            )
            remedy = f"wait for {claimant.name}, or give it a maximum runtime that ends before then"
            return Diagnosis(Reason.CLAIMED, message, remedy)
        for hold, left in self._holds:
            taken = [a for a in left if postings.get(a, 0) > max(left[a], 0)]
            if taken and hold.binds(job.tenant, rights.holder):
                where = f"on {taken[0][1]}" if taken[0][0] == NODE else "under a limit"
                message = (
                    f"it would borrow room {where} that is kept for {hold.job.name}, "
                    f"which {hold.holder.name} is guaranteed"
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
            if contains(nodes, node)
        )
        return next(rivals, None)

    def _shortage(self, job: Job, closed: Iterable[NodeSet]) -> Diagnosis:
        usable, shut = 0, sum(closed)
        for work in job.tasks:
            usable |= self._draft.open_to(work) & ~shut
        request = total(work.request for work in job.tasks)
        at_limit = ("in a pool that is at its limit", shut)
        misses = self._misses(job, self._free, lambda work: [*self._objections(work), at_limit])
        remedy = f"free or add room for {show_amounts(request)}"
        if misses.nearest and len(job.tasks) == 1:
            remedy = f"free {misses.lack()} on {misses.nearest}"
            remedy += "" if job.tasks[0].task.immovable else ", or add a node"
            if nominee := self._nominees.get(misses.nearest):
                misses = replace(misses, aside=f", where {nominee} is nominated")
        for resource in scarcest_first(request):
            if (free := self._free.total(resource, usable)) < request[resource]:
                lack = f"needs {show_amount(resource, request[resource])}"
                left = f"{show_quantity(resource, free)} free where it may run"
                return Diagnosis(Reason.CAPACITY, f"{lack}, {left}; {_about(job, misses)}", remedy)
        if self._gave_up and not self._optimal:
            return DEFERRED
        message = f"enough is free in total, but not in one place; {_about(job, misses)}"
        return Diagnosis(Reason.FRAGMENTATION, message, remedy)

    def _find(self, job: Job, rooms: Rooms, closed: Iterable[NodeSet]) -> tuple[int, ...] | None:
        state, shut = self._state, sum(closed)
        search = Search(
            rooms, lambda work: state.permitted(work) & ~shut, neighbours=self._draft.neighbours
        )
        place = search.find(job)
        self._gave_up |= search.gave_up
        return place

    def _objections(self, work: Work) -> list[tuple[str, NodeSet]]:
        static = self._state.nodes.objections(work.task.constraints)
        barred = ("kept for work that ends or yields", self._state.barred(work))
        return [*static, barred, *self._draft.neighbours.objections(work)]

    def _misses(
        self, job: Job, rooms: Rooms, objections: Callable[[Work], Iterable[tuple[str, NodeSet]]]
    ) -> Misses:
        """Those of the member that fits the fewest nodes."""
        alike: dict[Hashable, list[Work]] = defaultdict(list)
        for work in job.tasks:
            alike[self._state.shape(work)].append(work)
        counted = (
            count_misses(self._state, works, rooms, objections(works[0]), self._empty)
            for works in alike.values()
        )
        return min(counted, key=lambda misses: misses.places - misses.wanted)


def _beyond(place: tuple[int, ...], wider: FreedRoom, narrower: FreedRoom) -> list[Work]:
    """What has to go from these nodes for the wider level, and not for the narrower."""
    allowed = set(_on(place, narrower))
    return [work for work in _on(place, wider) if work not in allowed] or _on(place, wider)


def _on(place: tuple[int, ...], freed: FreedRoom) -> list[Work]:
    return [work for node in dict.fromkeys(place) for work in freed.gone.get(node, ())]


def _about(job: Job, misses: Misses) -> str:
    if job.gang is None or len(job.tasks) == 1:
        return str(misses)
    whole = f"gang {job.gang.name} starts {len(job.tasks)} pods at once"
    if misses.places < misses.wanted:
        alike = "them" if misses.wanted == len(job.tasks) else f"{misses.wanted} that are alike"
        return f"{whole}, with room for {misses.places:,} of {alike}; for each, {misses}"
    rules = {
        "pod affinity": any(work.task.constraints.affinity for work in job.tasks),
        "`required_topology`": any(work.terms.required_topology for work in job.tasks),
        "anti-affinity": any(work.task.constraints.anti_affinity for work in job.tasks),
        "spread": any(work.task.constraints.spread for work in job.tasks),
        "host ports": any(work.task.constraints.host_ports for work in job.tasks),
    }
    under = " and ".join(name for name, used in rules.items() if used)
    return f"{whole}, which fit singly but not together" + (
        f", under their {under}" if under else ""
    )
