"""Starvation as a deadline on every job. Which jobs have one never depends on a promise."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from apportion.core.cycle import Outcome
from apportion.proofs.machines.checks.picture import Picture
from apportion.proofs.machines.subject import require
from apportion.spec.model import events as kinds
from apportion.spec.model.cluster import FOREVER, Task
from apportion.spec.model.events import Event
from apportion.spec.model.tenants import SHARED_LANE
from apportion.spec.rules import invariants, reservations


@dataclass(frozen=True, order=True)
class Wait:
    """One job's wait, from its submission, its return after an eviction, or its delay's end."""

    since: int
    job: str
    lane: str
    whole: bool  # Else its gang still has members bound, and may yet be whole without them.


class Deadlines:
    """For gangs of equal tasks with no spare members, under one policy and on fixed nodes."""

    def __init__(self, picture: Picture, reached: Counter[str]) -> None:
        self._picture, self._reached = picture, reached
        policy = picture.policy
        if not policy.binds_promises or policy.bounded_pool is None:
            raise ValueError("a policy bounds waiting only with `aging` and a `bounded_pool`")
        self._aging, self._tick = policy.aging, policy.tick
        self._pool = [
            name
            for name, node in picture.nodes.items()
            if picture.in_pool(name, policy.bounded_pool) and not node.taints
        ]
        self._spans: Counter[str] = Counter()
        self._grace = self._guaranteed_span = 0
        # The tasks of each job that may claim, and how many of them the empty pool has room for.
        self._owed: dict[tuple[str, ...], int] = {}
        self._members: dict[str, Sequence[str]] = {}  # Of each job that was ever promised.
        # For each number of jobs ahead, the earliest time from which the lane was theirs.
        self._outlooks: dict[Wait, dict[int, int]] = defaultdict(dict)

    def admit(self, tasks: Sequence[Task]) -> None:
        """B counts only the work that has really been submitted, which keeps it tight."""
        picture, task = self._picture, tasks[0]
        self._grace = max(self._grace, picture.grace(task))
        if (term := picture.first_term(task)) == FOREVER:
            return
        span = reservations.lane_span(term, reservations.Pace(self._tick, picture.grace(task)))
        self._spans[self._lane(task)] = max(self._spans[self._lane(task)], span)
        if any(map(picture.guarantee, picture.path(task))):
            self._guaranteed_span = max(self._guaranteed_span, span)
        if picture.may_use_class(task) and picture.terms(task).claims:
            label = picture.terms(task).required_topology if task.gang else None
            domains: dict[str | None, list[str]] = defaultdict(list)
            for node in self._pool:
                domains[picture.nodes[node].labels.get(label) if label else ""].append(node)
            domains.pop(None, None)
            places = max((self._places(tasks, nodes) for nodes in domains.values()), default=0)
            self._owed[tuple(member.name for member in tasks)] = places

    def _places(self, tasks: Sequence[Task], nodes: Sequence[str]) -> int:
        task = tasks[0]
        placed: list[Task] = []
        for node in nodes:
            for _ in range(1 if task.constraints.host_ports else len(tasks)):
                if not self._picture.overdrawn([there := replace(task, node=node)], placed):
                    placed.append(there)
        return len(placed)

    def _lane(self, task: Task) -> str:
        return next(iter(self._picture.path(task)), SHARED_LANE)

    def see(self, events: Sequence[Event], outcome: Outcome | None) -> None:
        for event in events:
            if isinstance(event, kinds.Promised):
                require(event.cause is None, "promise-stands", event)
                self._members[event.job] = list(event.nodes)
            elif isinstance(event, kinds.Withdrawn):
                cancelled = self._picture.cancelled.intersection(self._members[event.job])
                # Such a job had its promise only while a guarantee held it.
                require(cancelled or "`claims: false`" in event.cause, "promise-stands", event)
        if outcome:
            self._judge_lanes(events, outcome.before.now)

    def _judge_lanes(self, events: Sequence[Event], now: int) -> None:
        """Rule 9: a pass leaves no lane free before an aged job, but one that it gave last."""
        picture = self._picture
        given = Counter(event.lane for event in events if isinstance(event, kinds.Promised))
        self._reached["lane given twice in a pass"] += 2 in given.values()
        given_last = {each.lane for each in picture.promises.values() if each.due == now}
        for wait in self.waits():
            aged = wait.whole and now >= wait.since + self._aging
            if aged and not picture.promised_as(wait.job):
                taken = picture.lanes.get(wait.lane, now) > now
                require(taken or wait.lane in given_last, "free-lane-is-given", now, wait)

    def waits(self) -> list[Wait]:
        """A gang that has lost a member, unless by its success, can never start again."""
        picture, waits = self._picture, []
        for names, places in self._owed.items():
            left = [picture.tasks[name] for name in names if name in picture.tasks]
            waiting = [task for task in left if not task.node]
            if 0 < len(waiting) <= places and len(left) >= (
                picture.gangs.get(left[0].gang or "") or 1
            ):
                since = max(task.since or task.created or 0 for task in waiting)
                waits.append(Wait(since, waiting[0].name, self._lane(left[0]), waiting == left))
        return sorted(waits)

    def judge(self, now: int) -> None:
        """At the end of each second. The bound is applied afresh as the lane moves up."""
        picture = self._picture
        for task, _ in picture.bound():
            booked = task.until is None or invariants.is_booked(now, task.until)
            require(booked, "work-stays-in-its-booking", f"at {now}", task)
        ahead: Counter[str] = Counter()
        for wait in self.waits():
            outlooks, aged_at = self._outlooks[wait], wait.since + self._aging
            # Until its second is over, a job whose name sorts first could still get ahead.
            if now > wait.since and wait.whole:
                outlooks.setdefault(ahead[wait.lane], max(now, picture.lanes.get(wait.lane, now)))
            bound = self._bound(wait.lane)
            for jobs, free_at in outlooks.items():
                deadline = reservations.latest_start(aged_at, free_at, jobs, bound)
                require(now < deadline, "bounded-wait", wait, f"{jobs} ahead", f"B = {bound}", now)
                self._reached["wait within half of B of its deadline"] += (
                    now == deadline - bound // 2
                )
            ahead[wait.lane] += wait.job not in picture.promises

    def _bound(self, lane: str) -> int:
        owed, largest = self._guaranteed_span, max(self._spans.values())
        turns = (reservations.turn_span(n, owed) for each, n in self._spans.items() if each != lane)
        return reservations.wait_bound(largest, self._grace, owed, sum(turns), self._tick)
