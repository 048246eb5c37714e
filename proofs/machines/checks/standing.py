"""Rules 2, 5 and 8 as they are written, worked out from nothing."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from apportion.core.state.nodes import is_schedulable
from apportion.proofs.machines.checks.picture import Picture
from apportion.spec.model.amounts import is_device, split_pool
from apportion.spec.model.cluster import Task
from apportion.spec.model.events import EvictionReason


class Seat(NamedTuple):
    task: Task
    job: Sequence[Task]
    path: list[str]  # From the tenant whose guarantee holds the job, upwards. Empty if none does.


class Standing:
    """Every task that it is given has its node."""

    def __init__(self, picture: Picture) -> None:
        self._picture = picture
        self.keys = {key for name in picture.policy.tenants for key in picture.guarantee(name)}
        self.seats: dict[str, Seat] = {}
        jobs = [(job, picture.path(job[0])) for _, job in sorted(self._running_jobs())]
        for depth in range(max((len(path) for _, path in jobs), default=0), -1, -1):
            for job, path in jobs:
                above = path[len(path) - depth :]
                unseated = job[0].name not in self.seats and depth <= len(path)
                if unseated and (not above or self._has_room(above[0], job)):
                    self.seats |= {task.name: Seat(task, job, above) for task in job}

    def _running_jobs(self) -> Iterator[tuple[tuple[object, ...], list[Task]]]:
        picture = self._picture
        units: dict[tuple[str | None, str], list[Task]] = {}
        for task in sorted(picture.tasks.values(), key=lambda task: (task.created, task.name)):
            if not task.terminating:
                units.setdefault((task.gang, "" if task.gang else task.name), []).append(task)
        for (gang, _), members in units.items():
            running = [task for task in members if task.node]
            quorum = picture.gangs.get(gang or "") or len(members)
            spares = (([task], task) for task in running[quorum:])
            for job, oldest in ((running[:quorum], members[0]), *spares) if running else ():
                lasting, name = self._is_permanent(job), min(task.name for task in job)
                first = (0, min(task.started or 0 for task in job)) if lasting else (1, 0)
                preemptible = all(map(picture.is_preemptible, job))
                yield (first, preemptible, -self.priority(job), oldest.created, name), job

    def priority(self, job: Sequence[Task]) -> int:
        return max(self._picture.rank(task).priority for task in job)

    def _is_permanent(self, job: Sequence[Task]) -> bool:
        p = self._picture
        return any(
            not (p.is_preemptible(t) or p.is_system(t) or p.terms(t).max_runtime) for t in job
        )

    @property
    def tasks(self) -> list[Task]:
        return [seat.task for seat in self.seats.values()]

    def load(self, tasks: Sequence[Task], key: str) -> int:
        return sum(self._picture.counted(task.request, key, task.node or "") for task in tasks)

    def room(self, tenant: str, key: str) -> int:
        held = [seat.task for seat in self.seats.values() if tenant in seat.path]
        return self._picture.guarantee(tenant).get(key, 0) - self.load(held, key)

    def _has_room(self, tenant: str, job: Sequence[Task]) -> bool:
        own = self._picture.guarantee(tenant)
        devices = set(filter(is_device, (split_pool(key)[0] for key in self.keys)))
        asked = {key: n for key in own if (n := self.load(job, key))}
        return (
            bool(asked)
            and all(n <= self.room(tenant, key) for key, n in asked.items())
            and all(
                any(split_pool(key)[0] == device and self.load([task], key) for key in own)
                for task in job
                for device in devices & task.request.keys()
            )
        )

    def seat_for(self, job: Sequence[Task]) -> Seat:
        """A waiting job displaces nobody."""
        path = self._picture.path(job[0])
        while path and not self._has_room(path[0], job):
            del path[0]
        return Seat(job[0], job, path)

    def borrows(self, seat: Seat) -> bool:
        is_held = seat.path and seat.path == self._picture.path(seat.task)
        is_exempt = is_held or self._picture.is_system(seat.job[0])
        return not is_exempt and any(self.load(seat.job, key) for key in self.keys)

    def is_guaranteed(self, seat: Seat, towards: Task) -> bool:
        return bool(seat.path) and seat.path[0] not in self._picture.path(towards)

    def right(self, taker: Seat, victim: Seat) -> EvictionReason | None:
        picture = self._picture
        own = picture.tenant(taker.task) == picture.tenant(victim.task)
        if not own and self.is_guaranteed(victim, taker.task):
            return None
        listed = picture.guarantee(taker.path[0]) if self.is_guaranteed(taker, victim.task) else ()
        if any(self.load(victim.job, key) for key in listed):
            return EvictionReason.RECLAIM
        ranks, theirs = map(picture.rank, taker.job), self.priority(victim.job)
        outranks = all(rank.preempts and rank.priority > theirs for rank in ranks)
        in_scope = own or picture.policy.priority_scope == "global"
        legal = outranks and in_scope and len(victim.path) <= len(taker.path)
        return EvictionReason.PRIORITY if legal else None

    def borrowed_for_good(self, key: str, tenant: str | None = None) -> int:
        """By how much permanent work exceeds what is guaranteed to nobody, here and below."""
        picture, below = self._picture, self._picture.children(tenant)
        lasting = [
            task
            for task, job, path in self.seats.values()
            if next(iter(path), None) == tenant and (not tenant or key in picture.guarantee(tenant))
            if self._is_permanent(job)
            or (not tenant and picture.is_system(job[0]) and self._is_open(job[0].node or ""))
        ]
        own = picture.guaranteed(tenant, key) if tenant else picture.capacity(key)
        free = max(0, own - sum(picture.guaranteed(child, key) for child in below))
        spilt = sum(self.borrowed_for_good(key, child) for child in below)
        return max(0, self.load(lasting, key) + spilt - free)

    def _is_open(self, node: str) -> bool:
        return node in self._picture.nodes and is_schedulable(self._picture.nodes[node])

    def claimed(self, key: str, tenant: str | None = None) -> int:
        """What is in use at and below a tenant, where a lender counts for its private part."""
        picture = self._picture
        own = [task for task in self.tasks if next(iter(picture.path(task)), None) == tenant]
        use = self.load([task for task in own if not picture.is_system(task)], key)
        use += sum(self.claimed(key, child) for child in picture.children(tenant))
        lends = picture.policy.tenants[tenant].lending_limit.get(key) if tenant else None
        return (
            use
            if not tenant or lends is None
            else max(use, picture.guaranteed(tenant, key) - lends)
        )
