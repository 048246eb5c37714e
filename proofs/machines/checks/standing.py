"""Rules 2, 5 and 8 as they are written, worked out from nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from msgspec.structs import replace

from apportion.core.state.nodes import is_schedulable
from apportion.proofs.machines.checks.picture import PARTS, Picture
from apportion.proofs.machines.checks.shares import FairShares, judged_by
from apportion.spec.model.amounts import is_device, split_pool
from apportion.spec.model.cluster import Task
from apportion.spec.model.events import EvictionReason

_BESIDE = " beside "  # "cpu beside KEY" is the CPU that the devices under KEY bring, in PARTS.


class Seat(NamedTuple):
    task: Task
    job: Sequence[Task]
    path: list[str]  # From the tenant whose guarantee holds the job, upwards. Empty if none does.
    in_share: bool = True  # Every job is, without `evict_for_share`.


class Standing:
    """Every task that it is given has its node."""

    def __init__(self, picture: Picture) -> None:
        self._picture = picture
        self.keys = {key for name in picture.policy.tenants for key in picture.guarantee(name)}
        rooms = (node.allocatable for node in picture.nodes.values())
        self.brought = {
            f"{resource}{_BESIDE}{key}"
            for resource, key in product(set().union(*rooms), self.keys)
            if is_device(split_pool(key)[0]) and not is_device(resource)
        }
        self.seats: dict[str, Seat] = {}
        self._loads: dict[tuple[str, str | None], Counter[str]] = {}
        self._core_of: dict[str, list[Task]] = {}  # For each running extra that is bound to one.
        self._cores: dict[str | None, Seat] = {}  # By gang.
        jobs = [job for _, job in sorted(self._running_jobs())]
        self._shares = None
        if picture.policy.evict_for_share:
            self._shares = FairShares(picture, [*jobs, *self._other_demand()])
        self._used: dict[str, Counter[str]] = defaultdict(Counter)  # By tenant, as shares count.
        for job in jobs if self._shares else ():
            self._used[picture.tenant(job[0])] += judged_by(job)
        self._settle([(job, picture.path(job[0])) for job in jobs])
        self._running = list({id(seat.job): seat for seat in self.seats.values()}.values())
        for seat in self._running:
            if 1 < len(seat.job) == picture.gangs.get(seat.task.gang or ""):
                self._cores[seat.task.gang] = seat

    def add(self, seat: Seat) -> None:
        """A job that starts. The first of its gang to do so completes the quorum."""
        self.seats |= {task.name: Seat(task, seat.job, seat.path) for task in seat.job}
        if (self._picture.gangs.get(seat.task.gang or "") or 0) > 1:
            self._cores.setdefault(seat.task.gang, seat)

    def _settle(self, jobs: list[tuple[list[Task], list[str]]]) -> None:
        picture, shares = self._picture, self._shares
        taken: dict[str, Counter[str]] = defaultdict(Counter)
        for depth in range(max((len(path) for _, path in jobs), default=0), -1, -1):
            turns = []
            for job, path in jobs:
                own = 0 < depth == len(path)
                firm = not all(map(picture.is_preemptible, job))
                core = self._core_of.get(job[0].name, job)
                spared = own and self._may_opt_out(job) and self._may_opt_out(core)
                turns += [((not firm, not (firm or spared)), job, path, own or firm)]
            turns.sort(key=lambda turn: turn[0])
            for in_share, (_, job, path, is_exempt) in product((True, False), turns):
                if job[0].name in self.seats or depth > len(path) or not (shares or in_share):
                    continue
                above, tenant = path[len(path) - depth :], picture.tenant(job[0])
                counts = shares and in_share
                if shares and counts and not (is_exempt or shares.hold(job, taken[tenant], tenant)):
                    continue
                ahead = self._core_of.get(job[0].name)
                is_behind = ahead and ahead[0].name not in self.seats
                if ahead and is_behind and (not above or self._asks(ahead)):
                    continue
                if not above or self._has_room(above[0], job):
                    self.seats |= {task.name: Seat(task, job, above, in_share) for task in job}
                    taken[tenant].update(judged_by(job) if counts else ())

    def _other_demand(self) -> Iterator[list[Task]]:
        """The jobs that wait, and the victims that will."""
        picture = self._picture
        yield from ([task] for task, _ in picture.bound() if task.terminating and task.evicted)
        for job in picture.waiting_jobs():
            if all(picture.may_use_class(t, picture.admitting(t)) for t in job):
                yield job

    def _running_jobs(self) -> Iterator[tuple[tuple[object, ...], list[Task]]]:
        picture = self._picture
        for members in picture.units():
            running, quorum = picture.split(members)[0], picture.quorum(members)
            if core := running[:quorum]:
                yield (ahead := self._turn(core, members[0])), core
            for task in running[quorum:]:
                turn = self._turn([task], task)
                if quorum > 1 and picture.is_preemptible(task):
                    self._core_of[task.name], turn = core, max(turn, (*ahead, task.name))
                yield turn, [task]

    def _turn(self, job: Sequence[Task], oldest: Task) -> tuple[Any, ...]:
        lasting, name = self.is_permanent(job), min(task.name for task in job)
        first = (0, min(task.started or 0 for task in job)) if lasting else (1, 0)
        preemptible = all(map(self._picture.is_preemptible, job))
        return first, preemptible, -self.priority(job), oldest.created, name

    def _asks(self, job: Sequence[Task]) -> bool:
        strands = any(self.load(job, key) >= PARTS for key in self.brought)
        return strands or any(self.load(job, key) for key in self.keys)

    def is_preemptible(self, seat: Seat) -> bool:
        """Its own mark spares a job only while its own tenant's guarantee holds it."""
        spared = self.is_held(seat) and self._may_opt_out(seat.job)
        return not spared and all(map(self._picture.is_preemptible, seat.job))

    def _may_opt_out(self, job: Sequence[Task]) -> bool:
        """Not where a part of its tenant's guarantee is a child's."""
        picture = self._picture
        below = picture.children(picture.tenant(job[0]))
        return any(task.opts_out for task in job) and not any(map(picture.guarantee, below))

    def is_held(self, seat: Seat) -> bool:
        return bool(seat.path) and seat.path == self._picture.path(seat.task)

    def priority(self, job: Sequence[Task]) -> int:
        return max(self._picture.rank(task).priority for task in job)

    def is_permanent(self, job: Sequence[Task]) -> bool:
        p = self._picture
        is_shielded = any(not (p.is_preemptible(task) or p.is_system(task)) for task in job)
        return is_shielded and not all(p.terms(task).max_runtime for task in job)

    @property
    def tasks(self) -> list[Task]:
        return [seat.task for seat in self.seats.values()]

    def load(self, tasks: Sequence[Task], key: str) -> int:
        if key in self.keys or key in self.brought:
            return sum(self._load(task)[key] for task in tasks)
        return sum(self._picture.counted(task.request, key, task.node or "") for task in tasks)

    def _load(self, task: Task) -> Counter[str]:
        if (known := self._loads.get((task.name, task.node))) is not None:
            return known
        picture, node = self._picture, task.node or ""
        load = Counter({key: picture.counted(task.request, key, node) for key in self.keys})
        worth = {} if picture.is_system(task) else picture.worth(task)
        nearest = next(filter(None, map(picture.guarantee, picture.path(task))), {})
        listed = {key.partition("@")[0] for key in nearest}
        for ((device, resource), parts), key in product(worth.items(), self.keys):
            others = (n for (d, r), n in worth.items() if d == device and r not in listed)
            weight = max(parts, task.request.get(device, 0) * PARTS, *others)
            load[f"{resource}{_BESIDE}{key}"] += picture.counted({device: weight}, key, node)
        return self._loads.setdefault((task.name, task.node), +load)

    def sizes(self, tenant: str) -> dict[str, int]:
        """Its guarantee, and less than one more device's worth of what that does not list."""
        own, sizes = self._picture.guarantee(tenant), {}
        for each in self.brought:
            resource, _, key = each.partition(_BESIDE)
            if key in own and not self._picture.guaranteed(tenant, resource):
                sizes[each] = (own[key] + 1) * PARTS - 1
        return {**own, **sizes}

    def room(self, tenant: str, key: str) -> int:
        held = [seat.task for seat in self.seats.values() if tenant in seat.path]
        return self.sizes(tenant).get(key, 0) - self.load(held, key)

    def _has_room(self, tenant: str, job: Sequence[Task]) -> bool:
        own = self._picture.guarantee(tenant)
        devices = set(filter(is_device, (split_pool(key)[0] for key in self.keys)))
        asked = {key: n for key in self.sizes(tenant) if (n := self.load(job, key))}
        return (
            bool(asked.keys() & own.keys())
            and all(n <= self.room(tenant, key) for key, n in asked.items())
            and all(
                any(split_pool(key)[0] == device and self.load([task], key) for key in own)
                for task in job
                for device in devices & task.request.keys()
            )
        )

    def seat_for(self, job: Sequence[Task]) -> Seat:
        """A waiting job displaces nobody, and stands above no core that asks for the same."""
        path = self._picture.path(job[0])
        waiting = self._picture.tasks[job[0].name]
        core = self._cores.get(waiting.gang) if self._picture.is_preemptible(waiting) else None
        while path and (
            not self._has_room(path[0], job)
            or (core and len(core.path) < len(path) and self._asks(core.job))
        ):
            del path[0]
        return Seat(job[0], job, path)

    def possible_seats(self, job: Sequence[Task]) -> list[Seat]:
        """Of a waiting job, on its own nodes if it has any, and wholly on each other node."""
        places = ([replace(task, node=node) for task in job] for node in self._picture.nodes)
        return [self.seat_for(each) for each in (job, *places) if each[0].node]

    def borrows(self, seat: Seat) -> bool:
        is_exempt = self.is_held(seat) or self._picture.is_system(seat.job[0])
        return not is_exempt and any(map(self._load, seat.job))

    def is_guaranteed(self, seat: Seat, towards: Task) -> bool:
        return bool(seat.path) and seat.path[0] not in self._picture.path(towards)

    def right(self, taker: Seat, victim: Seat) -> EvictionReason | None:
        picture, said = self._picture, partial(self._picture.inherited, taker.task)
        ours, theirs = picture.waits_at(taker.job), self.priority(victim.job)
        preempts = all(picture.rank(task).preempts for task in taker.job)
        if (len(victim.path), victim.in_share) > (len(taker.path), self._is_in_share(taker, ours)):
            return None
        if picture.tenant(taker.task) == picture.tenant(victim.task):
            is_newer = ours == theirs and self._age(victim.job) > self._age(taker.job)
            lower = ours > theirs or (is_newer and said("preempts_own") == "lower_or_newer")
            legal = preempts and lower and said("preempts_own") != "never"
            return EvictionReason.PRIORITY if legal else None
        if self.is_guaranteed(victim, taker.task):
            return None
        takes_back = {"never": False, "lower": ours > theirs}.get(said("reclaims"), True)
        if self.is_guaranteed(taker, victim.task):
            if any(self.load(self._with_gang(victim), key) for key in self.sizes(taker.path[0])):
                return EvictionReason.RECLAIM if takes_back else None
            may = takes_back
        else:
            most = said("max_victim_priority")
            may = said("preempts_while_borrowing") is not False and (most is None or theirs <= most)
        if may and preempts and ours > theirs and picture.policy.priority_scope == "global":
            return EvictionReason.PRIORITY
        tenant, shared = picture.tenant(taker.task), judged_by(taker.job) & judged_by(victim.job)
        is_owed = self._shares and self._shares.hold(taker.job, self._used[tenant], tenant)
        legal = bool(is_owed and shared) and takes_back and not victim.in_share
        return EvictionReason.FAIR_SHARE if legal else None

    def _with_gang(self, seat: Seat) -> Sequence[Task]:
        gang = seat.task.gang
        if not gang or (self._picture.gangs.get(gang) or 1) < 2:
            return seat.job
        return [task for each in self._running if each.task.gang == gang for task in each.job]

    def _is_in_share(self, taker: Seat, priority: int) -> bool:
        """Beside those of its tenant's jobs that would certainly take up the share before it."""
        if not self._shares or self.is_held(taker):
            return True
        tenant, ahead = self._picture.tenant(taker.task), Counter[str]()
        for seat in self._running:
            is_ahead = len(seat.path) > len(taker.path) or self.priority(seat.job) > priority
            if is_ahead and seat.in_share and self._picture.tenant(seat.task) == tenant:
                ahead += judged_by(seat.job)
        return self._shares.hold(taker.job, ahead, tenant)

    def _age(self, job: Sequence[Task]) -> int:
        """Only a job of several tasks is surely as old as its gang, but a single one may be."""
        task, tasks = job[0], self._picture.tasks.values()
        mates = [t for t in tasks if task.gang and t.gang == task.gang and not t.terminating]
        is_victim = self._picture.tasks[task.name].node is not None
        return min(t.created or 0 for t in (job if is_victim else (*job, *mates)))

    def borrowed_for_good(self, key: str, tenant: str | None = None) -> int:
        """By how much permanent work exceeds what is guaranteed to nobody, here and below."""
        picture, below = self._picture, self._picture.children(tenant)
        lasting = [
            task
            for task, job, path, _ in self.seats.values()
            if next(iter(path), None) == tenant and (not tenant or key in self.sizes(tenant))
            if self.is_permanent(job)
            or (not tenant and picture.is_system(job[0]) and self._is_open(job[0].node or ""))
        ]
        listed = key.rpartition(_BESIDE)[2]
        own = picture.guaranteed(tenant, listed) if tenant else picture.capacity(listed)
        free = own - sum(picture.guaranteed(child, listed) for child in below)
        free = max(0, free if key == listed else (free + 1) * PARTS - 1)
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
