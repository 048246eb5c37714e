"""Room that is kept for a waiting job: by a nomination (rule 7) or for a guarantee (rule 8)."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

from apportion.core.commit.checks import try_start
from apportion.core.memo import memoized
from apportion.core.state.draft import Draft, Entry, Start
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet
from apportion.core.state.quorums import essential
from apportion.core.state.quota.accounts import NODE, Account, Postings
from apportion.core.state.quota.claims import is_claim
from apportion.core.state.rights import Rights
from apportion.core.state.rooms import Rooms, Search
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.amounts import add_to
from apportion.spec.model.tenants import Tenant, common_depth
from apportion.spec.rules import capacity, preemption


@dataclass(frozen=True, slots=True)
class Hold:
    """A guaranteed job waits for borrowed work to go, so new borrowers get only `spare`."""

    job: Job
    guarantor: Tenant
    nodes: tuple[int, ...]
    spare: Postings
    nominations: Sequence[Start]  # Their room was theirs first (rule 7).

    def binds(self, tenant: Tenant, guarantor: Tenant) -> bool:
        """Whether a job of this tenant and guarantor borrows what the waiting job is guaranteed."""
        if tenant is self.job.tenant:
            return guarantor.depth < self.guarantor.depth
        common = common_depth(tenant, self.job.tenant)
        return preemption.is_guaranteed(
            self.guarantor.depth, common
        ) and not preemption.is_guaranteed(guarantor.depth, common)

    def left(self, entries: Mapping[Job, Entry]) -> dict[Account, int]:
        """The spare room that borrowers have not taken."""
        left = dict(self.spare)
        for job, entry in entries.items():
            shared = left.keys() & entry.postings.keys()
            if (
                shared
                and self.binds(job.tenant, entry.guarantor)
                and not self._is_nominated(entry.start)
            ):
                add_to(left, {account: entry.postings[account] for account in shared}, -1)
        return left

    def overdrawn(self, entries: Mapping[Job, Entry]) -> Iterator[Account]:
        """The accounts on which borrowers have taken more than is spare."""
        for account, left in self.left(entries).items():
            if not capacity.may_post(0, self.spare[account] - left, self.spare[account]):
                yield account

    def _is_nominated(self, start: Start) -> bool:
        return any((start.job, start.nodes) == (each.job, each.nodes) for each in self.nominations)


@dataclass(frozen=True, slots=True)
class Holds:
    nominations: list[Start]
    guarantees: list[Hold]


@memoized
def holds_of(state: State) -> Holds:
    nominations = _find_nominations(state)
    return Holds(nominations, _find_holds(state, nominations))


def _find_nominations(state: State) -> list[Start]:
    """The nominated jobs that still fit where they were nominated; the others are stale."""
    if not state.nominees:
        return []
    draft = Draft(state)
    for job, nodes in state.nominees.items():
        try_start(draft, Start(job, nodes))
    return draft.starts


def _find_holds(state: State, nominations: list[Start]) -> list[Hold]:
    if not state.guarantees.keys or not any(_delay(state, work) for work in state.staying):
        return []
    guarantees = state.guarantees.copy()
    booked: dict[int, dict[str, int]] = defaultdict(dict)
    kept: dict[Account, int] = {}
    outlooks: dict[Rights, _Outlook] = {}
    holds = []
    for job in sorted(filter(guarantees.has_any_room, state.waiting), key=attrgetter("urgency")):
        guarantor, load = guarantees.best_guarantor(job)
        if not guarantor.depth or job.follows or not job.ready or job.forbidden_class():
            continue
        rights = state.evictions.reclaiming(job, guarantor)
        if rights not in outlooks:
            outlooks[rights] = _Outlook(state, rights)
        outlook = outlooks[rights]
        soon = outlook.place(job, booked, at_once=True)
        if not (nodes := soon or outlook.place(job, booked, at_once=False)):
            continue
        guarantees.take(guarantor, load, permanent=False)
        start = Start(job, nodes)
        for work, node in start.tasks:
            add_to(booked[node], work.request)
        add_to(kept, state.accounts.posted_by(start.tasks))
        if not soon:
            holds.append(Hold(job, guarantor, nodes, outlook.spare(start, kept), nominations))
    return holds


@memoized
def _tight_budgets(state: State) -> set[str]:
    """The disruption budgets that would not let all their tasks go."""
    covered = Counter(budget for work in state.staying for budget in work.task.budgets)
    return {
        name for name, n in covered.items() if not preemption.may_disrupt(n, state.budgets[name])
    }


def _delay(state: State, work: Work) -> int | None:
    """How long until a running task can be evicted or has ended: 0 for now, None for never."""
    if state.is_evictable(work):
        return int(
            bool(work.task.budgets) and not _tight_budgets(state).isdisjoint(work.task.budgets)
        )
    delays = [] if work.max_runtime is None else [work.max_runtime - work.runtime(state.now)]
    if state.is_preemptible(state.job_of[work]):
        delays.append(work.min_runtime - state.tenure(work))
    return max(1, min(delays)) if delays else None


class _Outlook:
    """The room that one tenant's guaranteed jobs can reclaim now, and by waiting."""

    def __init__(self, state: State, rights: Rights) -> None:
        self._state, self._guarantor = state, rights.guarantor
        exposed = state.evictions.exposed_to(rights)
        delays = {
            w: _delay(state, w) for w in state.staying if state.evictions.exposures[w] in exposed
        }
        for gang in state.gangs.values():  # A core member may be able to go only with all others.
            longest = max((delays.get(work) or 0 for work in gang.running), default=0)
            if longest and gang.is_joint:
                core = *state.job_of[gang.running[0]].tasks, *essential(state, gang, gang.running)
                delays |= {work: longest for work in core if delays.get(work) is not None}
        used = dict(state.used)
        add_to(used, state.accounts.held_by(w for w in delays if delays[w] == 0), -1)
        self._used_now, self._now = used, Rooms(state, used)
        self._used_later = dict(used)
        self._delayed = [work for work, delay in delays.items() if delay]
        add_to(self._used_later, state.accounts.held_by(self._delayed), -1)
        self._later = Rooms(state, self._used_later)
        at_once = (work for work, delay in delays.items() if delay == 0)
        self._beside_now = state.neighbours.without_clashes(at_once)
        self._beside_later = self._beside_now.without_clashes(self._delayed)
        self._wait: dict[int, int] = defaultdict(int)
        for work, delay in delays.items():
            self._wait[work.node] = max(self._wait[work.node], delay or 0)

    def place(
        self, job: Job, booked: Mapping[int, Mapping[str, int]], *, at_once: bool
    ) -> tuple[int, ...] | None:
        rooms, used = (self._now, self._used_now) if at_once else (self._later, self._used_later)
        state, accounts = self._state, self._state.accounts
        groups = state.nodes.by_pools
        # Pools whose limits have room for all of it come first; a gang may also lie across them.
        roomy = sum(
            nodes
            for pools, nodes in groups.items()
            if not any(accounts.exceeded(used, accounts.job_limits(job, pools)))
        )

        def allowed(work: Work, scope: NodeSet) -> NodeSet:
            covers = state.guarantees.covers
            covered = (
                g for g in groups.values() if covers(self._guarantor, work, g.bit_length() - 1)
            )
            return state.eligible(work) & sum(covered) & scope

        for scope in dict.fromkeys([roomy, state.nodes.everything * (len(job.tasks) > 1)]):
            search = Search(
                rooms,
                partial(allowed, scope=scope),
                neighbours=self._beside_now if at_once else self._beside_later,
                booked=booked,
                preference=self._wait.__getitem__,
            )
            if scope and (nodes := search.find(job)):
                postings = accounts.posted_by(Start(job, nodes).tasks)
                if not any(accounts.exceeded(used, postings)):
                    return nodes
        return None

    def spare(self, start: Start, kept: Postings) -> dict[Account, int]:
        """What borrowers may take, on the job's nodes and under the limits that stop it.

        Those that came while it waited have had their part, or they could relieve each other.
        """
        accounts, since = self._state.accounts, start.job.since
        postings = accounts.posted_by(start.tasks)
        limited = any(account[0] != NODE for account in accounts.exceeded(self._used_now, postings))
        taken = accounts.held_by(work for work in self._delayed if work.started >= since)
        return {
            account: accounts.ceiling(account)
            - sum(part.get(account, 0) for part in (self._used_later, taken, kept))
            for account in postings
            if account[0] == NODE or (limited and not is_claim(account))
        }
