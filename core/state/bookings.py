"""How long room is booked: for each task, and for maintenance."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property, reduce
from operator import attrgetter, or_

from apportion.core.state.jobs import Job
from apportion.core.state.nodes import Nodes, NodeSet, node_set
from apportion.core.state.work import Work, least
from apportion.spec.model.cluster import FOREVER
from apportion.spec.model.constraints import Requirement
from apportion.spec.model.policy import Policy, Window
from apportion.spec.rules import reservations
from apportion.spec.rules.preemption import may_disrupt
from apportion.spec.rules.reservations import Pace


class Bookings:
    """Work is *firm* if it has a maximum runtime, *renewable* if it yields, else *endless*."""

    def __init__(
        self, now: int, tick: int, job_of: Mapping[Work, Job], budgets: Mapping[str, int]
    ) -> None:
        """`budgets` has the evictions that each disruption budget allows."""
        self._now, self._tick, self._job_of, self._budgets = now, tick, job_of, budgets
        self._ends: dict[Work, int] = {}

    def shield(self, work: Work) -> str | None:
        """The budget that keeps a running task from yielding, if there is one."""
        return self._shields.get(work) if self._budgets and self.yields(work) else None

    @cached_property
    def _shields(self) -> dict[Work, str]:
        """Each budget's evictions go to as many tasks as it allows. A gang needs all of its own."""
        units: dict[object, list[Work]] = defaultdict(list)
        for work, job in self._job_of.items():
            if work.task.node and self.yields(work):
                units[job.gang or job].append(work)
        spent, shields = Counter[str](), dict[Work, str]()
        for works in sorted(units.values(), key=lambda works: min(w.name for w in works)):
            asked = Counter(budget for work in works for budget in work.task.budgets)
            short = (b for b, n in asked.items() if not may_disrupt(spent[b] + n, self._budgets[b]))
            if budget := min(short, default=None):
                shields.update(dict.fromkeys(works, budget))
            else:
                spent.update(asked)
        return shields

    def lasts(self, work: Work) -> bool:
        """Whether a bound task is not meant to end, so that no room is held behind it."""
        is_service = work.task.service or work.system
        return is_service and self.end(work) >= FOREVER

    def pace(self, work: Work) -> Pace:
        return Pace(self._tick, work.grace)

    def yields(self, work: Work) -> bool:
        """A gang goes whole, so it yields only if every member does."""
        job = self._job_of.get(work)
        return job is not None and work.may_yield and (job.gang is None or job.gang.yields)

    def first_term(self, work: Work) -> int | None:
        """How long a task may run from its start before the kernel next decides; None: for ever."""
        term = max(work.terms.term, work.terms.min_runtime) if self.yields(work) else None
        return least(term, work.known_runtime)

    def next_term(self, work: Work) -> int | None:
        left = None if work.known_runtime is None else work.known_runtime - work.runtime(self._now)
        return least(work.terms.term if self.yields(work) else None, left)

    def is_endless(self, work: Work) -> bool:
        return self.first_term(work) is None

    def may_linger(self, work: Work) -> bool:
        """Whether it is endless, or its disruption budget could keep it past a term."""
        return self.is_endless(work) or (bool(work.task.budgets) and self.yields(work))

    def end_if_started(self, work: Work, begin: int) -> int:
        term = self.first_term(work)
        return FOREVER if term is None else reservations.booking_end(begin, term, self.pace(work))

    def end_if_promised(self, work: Work, due: int) -> int:
        term = self.first_term(work)
        return FOREVER if term is None else reservations.promise_end(due, term, self.pace(work))

    def end_if_renewed(self, work: Work, blocked_at: int) -> int:
        term = self.next_term(work)
        if term is None:
            return blocked_at
        return reservations.renewed_end(self._now, term, blocked_at, self.pace(work))

    def end_if_stopped(self, work: Work) -> int:
        return reservations.stopped_end(self._now, self.end(work), self.pace(work))

    def recorded_end(self, work: Work) -> int:
        """A bound task's booking; for one that never had any, what it would have had."""
        if work.task.until is not None:
            return work.task.until
        if work.task.terminating:
            return self._now + work.grace
        first = self.first_term(work)
        if first is None:
            return FOREVER
        renewals = max(0, -((first - work.runtime(self._now)) // work.terms.term)) * self.yields(
            work
        )
        runtime = least(first + renewals * work.terms.term, work.known_runtime) or 0
        return reservations.booking_end(
            self._now - work.runtime(self._now), runtime, self.pace(work)
        )

    def end(self, work: Work) -> int:
        """When a task will be gone, counting a waiting one as if it started now."""
        if work not in self._ends:
            self._ends[work] = self._end(work)
        return self._ends[work]

    def _end(self, work: Work) -> int:
        if not work.task.node:
            return self.end_if_started(work, self._now)
        until = self.recorded_end(work)
        if self.shield(work):
            left = (
                None if work.known_runtime is None else work.known_runtime - work.runtime(self._now)
            )
            if left is None:
                return FOREVER
            until = max(until, reservations.booking_end(self._now, left, self.pace(work)))
        if not work.task.terminating:
            until = max(until, self._now + work.grace)
        if until == self._now and work.task.terminating and not work.grace:
            return until + 1  # It was told to stop in this very cycle, so it is not late.
        # One that has overstayed is still here, so the next pass is the soonest that it can go.
        return until if reservations.outlasts(until, self._now) else self._now + self._tick


def stored(until: int) -> int | None:
    return None if until >= FOREVER else until


class Windows:
    """The maintenance windows that have not ended, each a booking of whole nodes."""

    def __init__(self, policy: Policy, nodes: Nodes, now: int) -> None:
        self._now, self._tick = now, policy.tick
        ahead = sorted((w for w in policy.maintenance if w.end > now), key=attrgetter("end"))
        booked = ((window, window_nodes(window, policy, nodes)) for window in ahead)
        self.all = [(window, held) for window, held in booked if held]  # The first to end first.
        self._closed: dict[Hashable, NodeSet] = {}

    def __bool__(self) -> bool:
        return bool(self.all)

    def kind(self, work: Work) -> Hashable:
        """Equal for tasks that every window treats alike."""
        if not self.all or _ignores_windows(work):
            return None
        return work.task.service if work.known_runtime is None else (work.known_runtime, work.grace)

    def closes_at(self, window: Window, work: Work) -> int:
        """From then until its end, the task does not start on the window's nodes."""
        if _ignores_windows(work):
            return window.end
        if work.known_runtime is not None:  # A term is no end, as it would be renewed.
            length = reservations.booking_end(0, work.known_runtime, Pace(self._tick, work.grace))
            return window.start - length + 1
        # A service is cut off whenever it starts, so to keep it out early would only be an outage.
        return window.start - (0 if work.task.service else window.lead_time)

    def _against(self, work: Work, first: int, last: int) -> Iterator[tuple[Window, NodeSet]]:
        for window, nodes in self.all:
            if max(first, self.closes_at(window, work)) <= min(last, window.end - 1):
                yield window, nodes

    def closed(self, work: Work, first: int, last: int) -> NodeSet:
        """The nodes on which it could not start at some instant from `first` to `last`."""
        if not self.all:
            return 0
        if (key := (self.kind(work), first, last)) not in self._closed:
            self._closed[key] = reduce(or_, (n for _, n in self._against(work, first, last)), 0)
        return self._closed[key]

    def closing(self, work: Work, among: NodeSet, first: int, last: int) -> Window | None:
        """The first to end of the windows that close one of these nodes to it."""
        if not self.closed(work, first, last) & among:
            return None
        return next(window for window, nodes in self._against(work, first, last) if nodes & among)

    def opens(self, work: Work, node: int, first: int, slack: int = 0) -> int:
        """The first time from `first` at which it may start on a node, and for `slack` after."""
        while window := self.closing(work, 1 << node, first, first + slack):
            first = window.end
        return first

    def ends(self, after: int = 0) -> list[int]:
        return sorted({window.end for window, _ in self.all if window.end > after})

    def distant_ends(self, job: Job, by: int) -> set[int]:
        """Of the windows that close to a job by then, though their lead time has not begun."""
        return {
            window.end
            for window, _ in self.all
            if self._now < window.start - window.lead_time
            and any(self.closes_at(window, work) <= by for work in job.tasks)
        }


def _ignores_windows(work: Work) -> bool:
    """A node needs its daemons in order to come back."""
    return work.system or work.task.immovable


def window_nodes(window: Window, policy: Policy, nodes: Nodes) -> NodeSet:
    if window.nodes:
        return node_set(nodes.index[name] for name in window.nodes if name in nodes.index)
    labels = window.labels if window.pool is None else policy.pools[window.pool]
    return nodes.matching(tuple(Requirement(key, "In", (value,)) for key, value in labels.items()))
