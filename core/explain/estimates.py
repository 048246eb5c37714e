"""An estimated start for each waiting job. Nothing is booked for it, and no decision reads it.

The queue is played forward in its present order. A job starts once some nodes could take it, and
its limits and its scarcest resource have had room for the jobs ahead of it too.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from apportion.core.cycle import Outcome
from apportion.core.explain.diagnoses import Diagnosis
from apportion.core.explain.forecast import Forecast
from apportion.core.explain.supplies import Need, Supply, take
from apportion.core.explain.waiting import why_waiting
from apportion.core.queue.order import Queue
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet, members
from apportion.core.state.quota.accounts import NODE, Account
from apportion.core.state.rooms import Rooms
from apportion.core.state.work import Work
from apportion.spec.model.amounts import is_device
from apportion.spec.model.cluster import FOREVER
from apportion.spec.output.phrases import Phrase, Say
from apportion.spec.output.plan import PendingReason as Reason

_MOST_CELLS = 8  # Sets of nodes that are told apart. Each job looks at all that it may use.
_GRAINS = ((600, 60), (3600, 300), (6 * 3600, 900), (2 * 86_400, 3600), (FOREVER, 6 * 3600))
_NO_TIME = {
    Reason.UNSUPPORTED: Say.AS_WRITTEN(),
    Reason.GANG_INCOMPLETE: Say.UNTIL_WHOLE(),
    Reason.SHAPE: Say.ON_THESE_NODES(),
    Reason.CONSTRAINT: Say.ON_THESE_NODES(),
}

Estimate = int | Phrase
"""A time, or why none can be given."""


def estimates(outcome: Outcome, now: int | None = None) -> dict[Job, Estimate]:
    """For the jobs that wait without a promise. `now` may be later than the cycle."""
    if not (waiting := why_waiting(outcome)):
        return {}
    now = max(now or 0, outcome.before.now)
    found = _Estimator(outcome, waiting, now).run()
    return {
        job: rounded(each, now) if isinstance(each := found[job], int) else each
        for job, diagnosis in waiting.items()
        if diagnosis.start_by is None
    }


def rounded(time: int, now: int) -> int:
    """Up, and more coarsely the further off it is."""
    time = max(time, now + 1)
    return time + -time % next(grain for within, grain in _GRAINS if time - now <= within)


def said(estimate: Estimate) -> Phrase:
    if isinstance(estimate, int):
        return Say.ESTIMATED(start=estimate)
    return Say.NO_ESTIMATE(cause=estimate)


class _Ask(NamedTuple):
    """What one role takes of its scarcest resource."""

    resource: str
    amount: int
    nodes: NodeSet
    evictable: list[int]


class _Kind(NamedTuple):
    """What equal jobs have in common."""

    first_place: int
    asks: list[_Ask]
    limits: Mapping[Account, int]


class _Estimator:
    def __init__(self, outcome: Outcome, waiting: Mapping[Job, Diagnosis], now: int) -> None:
        self._draft, self._waiting, self._now = outcome.draft, waiting, now
        self._state = state = outcome.draft.state
        self._forecast, self._empty = Forecast(outcome.draft, now), Rooms(state, {})
        self._kinds: dict[Hashable, _Kind | Phrase] = {}
        self._limits: dict[Account, Supply] = {}
        self._on_nodes: dict[tuple[str, NodeSet], Supply] = {}
        self._node_of: dict[Supply, int] = {}  # One that stands for its cell.
        self._cells: list[NodeSet] = []
        self._next_end = min(self._forecast.ends.values(), default=FOREVER)
        self._window_ends = set(state.windows.ends())

    def run(self) -> dict[Job, Estimate]:
        kinds = {job: self._kind(job) for job in self._waiting}
        found: dict[Job, Estimate] = {j: k for j, k in kinds.items() if isinstance(k, Phrase)}
        queue = {job: kind for job, kind in kinds.items() if isinstance(kind, _Kind)}
        self._cells = self._divided(Counter(ask.nodes for k in queue.values() for ask in k.asks))
        order = list(self._order(queue))
        # Those that must wait for a window leave the room before it to the rest.
        for may_wait in (False, True) if self._state.windows else (True,):
            for job in (job for job in order if job not in found):
                if (estimate := self._start(job, queue[job], may_wait=may_wait)) is not None:
                    found[job] = estimate
        return found

    def _order(self, jobs: Mapping[Job, _Kind]) -> Iterator[Job]:
        """Promises, reservations, and then as rule 3 would choose them if none ended."""
        state, starts = self._state, {job: self._waiting[job].start_by or 0 for job in jobs}
        order = dict.fromkeys(sorted(filter(starts.get, jobs), key=starts.__getitem__))
        order |= dict.fromkeys(job for job in state.reservations if job in jobs)
        queue = Queue(state, [*self._draft.entries, *order], jobs)
        while job := queue.pop():
            queue.chose(job)
            order[job] = None
        return iter(order | dict.fromkeys(jobs))

    def _kind(self, job: Job) -> _Kind | Phrase:
        if cause := _NO_TIME.get(self._waiting[job].reason):
            return cause
        if any(work.task.gates for work in job.tasks):
            return Say.UNTIL_UNGATED()
        if job.forbidden_class():
            return Say.UNDER_THIS_POLICY()
        core = job.follows
        if core and core in self._waiting and isinstance(found := self._kind(core), Phrase):
            return found
        if (signature := self._state.signature(job)) not in self._kinds:
            self._kinds[signature] = self._new_kind(job)
        return self._kinds[signature]

    def _new_kind(self, job: Job) -> _Kind | Phrase:
        state, accounts = self._state, self._state.plain_accounts
        by_nodes = {n: accounts.job_limits(job, pools) for pools, n in state.nodes.by_pools.items()}
        within = {n: each for n, each in by_nodes.items() if not any(accounts.exceeded({}, each))}
        if not within:
            return Say.UNDER_THIS_POLICY()
        allowed = {work: state.permitted(work) & sum(within) for work in job.tasks}
        if (first_place := self._forecast.first_place(job, allowed)) >= FOREVER:
            return Say.BEHIND_SERVICES()
        asks = []
        for role in job.roles:
            request = role[0].request
            nodes = allowed[role[0]] & self._empty.fitting(request)
            resource = max(request, key=lambda r: (is_device(r), state.share({r: request[r]})))
            evictable = self._forecast.evictable(job, resource, nodes)
            asks.append(_Ask(resource, request[resource] * len(role), nodes, evictable))
        usable = [each for n, each in within.items() if any(n & ask.nodes for ask in asks)]
        if not usable:
            return Say.UNDER_THIS_POLICY()
        everywhere = {a: n for a, n in usable[0].items() if all(a in each for each in usable)}
        return _Kind(first_place, asks, everywhere)

    def _divided(self, wanted: Counter[NodeSet]) -> list[NodeSet]:
        """The nodes in cells, so that a window or a common kind of job has whole ones."""
        cells = [self._state.nodes.everything]
        booked = dict.fromkeys(nodes for _, nodes in self._state.windows.all)
        for nodes in (*booked, *(nodes for nodes, _ in wanted.most_common())):
            parts = [part for cell in cells for part in (cell & nodes, cell & ~nodes) if part]
            cells = parts if len(parts) <= _MOST_CELLS else cells
        return cells

    def _start(self, job: Job, kind: _Kind, *, may_wait: bool) -> Estimate | None:
        """None if it must wait for a window, and may not yet."""
        state, diagnosis = self._state, self._waiting[job]
        rested = max(work.rests_until or 0 for work in job.tasks)
        if diagnosis.is_assured:
            return job.since + state.policy.reclaim_delay
        earliest = diagnosis.start_by or max(kind.first_place, rested)
        relief = [min(ask.amount, ask.evictable[0]) for ask in kind.asks]
        for role, ask in zip(job.roles, kind.asks, strict=True) if state.windows else ():
            cells = (next(members(cell & ask.nodes)) for cell in self._cells if cell & ask.nodes)
            earliest = min(
                (state.windows.opens(role[0], n, earliest) for n in cells), default=earliest
            )
        start, parts = take(list(self._needs(job, kind, relief)), earliest)
        is_put_off = not may_wait and not diagnosis.start_by and start in self._window_ends
        if start >= FOREVER or is_put_off:
            for part in parts:
                part.supply.give(part.time, part.amount)
            return None if is_put_off else Say.BEHIND_SERVICES()
        start = diagnosis.start_by or start
        end = start + max(map(self._forecast.length, job.tasks))
        for part in parts:
            part.supply.give(end, part.amount)
        for ask, amount in zip(kind.asks, relief, strict=True):
            ask.evictable[0] = max(0, ask.evictable[0] - amount)
        if start > self._now or diagnosis.reason in (Reason.DEFERRED, Reason.BACKOFF):
            return start
        # By amounts it could start now, so something else holds it up.
        is_lasting = diagnosis.reason is Reason.QUOTA or self._next_end >= FOREVER
        return Say.NOT_BY_ROOM() if is_lasting else self._next_end

    def _needs(self, job: Job, kind: _Kind, relief: list[int]) -> Iterator[Need]:
        for account, amount in kind.limits.items():
            if not any(relief) or self._waiting[job].reason is Reason.QUOTA:
                yield Need([self._limit(account)], amount)
        for role, ask, evicted in zip(job.roles, kind.asks, relief, strict=True):
            supplies = [self._cell(ask.resource, c) for c in self._cells if c & ask.nodes]
            opens = partial(self._opens, role[0]) if self._state.windows else None
            yield Need(supplies, ask.amount - evicted, opens)

    def _opens(self, work: Work, supply: Supply, time: int) -> int:
        return self._state.windows.opens(work, self._node_of[supply], time)

    def _limit(self, account: Account) -> Supply:
        if account not in self._limits:
            size = self._state.plain_accounts.ceiling(account)
            self._limits[account] = Supply(self._now, size, self._forecast.held([account]))
        return self._limits[account]

    def _cell(self, resource: str, cell: NodeSet) -> Supply:
        if (resource, cell) not in self._on_nodes:
            names = (self._state.nodes.all[node].name for node in members(cell))
            held = self._forecast.held((NODE, name, resource) for name in names)
            supply = Supply(self._now, self._empty.total(resource, cell), held)
            self._on_nodes[resource, cell], self._node_of[supply] = supply, next(members(cell))
        return self._on_nodes[resource, cell]
