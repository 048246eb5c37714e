"""Reservations (rule 10): room drains for a job, where nobody says when the work on it ends."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Literal

from msgspec.structs import replace

from apportion.core.reservations.prospects import Prospect, prospect_of
from apportion.core.reservations.turns import MOST_OPEN
from apportion.core.reservations.witness import cannot_keep
from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.core.state.quota.accounts import NODE
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.amounts import Amounts, add_to, count_gpus
from apportion.spec.model.cluster import FOREVER, Reservation
from apportion.spec.model.events import Reserved
from apportion.spec.model.policy import DEFAULT_AGING
from apportion.spec.output.units import show_duration
from apportion.spec.rules import reservations

PATIENCE = DEFAULT_AGING  # Before other nodes are tried. No sooner under a short `aging`.
_BEHIND_ANOTHER = 2**40


def given_up(state: State) -> int | None:
    """Tasks that had started by then have outlasted a drain, so no new one waits for them."""
    paused = (each for each in state.cluster.reservations.values() if each.holds == "nothing")
    return max((each.progressed for each in paused), default=None)


def obstacles(state: State, job: Job, reservation: Reservation) -> list[Work]:
    start = Start(job, state.promised_nodes(job, reservation))
    if reservation.holds != "nothing":
        return prospect_of(state, job).obstacles(start, state.reserved(job, reservation))
    works = prospect_of(state, job).obstacles(start, state.present.posted_by(start.tasks))
    return [work for work in works if work.started <= reservation.progressed]


def idle_gpus(state: State, job: Job, reservation: Reservation) -> int:
    """Those that are free, and that the reservation keeps from later jobs."""
    idle: dict[str, int] = {}
    for account, amount in state.reserved(job, reservation).items():
        if account[0] == NODE:
            free = state.present.ceiling(account) - state.used.get(account, 0)
            add_to(idle, {account[2]: max(0, min(amount, free))})
    return count_gpus(idle)


class Drains:
    """The reservations, as one pass changes them."""

    def __init__(self, state: State) -> None:
        self._state, self._now, self._given_up = state, state.now, given_up(state)
        self.open: dict[Job, Reservation] = {}

    def review(self) -> Iterator[Reserved]:
        state = self._state
        for name, old in sorted(state.cluster.reservations.items()):
            job = state.promised_job(old)
            cause = cannot_keep(state, job) if job else "the job's members have changed"
            if job and not cause:
                new, cause = self._reviewed(job, old)
                self.open.update({job: new} if new else {})
                if new != old:
                    yield Reserved(at=self._now, job=name, reservation=new, cause=cause)
            else:
                yield Reserved(at=self._now, job=name, reservation=None, cause=cause)

    def fits(self, job: Job) -> bool:
        return prospect_of(self._state, job).place(job) is not None

    def reserve(self, job: Job) -> Reserved | None:
        if start := self._best(job, self._given_up):
            self.open[job] = self._on(start, began=self._now)
            return Reserved(at=self._now, job=job.name, reservation=self.open[job])
        # It begins paused. So it waits for the tasks given up by now, and not for later ones.
        paused = sum(each.holds == "nothing" for each in self.open.values())
        if self._given_up is None or paused >= MOST_OPEN or not (start := self._best(job, None)):
            return None
        new = replace(self._on(start, self._now), holds="nothing", progressed=self._given_up)
        self.open[job], cause = new, "what is in its way has outlasted another reservation"
        return Reserved(at=self._now, job=job.name, reservation=new, cause=cause)

    def _reviewed(self, job: Job, old: Reservation) -> tuple[Reservation | None, str | None]:
        state, now = self._state, self._now
        if not all(node in state.nodes.index for node in old.nodes.values()):
            return self._elsewhere(job, old, self._given_up), "a node is lost"
        prospect, start = prospect_of(state, job), Start(job, state.promised_nodes(job, old))
        if old.holds == "nothing":
            if resumed := self._elsewhere(job, old, old.progressed):
                return resumed, None
            cause = prospect.flaw(start)
            return (None, cause) if cause and not self.fits(job) else (old, None)
        if cause := prospect.flaw(start):
            return self._elsewhere(job, old, self._given_up), cause
        if self._holds(start) != old.holds:
            return self._on(self._best(job, self._given_up) or start, began=now), None
        if len(obstacles(state, job, old)) < old.obstacles:
            return self._on(start, old.began), None
        return self._stalled(start, old) if now >= old.review_at else (old, None)

    def _stalled(self, start: Start, old: Reservation) -> tuple[Reservation, str | None]:
        """It moves where it should take half as long. In the end it lets others use the room."""
        job, now, timeout = start.job, self._now, self._state.policy.drain_timeout
        cause = f"nothing in its way has ended for {show_duration(now - old.progressed)}"
        if now >= reservations.stalls_at(old.began, old.progressed, timeout):
            return self._elsewhere(job, old, old.progressed) or replace(old, holds="nothing"), cause
        other = self._best(job, self._given_up) if old.holds == "nodes" else None
        if other and 2 * self._wait(other) < self._wait(start):
            return self._on(other, old.began), cause
        return replace(old, review_at=self._next_review(old.began, old.progressed, now)), None

    def _elsewhere(self, job: Job, old: Reservation, given_up: int | None) -> Reservation | None:
        start = self._best(job, given_up)
        return self._on(start, old.began) if start else None

    def _holds(self, start: Start) -> Literal["nodes", "limits"]:
        """Nodes would idle in vain while the job has to wait for its limits anyway."""
        postings = self._state.present.posted_by(start.tasks)
        lacking = prospect_of(self._state, start.job).lacks(postings)
        return "limits" if any(account[0] != NODE for account in lacking) else "nodes"

    def _on(self, start: Start, began: int) -> Reservation:
        state, now = self._state, self._now
        new = Reservation(
            nodes=start.by_name(state).nodes,
            holds=self._holds(start),
            began=began,
            progressed=now,
            review_at=self._next_review(began, now, now),
            obstacles=0,
        )
        return replace(new, obstacles=len(obstacles(state, start.job, new)))

    def _next_review(self, began: int, progressed: int, now: int) -> int:
        timeout = reservations.stalls_at(began, progressed, self._state.policy.drain_timeout)
        return min(
            timeout, max(now + PATIENCE, reservations.stalls_at(began, progressed, PATIENCE))
        )

    def _best(self, job: Job, given_up: int | None) -> Start | None:
        state, prospect = self._state, prospect_of(self._state, job, given_up)
        role = max(job.roles, key=lambda role: role[0].share)
        taken = self._taken(job)

        @cache
        def wait(node: int) -> int:
            size, request = state.nodes.all[node].allocatable, role[0].request
            copies = min([len(role), *(size[r] // n for r, n in request.items() if r in size)])
            asked = {resource: n * max(1, copies) for resource, n in request.items()}
            return self._drain_time(prospect, node, asked, taken)

        return prospect.place(job, wait)

    def _taken(self, job: Job) -> dict[int, dict[str, int]]:
        """What the other reservations have asked of each node."""
        state, taken = self._state, defaultdict[int, dict[str, int]](dict)
        for other, each in {**state.reservations, **self.open}.items():
            if other is not job and each.holds == "nodes":
                for work, node in Start(other, state.promised_nodes(other, each)).tasks:
                    add_to(taken[node], work.request)
        return dict(taken)

    def _wait(self, start: Start) -> int:
        asked = defaultdict[int, dict[str, int]](dict)
        for work, node in start.tasks:
            add_to(asked[node], work.request)
        prospect, taken = prospect_of(self._state, start.job), self._taken(start.job)
        return sum(self._drain_time(prospect, node, each, taken) for node, each in asked.items())

    def _drain_time(
        self, prospect: Prospect, node: int, asked: Amounts, taken: dict[int, dict[str, int]]
    ) -> int:
        """A guess, only to compare nodes: a task is taken to run as long again as it has run."""
        state, host, ahead = self._state, self._state.nodes.all[node], taken.get(node, {})
        lack = {
            r: state.index.used.get((NODE, host.name, r), 0) + ahead.get(r, 0) + n - size
            for r, n in asked.items()
            if (size := host.allocatable.get(r)) is not None
        }
        lack = {resource: amount for resource, amount in lack.items() if amount > 0}
        works = state.index.on_node.get(host.name, ()) if lack else ()
        going = [w for w in works if not w.task.terminating and not prospect.lasts(w)]
        time = 0
        for left, _, work in sorted((self._left(prospect, w), w.name, w) for w in going):
            if any(amount > 0 and resource in work.request for resource, amount in lack.items()):
                time += left
                lack = {r: amount - work.request.get(r, 0) for r, amount in lack.items()}
        return time + _BEHIND_ANOTHER * any(amount > 0 for amount in lack.values())

    def _left(self, prospect: Prospect, work: Work) -> int:
        if prospect.is_victim(work) and not work.budgets:
            return 0
        guess, end = max(PATIENCE, work.runtime(self._now)), self._state.bookings.end(work)
        return guess if end >= FOREVER else min(guess, end - self._now)
