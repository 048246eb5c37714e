"""Why a job waits: the first reason that holds beside a finished plan, and what would help."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace

from apportion.core.commit.holds import holds_of
from apportion.core.commit.maintenance import latest_begin
from apportion.core.explain.diagnoses import (
    DEFERRED,
    Diagnosis,
    over_budget,
    protected,
    unknown_resource,
    unready,
    unripe,
)
from apportion.core.explain.freed_room import FreedRoom, PreemptionEstimator, PreemptionLevels
from apportion.core.explain.maintenance import closures, kept_out
from apportion.core.explain.misses import Misses, count_misses, scarcest_first
from apportion.core.explain.topology.domains import Domains
from apportion.core.state.affinity.relations import keeps_to_one_pool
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
from apportion.core.state.rights import Rights
from apportion.core.state.rooms import Rooms, Search
from apportion.core.state.work import Work
from apportion.spec.output.phrases import Phrase, Say
from apportion.spec.output.plan import PendingReason as Reason

_FOR_OTHERS = (HEADROOM, LOAN, PRIVATE, SHARED)


class Diagnoser:
    def __init__(self, draft: Draft, *, optimal: bool) -> None:
        self._draft, self._state, self._optimal = draft, draft.state, optimal
        self._empty = Rooms(draft.state, {})
        self._estimator = PreemptionEstimator(draft)
        self._domains = Domains(draft)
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
            found = shortage or (self._shortage(job, closed) if self._optimal else DEFERRED)
            return self._with_weight(job, self._with_domain(job, found))
        # So that nobody changes a policy for a job that has no room anyway.
        if (behind := self._room(job, ())) and behind is not DEFERRED:
            return replace(quota, remedy=Say.STILL_WAITS(remedy=quota.remedy, reason=behind.reason))
        return quota

    def _with_domain(self, job: Job, found: Diagnosis) -> Diagnosis:
        """Room that is free elsewhere would make the rest hard to believe."""
        said = None if found is DEFERRED else self._domains.joined(job)
        if not said and found.reason in (Reason.PROTECTED, Reason.DISRUPTION_BUDGET):
            said = self._domains.unheld(job, self._free, self._state.in_service)
        return replace(found, cause=Say.BOTH(one=said, other=found.cause)) if said else found

    def _with_weight(self, job: Job, found: Diagnosis) -> Diagnosis:
        """Its tenant may well take it for guaranteed."""
        guarantees = self._draft.guarantees
        if found is DEFERRED or not guarantees.has_any_room(job):
            return found
        guarantor = guarantees.best_guarantor(job)[0]
        for tasks in guarantees.possible_places(job):
            if vertex := guarantees.outweighed(job.tenant, tasks, guarantor):
                cause = Say.BOTH(one=found.cause, other=Say.OUTWEIGHS(tenant=vertex.name))
                remedy = Say.EITHER(one=Say.BRING_MORE(), other=found.remedy)
                return replace(found, cause=cause, remedy=remedy)
        return found

    def _shape(self, job: Job) -> Diagnosis | None:
        search = Search(self._empty, lambda _: self._state.nodes.everything)
        if search.find(job) or search.gave_up:
            return None
        if not self._state.nodes.all:
            return Diagnosis(Reason.SHAPE, Say.NO_NODES(), Say.ADD_NODES())
        misses = self._misses(job, self._empty, lambda _: ())
        cause = Say.TOO_LARGE(misses=_about(job, misses))
        remedy = unknown_resource(self._state, job) or Say.ASK_LESS()
        return Diagnosis(Reason.SHAPE, cause, remedy)

    def _constraint(self, job: Job) -> Diagnosis | None:
        search = Search(self._empty, self._state.permitted, neighbours=self._draft.neighbours)
        if search.find(job) or search.gave_up:
            return None
        if unknown := self._domains.unknown_level(job):
            return unknown
        misses = self._misses(job, self._empty, self._objections)
        misses = replace(misses, nearest=None)
        unheld = self._domains.unheld(job, self._empty, self._state.permitted)
        cause = Say.CONSTRAINED(misses=_about(job, misses, unheld))
        remedy = Say.WIDEN() if unheld and misses.places >= misses.wanted else Say.RELAX()
        if any(map(self._state.barred, job.tasks)):
            remedy = Say.EITHER(one=Say.END_OR_YIELD(), other=remedy)
        return self._with_domain(job, Diagnosis(Reason.CONSTRAINT, cause, remedy))

    def _quota(self, job: Job) -> Diagnosis | None:
        if forbidden := job.forbidden_class():
            tenant, name = forbidden[0].name, forbidden[1] or "(none)"
            cause = Say.CLASS_FORBIDDEN(tenant=tenant, name=name)
            return Diagnosis(Reason.QUOTA, cause, Say.ALLOW_CLASS(tenant=tenant, name=name))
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
            postings = state.accounts.job_limits(job, pools)
            exceeded = state.accounts.exceeded(self._draft.used, postings)
            if account := min(exceeded, key=lambda each: each[0] in _FOR_OTHERS, default=None):
                closed[nodes] = self._over_limit(job, account, postings[account])
            elif job.permanent:
                tasks = [(work, next(members(nodes))) for work in job.tasks]
                load = guarantees.load(tasks)
                if key := guarantees.overborrowed(
                    guarantees.guarantor(job.tenant, tasks, load), load
                ):
                    more = Say.RAISE_GUARANTEE(tenant=job.tenant.name)
                    remedy = Say.EITHER(one=Say.BE_RECLAIMABLE(), other=more)
                    closed[nodes] = Diagnosis(Reason.QUOTA, Say.BORROWS_FOR_GOOD(key=key), remedy)
        return closed

    def _over_limit(self, job: Job, account: Account, amount: int) -> Diagnosis:
        kind, owner, key = account
        used, ceiling = self._draft.used.get(account, 0), self._state.accounts.ceiling(account)
        if kind == HEADROOM:
            cause = Say.HEADROOM(name=owner, used=(key, used), limit=(key, ceiling))
            return Diagnosis(Reason.CLAIMED, cause, Say.LOWER_HEADROOM())
        if kind == LOAN:
            remedy = Say.EITHER(one=Say.WAIT(), other=Say.RAISE_GUARANTEE(tenant=owner))
            return Diagnosis(Reason.CLAIMED, Say.LOAN_IS_UP(tenant=owner, key=key), remedy)
        if kind in (PRIVATE, SHARED):
            shared = Say.PRIVATE_UNDER if owner else Say.PRIVATE
            code = Say.PRIVATE_TAKEN if kind == PRIVATE else shared
            return Diagnosis(Reason.CLAIMED, code(key=key, tenant=owner), Say.LEND_MORE())
        who = owner if kind == TENANT else f"{kind} {owner}"
        code = Say.GANG_OVER_LIMIT if len(job.tasks) > 1 else Say.OVER_LIMIT
        cause = code(who=who, used=(key, used), limit=(key, ceiling), ask=(key, amount))
        remedy = Say.RAISE_LIMIT(who=who, limit=(key, used + amount))
        if amount <= ceiling:
            free = Say.FREE_UNDER(excess=(key, used + amount - ceiling))
            remedy = Say.EITHER(one=remedy, other=free)
        return Diagnosis(Reason.QUOTA, cause, remedy)

    def _room(self, job: Job, closed: Sequence[NodeSet]) -> Diagnosis | None:
        """None if it seems to have room, or victims, outside the `closed` nodes."""
        rights = self._state.evictions.rights(job, self._draft.guarantees.best_guarantor(job)[0])
        levels = self._estimator.of(rights)
        if self._state.windows and (maintenance := self._maintenance(job, levels, closed)):
            return maintenance
        self._gave_up = False
        if not (place := self._find(job, levels.outranked.rooms, closed)):
            return self._shortage(job, closed)
        easy = self._find(job, self._free, closed) or self._find(
            job, levels.unbudgeted.rooms, closed
        )
        if not (legal := easy or self._find(job, levels.legal.rooms, closed)):
            if soon := self._find(job, levels.ripened.rooms, closed):
                return unripe(job, _beyond(soon, levels.ripened, levels.legal), self._state)
            return protected(
                self._state, job, rights, _beyond(place, levels.outranked, levels.ripened)
            )
        if claimed := self._claimed(job, rights, legal):
            return claimed
        if not easy:
            budgeted = [work for work in _on(legal, levels.legal) if work.budgets]
            if not budgeted:
                return self._shortage(job, closed)
            return over_budget(self._draft, job, rights, budgeted)
        return None

    def _maintenance(
        self, job: Job, levels: PreemptionLevels, closed: Sequence[NodeSet]
    ) -> Diagnosis | None:
        """If it has a place but for the windows, or they leave it none even on empty nodes."""
        state = self._state
        if self._find(job, self._free, closed):
            return None
        if place := self._find(job, levels.legal.rooms, closed):
            start = Start(job, place, tuple(_on(place, levels.legal)))
            return kept_out(state, start, latest_begin(state, start))
        if not any(map(state.closed, job.tasks)):
            return None
        place = self._find(job, levels.legal.rooms, closed, state.permitted)
        if not place and not self._find(job, self._empty, closed):
            place = self._find(job, self._empty, closed, state.permitted)
        return kept_out(state, Start(job, place), state.now) if place else None

    def _claimed(self, job: Job, rights: Rights, place: tuple[int, ...]) -> Diagnosis | None:
        postings = self._state.accounts.posted_by(Start(job, place).tasks)
        if claimant := self._claimant(Start(job, place), postings):
            if promise := self._state.promises.get(claimant):
                cause = Say.ROOM_PROMISED(due=promise.due, task=claimant.name)
                return Diagnosis(Reason.CLAIMED, cause, Say.END_SOONER(task=claimant.name))
            cause = Say.ROOM_RESERVED(job=claimant.name)
            return Diagnosis(Reason.CLAIMED, cause, Say.AWAIT_START(job=claimant.name))
        for hold, left in self._holds:
            taken = [a for a in left if postings.get(a, 0) > max(left[a], 0)]
            if taken and hold.binds(job.tenant, rights.guarantor):
                code = Say.NODE_KEPT if taken[0][0] == NODE else Say.LIMIT_KEPT
                cause = code(node=taken[0][1], job=hold.job.name, by=hold.guarantor.name)
                return Diagnosis(Reason.CLAIMED, cause, Say.AWAIT_START(job=hold.job.name))
        return None

    def _claimant(self, start: Start, postings: Postings) -> Job | None:
        """A job whose promised or reserved room this start would take."""
        state = self._state
        for account in filter(is_claim, state.accounts.exceeded(self._draft.used, postings)):
            return next(iter(state.claims.claimants[account]))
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
        request = job.request
        at_limit = (Say.POOL_AT_LIMIT(), shut)
        misses = self._misses(job, self._free, lambda work: [*self._objections(work), at_limit])
        remedy = Say.MAKE_ROOM(request=tuple(request.items()))
        unheld = self._domains.unheld(
            job, self._free, lambda work: self._draft.open_to(work) & ~shut
        )
        if unheld:
            remedy = Say.IN_ONE_DOMAIN(remedy=remedy)
        if misses.nearest and len(job.tasks) == 1:
            remedy = Say.FREE_ON(lack=tuple(misses.shortfall.items()), node=misses.nearest)
            if not job.tasks[0].task.immovable:
                remedy = Say.EITHER(one=remedy, other=Say.ADD_NODE())
            misses = replace(misses, nominee=self._nominees.get(misses.nearest))
        for resource in scarcest_first(request):
            if (free := self._free.total(resource, usable)) < request[resource]:
                ask, left = (resource, request[resource]), (resource, free)
                cause = Say.TOO_LITTLE(ask=ask, free=left, misses=_about(job, misses, unheld))
                return Diagnosis(Reason.CAPACITY, cause, remedy)
        if self._gave_up and not self._optimal:
            return DEFERRED
        cause = Say.FRAGMENTED(misses=_about(job, misses, unheld))
        return Diagnosis(Reason.FRAGMENTATION, cause, remedy)

    def _find(
        self,
        job: Job,
        rooms: Rooms,
        closed: Iterable[NodeSet],
        allowed: Callable[[Work], NodeSet] | None = None,
    ) -> tuple[int, ...] | None:
        nodes, shut = allowed or self._state.in_service, sum(closed)
        search = Search(rooms, lambda work: nodes(work) & ~shut, neighbours=self._draft.neighbours)
        place = search.find(job)
        self._gave_up |= search.gave_up
        return place

    def _objections(self, work: Work) -> list[tuple[Phrase, NodeSet]]:
        static = self._state.nodes.objections(work.constraints)
        barred = (Say.BOUNDED(), self._state.barred(work))
        return [
            *static,
            barred,
            *self._domains.objections(work),
            *self._draft.neighbours.objections(work),
            *closures(self._state, work),
        ]

    def _misses(
        self, job: Job, rooms: Rooms, objections: Callable[[Work], Iterable[tuple[Phrase, NodeSet]]]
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


def _about(job: Job, misses: Misses, unheld: Phrase | None = None) -> Phrase:
    if job.gang is None or len(job.tasks) == 1:
        return misses.phrase()
    gang = Say.GANG(gang=job.gang.name, size=len(job.tasks))
    if misses.places < misses.wanted:
        code = Say.ROOM_FOR_SOME if misses.wanted == len(job.tasks) else Say.ROOM_FOR_SOME_ALIKE
        some = code(gang=gang, places=misses.places, alike=misses.wanted, misses=misses.phrase())
        return Say.BOTH(one=some, other=unheld) if unheld else some
    if unheld:
        return Say.BOTH(one=gang, other=unheld)
    rules = {
        "pod affinity": any(work.constraints.affinity for work in job.tasks),
        "`required_topology`": any(work.terms.required_topology for work in job.tasks),
        "topology": any(each.required for work in job.tasks for each in work.constraints.together),
        "`one_pool_per_role`": any(map(keeps_to_one_pool, job.tasks)),
        "anti-affinity": any(work.constraints.anti_affinity for work in job.tasks),
        "spread": any(work.constraints.spread for work in job.tasks),
        "host ports": any(work.constraints.host_ports for work in job.tasks),
    }
    singly, under = Say.ONLY_SINGLY(gang=gang), tuple(name for name, used in rules.items() if used)
    return Say.UNDER_RULES(singly=singly, rules=under) if under else singly
