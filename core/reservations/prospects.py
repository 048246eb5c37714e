"""The room that a waiting job has now, and will have once all that is meant to end has ended."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Set
from functools import cached_property

from apportion.core.memo import memoized
from apportion.core.reservations.witness import under_maintenance
from apportion.core.state.affinity.neighbours import Neighbours
from apportion.core.state.draft import Start
from apportion.core.state.jobs import Gang, Job
from apportion.core.state.nodes import NodeSet, contains
from apportion.core.state.passing import tightest
from apportion.core.state.quota.accounts import NODE, Account, Postings
from apportion.core.state.rights import Exposure
from apportion.core.state.rooms import Rooms, Search
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.amounts import add_to
from apportion.spec.rules import preemption


@memoized
def _prospects(state: State) -> dict[Hashable, "Prospect"]:
    return {}


def prospect_of(state: State, job: Job, given_up: int | None = None) -> "Prospect":
    """Tasks that had started by `given_up` count as services."""
    rights = state.evictions.rights(job, state.guarantees.best_guarantor(job)[0])
    exposed, known = frozenset(state.evictions.exposed_to(rights)), _prospects(state)
    if (exposed, given_up) not in known:
        known[exposed, given_up] = Prospect(state, exposed, given_up)
    return known[exposed, given_up]


class Prospect:
    """For the jobs that may evict the same tasks, which are therefore in nobody's way."""

    def __init__(self, state: State, exposed: Set[Exposure], given_up: int | None) -> None:
        self._state, self._exposed, self._given_up = state, exposed, given_up
        self._gangs: dict[Gang, bool] = {}

    def is_victim(self, work: Work) -> bool:
        """A member of a gang's core is one only if all members are."""
        if not self._exposed or not self._can_go(work):
            return False
        job = self._state.job_of[work]
        if not job.gang or len(job.tasks) == 1:
            return True
        if job.gang not in self._gangs:
            self._gangs[job.gang] = all(map(self._can_go, job.gang.running))
        return self._gangs[job.gang]

    def _can_go(self, work: Work) -> bool:
        state = self._state
        return (
            state.evictions.exposures[work] in self._exposed
            and all(preemption.may_disrupt(1, state.budgets[name]) for name in work.budgets)
            and state.is_evictable(work)
        )

    def lasts(self, work: Work) -> bool:
        """A budget may allow fewer victims than the job needs, so those too can be given up."""
        is_given_up = self._given_up is not None and work.started <= self._given_up
        if is_given_up and work.budgets:
            return True
        return (is_given_up or self._state.bookings.lasts(work)) and not self.is_victim(work)

    @cached_property
    def _used_now(self) -> Postings:
        if not self._exposed:
            return self._state.used
        used, victims = dict(self._state.used), filter(self.is_victim, self._state.staying)
        add_to(used, self._state.accounts.held_by(victims), -1)
        return used

    @cached_property
    def _rooms_now(self) -> Rooms:
        return Rooms(self._state, tightest(self._used_now))

    @cached_property
    def _lasting(self) -> list[Work]:
        works = self._state.staying
        if self._given_up is None:
            works = [work for work in works if work.task.service or work.system]
        return list(filter(self.lasts, works))

    @cached_property
    def _used_later(self) -> Postings:
        return self._state.present.held_by(self._lasting)

    @cached_property
    def _rooms_later(self) -> Rooms:
        return Rooms(self._state, self._used_later)

    @cached_property
    def neighbours_later(self) -> Neighbours:
        """What a task wants to be near is there now. Only what lasts can stay in its way."""
        state = self._state
        neighbours = Neighbours(state.ties, state.nodes.everything)
        for work, ties in state.ties.items():
            if work.task.node and not work.task.terminating:
                wanted = [mark for mark in ties.leaves if mark.kind in ("affinity", "gang")]
                neighbours.add(work, work.node, None if self.lasts(work) else wanted)
        return neighbours

    def could_start(self, job: Job) -> bool:
        state = self._state
        search = Search(self._rooms_now, state.in_service, neighbours=state.neighbours)
        nodes = search.find(job)
        return nodes is not None and not self.lacks(
            state.present.posted_by(Start(job, nodes).tasks)
        )

    def lacks(self, postings: Postings) -> list[Account]:
        return list(self._state.present.exceeded(self._used_now, postings))

    def is_held_by_limits(self, job: Job) -> bool:
        accounts, groups = self._state.present, self._state.nodes.by_pools
        return all(self.lacks(accounts.job_limits(job, pools)) for pools in groups)

    def place(self, job: Job, preference: Callable[[int], int] | None = None) -> Start | None:
        """Beside the services. Pools whose limits have room already come first."""
        state, accounts = self._state, self._state.present
        scopes: dict[bool, list[NodeSet]] = {False: [], True: []}
        for pools, nodes in state.nodes.by_pools.items():
            limits = accounts.job_limits(job, pools)
            if not any(accounts.exceeded(self._used_later, limits)):
                scopes[bool(self.lacks(limits))].append(nodes)
        groups = [*scopes[False], *scopes[True]]
        mixed = [state.nodes.everything] if groups and len(job.tasks) > 1 else []
        for scope in dict.fromkeys([sum(scopes[False]), sum(groups), *groups, *mixed]):

            def allowed(work: Work, scope: NodeSet = scope) -> NodeSet:
                return self._drainable(work) & scope

            neighbours = self.neighbours_later
            search = Search(
                self._rooms_later, allowed, neighbours=neighbours, preference=preference
            )
            if scope and (found := search.find(job)) and not self.flaw(start := Start(job, found)):
                return start
        return None

    def _drainable(self, work: Work) -> NodeSet:
        """The bounded pool is kept for promises."""
        return self._state.in_service(work) & ~self._state.bounded_nodes

    def flaw(self, start: Start) -> str | None:
        """Why a job would not start on these nodes however long they drained, if it would not."""
        state, job = self._state, start.job
        for work, node in start.tasks:
            if window := state.windows.closing(work, 1 << node, state.now, state.now):
                return under_maintenance(state, node, window)
            if not contains(self._drainable(work), node):
                return f"{state.nodes.all[node].name} no longer takes {work.name}"
        postings = state.present.posted_by(start.tasks)
        for account in self.lacks(postings):
            lasting = [work for work in holders_of(state, account) if self.lasts(work)]
            if any(
                state.present.exceeded(state.present.held_by(lasting), {account: postings[account]})
            ):
                return f"{account[0]} {account[1]} has too little {account[2]} beside its services"
        if state.ties and (refused := self.neighbours_later.first_refused(start.tasks)):
            return f"{refused.name} cannot run beside the services there"
        return (
            "it may not borrow for good" if state.guarantees.overborrows(job, start.tasks) else None
        )

    def crowding(self, node: int) -> int:
        return self._crowding.get(node, 0)

    @cached_property
    def _crowding(self) -> dict[int, int]:
        """The share of the tenants' services on each node."""
        crowding: dict[int, int] = defaultdict(int)
        for work in self._lasting:
            crowding[work.node] += work.share * (not work.system)
        return crowding

    def services_against(self, start: Start, postings: Postings) -> list[Work]:
        state = self._state
        full = state.present.exceeded(self._used_later, postings)
        works = [work for account in full for work in holders_of(state, account)]
        works += [w for task in start.tasks for w in self.neighbours_later.clashes(*task)]
        return list(filter(self.lasts, dict.fromkeys(works)))

    def obstacles(self, start: Start, postings: Postings) -> list[Work]:
        """The tasks that will end, and hold what the job lacks of these postings."""
        state = self._state
        works = [work for account in self.lacks(postings) for work in holders_of(state, account)]
        for work, node in start.tasks if state.ties else ():
            works += state.neighbours.clashes(work, node)
        return [w for w in dict.fromkeys(works) if not (self.is_victim(w) or self.lasts(w))]


@memoized
def _by_limit(state: State) -> dict[Account, list[Work]]:
    found: dict[Account, list[Work]] = defaultdict(list)
    for work in state.staying:
        for account in state.present.holdings(work):
            if account[0] != NODE:
                found[account].append(work)
    return found


def holders_of(state: State, account: Account) -> Iterator[Work]:
    """The running tasks that post to an account."""
    if account[0] != NODE:
        return iter(_by_limit(state).get(account, ()))
    works = state.index.on_node.get(account[1], ())
    return (work for work in works if account[2] in work.request and not work.task.terminating)
