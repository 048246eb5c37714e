"""When the work that runs is expected to end, and the room that this frees."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from statistics import median_low

from apportion.core.reservations.prospects import prospect_of
from apportion.core.state.affinity.neighbours import Neighbours
from apportion.core.state.draft import Draft
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NOWHERE, NodeSet, contains
from apportion.core.state.quota.accounts import NODE, Account
from apportion.core.state.rights import Exposure
from apportion.core.state.rooms import Rooms, Search
from apportion.core.state.work import Work
from apportion.spec.model.cluster import FOREVER
from apportion.spec.rules.preemption import may_disrupt

_LEAST_GUESS = 600  # Work that has only just started says nothing of its length.
_MOST_TIMES = 32  # At which a job is tried on the nodes.
_MOST_STEPS = 100_000  # Nodes and tasks looked at for that. Past it only amounts are compared.
_STEPS_OF_A_SEARCH = 100


class Forecast:
    """After a plan. Work with no stated end is taken to run as long again as it has run."""

    def __init__(self, draft: Draft, now: int) -> None:
        self._state = state = draft.state
        self._now, self._steps = now, _MOST_STEPS
        ages = [w.runtime(now) for w in state.staying if self._is_open_ended(w)]
        self._typical = max(_LEAST_GUESS, median_low(ages or [0]))
        self.ends = {work: max(now, self._end(work)) for work in state.index.bound}
        self.ends |= {work: now + work.grace for work in draft.gone}
        self.ends |= {work: min(FOREVER, now + self.length(work)) for work in draft.placed}
        self.holders: dict[Account, list[tuple[Work, int]]] = defaultdict(list)
        self._staying = [work for work in state.staying if work not in draft.gone]
        for work in self.ends:
            postings = work.held or state.plain_accounts.postings(
                work, draft.placed.get(work, work.node)
            )
            for account, amount in postings.items():
                self.holders[account].append((work, amount))
        self._outlooks: dict[Hashable, _Outlook] = {}

    def _is_open_ended(self, work: Work) -> bool:
        return work.known_runtime is None and not (work.task.service or work.system)

    def length(self, work: Work) -> int:
        """How long a waiting task will hold its room."""
        if work.known_runtime is not None:
            return work.known_runtime
        return self._typical if self._is_open_ended(work) else FOREVER

    def _end(self, work: Work) -> int:
        state, now = self._state, self._now
        if work.task.terminating:
            return state.bookings.end(work)
        if work.known_runtime is not None:
            end = work.started + work.known_runtime + work.grace
        elif self._is_open_ended(work):
            end = now + max(work.runtime(now), self._typical)
        else:
            end = FOREVER
        if work.aging is not None and state.bookings.yields(work):  # To a job that has aged.
            end = min(end, max(state.bookings.end(work), now + work.aging))
        return end

    def first_place(self, job: Job, allowed: Mapping[Work, NodeSet]) -> int:
        """When the job would fit some nodes if no other waited; FOREVER if it never would."""
        if not (outlook := self._outlook(job)):
            return self._now
        if self._state.ties and outlook.neighbours is None:
            outlook.neighbours = prospect_of(self._state, job).neighbours_later.copy()
        neighbours = outlook.neighbours

        def fits(time: int) -> bool:
            self._steps -= _STEPS_OF_A_SEARCH + len(job.tasks)
            if time not in outlook.rooms:
                self._steps -= len(self._state.nodes.all)
                outlook.rooms[time] = Rooms(self._state, _Used(self, outlook.ends, time))
            search = Search(outlook.rooms[time], allowed.__getitem__, neighbours=neighbours)
            return bool(search.find(job)) or search.gave_up

        index = bisect_left(outlook.times, True, key=fits)
        return outlook.times[index] if index < len(outlook.times) else FOREVER

    def evictable(self, job: Job, resource: str, nodes: NodeSet) -> list[int]:
        """How much the job's victims hold there, in a list that jobs with those victims share."""
        if not (outlook := self._outlook(job)):
            return [0]
        if (resource, nodes) not in outlook.evictable:
            self._steps -= len(outlook.victims)
            there = (w for w in outlook.victims if w.node != NOWHERE and contains(nodes, w.node))
            outlook.evictable[resource, nodes] = [sum(w.request.get(resource, 0) for w in there)]
        return outlook.evictable[resource, nodes]

    def _outlook(self, job: Job) -> "_Outlook | None":
        if self._steps < 0:
            return None
        state = self._state
        rights = state.evictions.rights(job, state.guarantees.best_guarantor(job)[0])
        if (exposed := frozenset(state.evictions.exposed_to(rights))) not in self._outlooks:
            self._steps -= len(self.ends)
            self._outlooks[exposed] = _Outlook(self._now, self.ends, dict(self._victims(exposed)))
        return self._outlooks[exposed]

    def _victims(self, exposed: Set[Exposure]) -> Iterator[tuple[Work, int]]:
        """Each with the time by which an eviction could have freed its room."""
        state = self._state
        for work in self._staying if exposed else ():
            if (
                state.evictions.exposures[work] in exposed
                and state.is_preemptible(state.job_of[work])
                and all(may_disrupt(1, state.budgets[name]) for name in work.budgets)
            ):
                ripe = max(self._now, state.now + work.min_runtime - state.tenure(work))
                yield work, min(self.ends[work], ripe + work.grace)

    def held(self, accounts: Iterable[Account]) -> Iterator[tuple[int, int]]:
        """(until, amount) for each task that posts to these."""
        return ((self.ends[w], n) for each in accounts for w, n in self.holders.get(each, ()))


class _Outlook:
    """For the jobs that may evict the same tasks."""

    def __init__(self, now: int, ends: Mapping[Work, int], victims: dict[Work, int]) -> None:
        self.victims, self.ends = victims, {**ends, **victims}
        times = sorted({now, *self.ends.values()} - {FOREVER})
        # Of many, the near ones are tried closely and the far ones sparsely.
        ranks = {round(len(times) ** (n / _MOST_TIMES)) - 1 for n in range(_MOST_TIMES + 1)}
        self.times = [times[rank] for rank in sorted(ranks)] if times[_MOST_TIMES:] else times
        self.neighbours: Neighbours | None = None
        self.rooms: dict[int, Rooms] = {}
        self.evictable: dict[tuple[str, NodeSet], list[int]] = {}


class _Used(Mapping[Account, int]):
    """What is still held of the nodes at one time, worked out when it is asked for."""

    def __init__(self, forecast: Forecast, ends: Mapping[Work, int], time: int) -> None:
        self._holders, self._ends, self._time = forecast.holders, ends, time

    def __getitem__(self, account: Account) -> int:
        return sum(n for w, n in self._holders.get(account, ()) if self._ends[w] > self._time)

    def __iter__(self) -> Iterator[Account]:
        return (account for account in self._holders if account[0] == NODE)

    def __len__(self) -> int:
        return sum(1 for _ in self)
