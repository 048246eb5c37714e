"""Which waiting jobs may take room that is reserved or promised for another (rule 10)."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Set
from operator import attrgetter
from typing import Protocol

from apportion.core.state.affinity.neighbours import Neighbours
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import Nodes, NodeSet
from apportion.core.state.quota.accounts import NODE, Account, Postings
from apportion.core.state.quota.claims import ClaimedAccounts, claimed
from apportion.core.state.quota.standing import Guarantees
from apportion.core.state.rights import Evictions, Rights
from apportion.core.state.rooms import Rooms, Search
from apportion.core.state.work import Work
from apportion.spec.model.amounts import add_to
from apportion.spec.model.policy import Policy
from apportion.spec.model.tenants import Tenant, common_depth
from apportion.spec.rules import preemption, reservations


class Cycle(Protocol):
    """What is read of a State."""

    @property
    def policy(self) -> Policy: ...
    @property
    def nodes(self) -> Nodes: ...
    @property
    def waiting(self) -> list[Job]: ...
    @property
    def guarantees(self) -> Guarantees: ...
    @property
    def neighbours(self) -> Neighbours: ...
    @property
    def used(self) -> Postings: ...
    @property
    def evictions(self) -> Evictions: ...
    def in_service(self, work: Work) -> NodeSet: ...
    def victims_for(self, rights: Rights) -> list[Work]: ...


def tightest(used: Postings) -> dict[Account, int]:
    """Each account at the highest level of itself and the claims on it."""
    levels: dict[Account, int] = defaultdict(int)
    for account, level in used.items():
        levels[claimed(account)] = max(levels[claimed(account)], level)
    return dict(levels)


class Passing:
    """Jobs are judged in turn, the most urgent first, each beside the places of those before."""

    def __init__(
        self,
        state: Cycle,
        strict: ClaimedAccounts,
        holders: Set[Job],
        closed: Callable[[Work], NodeSet],
    ) -> None:
        """`strict` lets nobody pass. `closed` gives the nodes where a task would meet a holder."""
        self._state, self._accounts, self._closed = state, strict, closed
        self._guarantees = state.guarantees.copy()
        self._depths = {job: state.guarantees.best_guarantor(job)[0].depth for job in holders}
        self._used: dict[Account, int] = {}  # By the jobs that were found a place.
        self._search: Search | None = None
        self._placeless: set[Hashable] = set()
        self._reclaims: dict[Hashable, bool] = {}
        self._passed: dict[Hashable, frozenset[Job]] = {}

    def passes(self) -> Mapping[Job, Set[Job]]:
        state, guarantees, found = self._state, self._guarantees, {}
        lowest = min(holder.priority for holder in self._depths)
        rivals = (
            job
            for job in state.waiting
            if job.ready and (job.priority > lowest or guarantees.has_any_room(job))
        )
        for job in sorted(rivals, key=attrgetter("urgency")):
            guarantor, load = guarantees.best_guarantor(job)
            if job.forbidden_class() or not self._outranked(job, guarantor, can_reclaim=False):
                continue
            if not self._has_place(job):
                most = self._outranked(job, guarantor, can_reclaim=False)
                least = self._outranked(job, guarantor, can_reclaim=True)
                found[job] = least if least == most or self._can_reclaim(job, guarantor) else most
            guarantees.take(guarantor, load, permanent=False)
        return found

    def _outranked(self, job: Job, guarantor: Tenant, *, can_reclaim: bool) -> frozenset[Job]:
        """The holders that it would pass if it had no place."""
        key = job.tenant, guarantor, job.priority, can_reclaim
        if key not in self._passed:
            self._passed[key] = frozenset(
                holder
                for holder in self._depths
                if reservations.may_pass(self._rivalry(job, guarantor, holder), False, can_reclaim)
            )
        return self._passed[key]

    def _rivalry(self, job: Job, guarantor: Tenant, holder: Job) -> reservations.Rivalry:
        common, is_own = common_depth(job.tenant, holder.tenant), job.tenant is holder.tenant
        return reservations.Rivalry(
            job.priority,
            holder.priority,
            comparable=is_own or self._state.policy.priority_scope == "global",
            guaranteed=preemption.is_guaranteed(guarantor.depth, common),
            holder_is_guaranteed=preemption.is_guaranteed(self._depths[holder], common),
        )

    def _open_to(self, work: Work) -> NodeSet:
        return self._state.in_service(work) & ~self._closed(work)

    def _has_place(self, job: Job) -> bool:
        if (kind := self._kind(job)) in self._placeless:
            return False
        state = self._state
        if self._search is None:
            rooms = Rooms(state, tightest(state.used))
            self._search = Search(rooms, self._open_to, neighbours=state.neighbours)
        if nodes := self._search.take(job):
            postings = self._accounts.posted_by(zip(job.tasks, nodes, strict=True))
            limits = {a: n for a, n in postings.items() if claimed(a)[0] != NODE}
            used = {a: state.used.get(a, 0) + self._used.get(a, 0) for a in limits}
            if not any(self._accounts.exceeded(used, limits)):
                add_to(self._used, limits)
                return True
        self._placeless.add(kind)
        return False

    def _can_reclaim(self, job: Job, guarantor: Tenant) -> bool:
        if (key := (self._kind(job), guarantor, job.priority)) not in self._reclaims:
            state, used = self._state, dict(self._state.used)
            victims = state.victims_for(state.evictions.reclaiming(job, guarantor))
            add_to(used, self._accounts.held_by(w for w in victims if not w.budgets), -1)
            search = Search(
                Rooms(state, tightest(used)), self._open_to, neighbours=state.neighbours
            )
            nodes = search.find(job) or ()
            postings = self._accounts.posted_by(zip(job.tasks, nodes, strict=False))
            self._reclaims[key] = bool(nodes) and not any(self._accounts.exceeded(used, postings))
        return self._reclaims[key]

    def _kind(self, job: Job) -> Hashable:
        ties, nodes = self._state.neighbours.ties, self._state.in_service
        return tuple(
            (frozenset(w.request.items()), w.constraints, nodes(w), ties(w), w.class_name, w.tenant)
            for w in job.tasks
        )
