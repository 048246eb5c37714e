"""Rule 10: a plan takes reserved room only for the jobs that the rule names."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from apportion.core.state.quota.accounts import NODE, Account
from apportion.proofs.machines.checks.picture import Picture
from apportion.proofs.machines.checks.standing import Standing
from apportion.proofs.machines.subject import require
from apportion.spec.model.cluster import Task

_Job = Sequence[Task]  # Each task has its node.


class _Holder(NamedTuple):
    place: tuple[int, int, str]  # The least is ahead.
    job: _Job
    room: Counter[Account]
    holds_nodes: bool


class ReservedRoom:
    """`before` is the standing as the plan finds it."""

    def __init__(self, picture: Picture, before: Standing, reached: Counter[str]) -> None:
        self._picture, self._before, self._reached = picture, before, reached
        self._holders = list(self._find_holders())

    def _find_holders(self) -> Iterator[_Holder]:
        picture = self._picture
        jobs = [{task.name for task in job} for job in picture.waiting_jobs()]
        for name, each in picture.reservations.items():
            stands = set(each.nodes) in jobs and picture.nodes.keys() >= set(each.nodes.values())
            if stands and each.holds != "nothing":
                job, holds_nodes = picture.on_nodes(each.nodes), each.holds == "nodes"
                room = {a: n for a, n in picture.used(job).items() if holds_nodes or a[0] != NODE}
                place = -picture.waits_at(job), each.began, name
                yield _Holder(place, job, Counter(room), holds_nodes)

    def judge(self, started: Sequence[_Job], staying: Sequence[Task], now: int) -> None:
        """`staying` holds the running tasks that the plan does not evict."""
        picture, names = self._picture, {task.name for job in started for task in job}
        for holder in (each for each in self._holders if each.job[0].name not in names):
            taken, later = picture.used(staying) + holder.room, list[Task]()
            for job in started:
                if not (excuse := self._excuse(job, holder, now)):
                    later += job
                elif self._spoils(job, holder, taken):
                    self._reached[f"reserved room taken by {excuse}"] += 1
            self._reached["start beside a reservation"] += bool(later)
            require(not self._spoils(later, holder, taken), "reserved-room-is-kept", holder, later)

    def _spoils(self, tasks: _Job, holder: _Holder, taken: Counter[Account]) -> bool:
        picture, asked = self._picture, self._picture.used(tasks)
        shared = asked.keys() & holder.room.keys()
        clashes = (picture.clash(task, other) for task in tasks for other in holder.job)
        overdraws = any(taken[each] + asked[each] > picture.ceiling(each) for each in shared)
        return overdraws or (holder.holds_nodes and any(clashes))

    def _excuse(self, job: _Job, holder: _Holder, now: int) -> str | None:
        picture, first = self._picture, self._picture.tasks[job[0].name]
        if picture.is_system(first):
            return "the system"
        if all(task.nominated for task in job):
            return "a nominee"
        if (name := picture.promised_as(first.name)) and picture.promises[name].due <= now:
            return "a promise"
        own = (each for each in self._holders if any(t.name == first.name for t in each.job))
        if any(each.place < holder.place for each in own):
            return "a reservation that is ahead"
        rank = self._outranks(job, holder.job)
        return None if not rank or self._fits_elsewhere(job) else rank

    def _outranks(self, job: _Job, holder: _Job) -> str | None:
        """Where a standing depends on the node, the job has the benefit of the doubt."""
        picture, before = self._picture, self._before
        if any(before.is_guaranteed(seat, holder[0]) for seat in before.possible_seats(job)):
            return "a guaranteed job"
        if all(before.is_guaranteed(seat, job[0]) for seat in before.possible_seats(holder)):
            return None
        is_own = picture.tenant(job[0]) == picture.tenant(holder[0])
        comparable = is_own or picture.policy.priority_scope == "global"
        is_higher = comparable and picture.waits_at(job) > picture.waits_at(holder)
        return "a higher priority" if is_higher else None

    def _fits_elsewhere(self, job: _Job) -> bool:
        """Told only of a plain task, where no more urgent one could have had that place."""
        picture, task = self._picture, self._picture.tasks[job[0].name]
        is_tied = task.gang or task.labels or task.constraints.affinity or task.constraints.spread
        if is_tied or picture.promises or picture.lends_on_terms():
            return False
        running = self._before.tasks
        there = [*running, *(t for each in self._holders for t in each.job)]
        surely = [*running, *(t for each in self._holders if each.holds_nodes for t in each.job)]
        rivals = (t for t in picture.waiting() if self._urgency(t) < self._urgency(task))
        lacks = (picture.overdrawn([place], surely) for t in rivals for place in picture.places(t))
        is_first = all(any(account[0] == NODE for account in each) for each in lacks)
        return is_first and any(picture.fits([place], there) for place in picture.places(task))

    def _urgency(self, task: Task) -> tuple[int, int, str]:
        return -self._picture.rank(task).priority, 0 if task.gang else task.created or 0, task.name
