"""The claims that jobs start: in time, or at all."""

import re
from copy import deepcopy
from functools import cached_property
from math import log1p

from msgspec.structs import replace

from apportion.adapters.kubernetes.load import cluster_from_objects
from apportion.sim.record import held_by
from apportion.spec.model.amounts import CPU, SLOTS, is_bytes, split_pool
from apportion.spec.model.constraints import NODE_NAME, Toleration
from apportion.spec.model.limits import promised
from apportion.spec.model.workload import Submission
from support.adversary.cases import Rules
from support.adversary.clusters import MANY_SLOTS
from support.adversary.moves import ANY_TAINT, LONG, MEMORY, PORT, placement
from support.adversary.targets import Plan, Target, Trial, records_of, tenant_and_class, wait_of
from support.build import GPU

_MOST_TASKS = 16


class _Starts(Target):
    """Its tenant, and those below it, run nothing but the claim's own jobs."""

    tenant: str

    def allowed(self, plan):
        """The longest wait that keeps the claim."""
        raise NotImplementedError

    def benefit_of_doubt(self, plan):
        """How much longer a job is watched before a break counts, if the claim names no time."""
        return 0

    def is_shut_out(self, job, record):
        """Whether the refusal of a job breaks the claim."""
        return True

    def may_move(self, name):
        return not self.rules.is_within(name, self.tenant)

    def traits(self, dice):
        """Short guaranteed jobs may take the room that is kept for it, again and again."""
        if dice.chance(0.85):
            return {}
        shape, duration = dice.pick("scatter", "nodes"), dice.pick(120, 600, 2400)
        stream = {"stream": True, "duration": duration, "when": "after"}
        return {"up_to": "guarantee", "shape": shape, **stream}

    def play(self, plan):
        return self._play(self.rules, plan, thorough=False)

    def confirmed(self, trial):
        trial = self._play(self.rules, trial.plan, thorough=True)
        is_true = trial.broken and not self._is_for_want_of_slots(trial.plan)
        return trial if is_true else Trial(trial.plan, trial.record, 0)

    def _play(self, rules, plan, *, thorough):
        allowed, scale = self.allowed(plan), 5 if thorough else 1
        until = plan.own[0].submit + allowed  # They all come at once.
        until += self.benefit_of_doubt(plan) * thorough
        jobs = plan.jobs(rules, until, 200 * scale)
        record = self.runner.run(rules, jobs, until, awaited=plan.own, passes=600 * scale)
        longest = 0
        for job in records_of(record, plan.own):
            name = job.submission.name
            if job.state == "refused":
                if self.is_shut_out(job, record):
                    return Trial(plan, record, 1, f"{name} is refused: {job.cause}")
            elif (wait := wait_of(job, record)) >= allowed and not job.attempts:
                return Trial(plan, record, 1, f"{name} has not started after {wait}s ({job.cause})")
            else:
                longest = max(longest, min(wait, allowed))
        margin = log1p(longest / rules.policy.tick) / log1p(allowed / rules.policy.tick)
        return Trial(plan, record, 0.9 * margin + 0.1 * _crowding(record, plan.own))

    def _is_for_want_of_slots(self, plan):
        """`verify` assumes that other tenants do not use up the pod slots of a node."""
        objects = deepcopy(self.case.objects)
        for node in (each for each in objects if each["kind"] == "Node"):
            node["status"]["allocatable"][SLOTS] = MANY_SLOTS
        if objects == self.case.objects:
            return False
        roomy = Rules(cluster_from_objects(objects), self.rules.policy)
        alone = Plan(plan.own, ())
        return not any(
            self._play(rules, each, thorough=False).broken
            for rules, each in ((roomy, plan), (self.rules, alone))
        )

    def names(self):
        """Those under which the claim's own jobs may come."""
        return self.rules.names_of(self.tenant) or [self.tenant]

    def tolerations(self, *keys):
        """As `verify` assumes: of taints named after what a job asks for, and the policy's."""
        return [Toleration(key) for key in (*keys, *self.rules.policy.assume_tolerated)]

    def job(self, dice, class_name, request, **fields):
        """It comes just after a pass: early, or when others have waited long enough to claim."""
        policy = self.rules.policy
        aged = (policy.ages_after or 0) + dice.pick(0, 0, 300, 900)
        at = 3 * policy.tick + dice.pick(0, aged)
        return Submission(
            name="own",
            tenant=dice.choice(self.names()),
            class_name=class_name,
            submit=at - at % policy.tick + 1,
            duration=dice.pick(None, LONG),
            request=request,
            **fields,
        )


class Gets(_Starts):
    """One `Coverage` of a guarantee, or of `always_gets`."""

    weight = 4

    def __init__(self, case, result, runner, tenant, coverage):
        super().__init__(case, result, runner)
        self.tenant, self.coverage = tenant, coverage
        self._vertex = self.rules.tree.named[tenant]

    def own(self, dice):
        cover, resource = self.coverage, split_pool(self.coverage.key)[0]
        amount = cover.amount - _private_below(self._vertex, cover.key)
        unit = 1000 if resource == CPU else 2**30 if is_bytes(resource) else 1
        sizes = [unit << n for n in range(12) if unit << n <= min(cover.task_size, amount)]
        if not (sizes and cover.classes and self.names()):
            return None
        size = dice.pick(sizes[-1], sizes[-1], dice.choice(sizes))
        count = min(amount // size, cover.most_tasks or _MOST_TASKS, _MOST_TASKS)
        request = {resource: size}
        if dice.chance(0.75):
            request |= {other: size * each for other, each in cover.beside.items() if each}
        tolerated = self.tolerations(resource, *cover.tolerates)
        rules = placement(self.rules.labels(cover.key), tolerated)
        first = self.job(dice, dice.choice(cover.classes), request, constraints=rules)
        gang = dice.pick(1, count, dice.randint(1, count)) if cover.gangs else 1
        tasks = [min(gang, count - before) for before in range(0, count, gang)]
        return tuple(
            replace(first, name=f"own-{number}", tasks=n)
            for number, n in enumerate(tasks[: self._most_jobs])
        )

    def names(self):
        """It may spread its jobs over several ResourceQuotas, and this does not."""
        names = super().names()
        free = [name for name in names if f"{name}/quota" not in self.rules.cluster.quotas]
        return free if len(names) > 1 or self._vertex.terms.queues else names

    @cached_property
    def _most_jobs(self):
        """To fill its own queue is its own doing."""
        terms = [vertex.terms for vertex in self._vertex.path]
        counts = [each.max_pending for each in terms if each.max_pending is not None]
        counts += (each.submit_rate.count for each in terms if each.submit_rate)
        return max(1, min(counts, default=_MOST_TASKS))

    def allowed(self, plan):
        return 6 * self.rules.longest_time

    def benefit_of_doubt(self, plan):
        stated = sum((move.deadline or 0) + move.grace for move in plan.moves)
        return min(5 * self.allowed(plan) + 3 * stated, LONG // 2)

    def is_shut_out(self, job, record):
        """Not if it could be submitted again later."""
        stuck = [each for each in record.jobs if each.state == "pending" and not each.attempts]
        return len(record.jobs) == 1 or any(
            vertex.terms.max_pending is not None
            and vertex.terms.max_pending
            <= sum(
                self.rules.is_within(each.submission.tenant, vertex.name)
                for each in stuck
                if each.submission.submit <= job.submission.submit
            )
            for vertex in self._vertex.path
        )


class StartsWithin(_Starts):
    weight = 4

    def __init__(self, case, result, runner, expected):
        super().__init__(case, result, runner)
        self.tenant, self._expected = expected.tenant, expected

    def own(self, dice):
        if not self.names():
            return None
        expected = self._expected
        rules = placement((), self.tolerations(*expected.request))
        fields = {"tasks": expected.tasks, "constraints": rules}
        return (self.job(dice, expected.class_name or "", expected.request, **fields),)

    def names(self):
        said = re.search("in the namespace (.*?),", self.result.message)
        rules, written = self.rules, self._expected.class_name or ""
        # A tenant that only groups others runs its jobs through them.
        below = [
            n for n in rules.names if rules.is_within(n, self.tenant) and rules.may_use(n, written)
        ]
        names = rules.names_of(self.tenant) or below
        return [name for name in names if not said or name in said[1].split(" or ")]

    def allowed(self, plan):
        return min(self.result.bound, self._expected.starts_within)


class BoundedWait(_Starts):
    weight = 0.5

    def __init__(self, case, result, runner):
        super().__init__(case, result, runner)
        self.tenant, self._class = tenant_and_class(result.subject)

    @property
    def bound(self):
        return self.result.bound

    def may_move(self, name):
        is_in_its_lane = self.rules.tenant(name).lane == self.rules.tenant(self.tenant).lane
        return super().may_move(name) and not is_in_its_lane

    def traits(self, dice):
        """Work that the pool lets in, and that tries not to leave."""
        yielding = [name for name, terms in self.rules.policy.classes.items() if terms.yields]
        if not yielding or dice.chance(0.5):
            return {"deadline": self.rules.policy.longest_deadline} if dice.chance(0.5) else {}
        shield = dice.pick({"budget": 0}, {"opts_out": True}, {})
        stays = {"duration": None, "deadline": None, "when": "first", "pinned": True}
        return {"class_name": dice.choice(yielding), **stays, **shield}

    def own(self, dice):
        """A job fits if it starts in the pool of an empty cluster."""
        policy = self.rules.policy
        pool = policy.pools.get(policy.bounded_pool, {})
        nodes = [n for n in self.rules.cluster.nodes.values() if pool.items() <= n.labels.items()]
        for _ in range(3 * bool(nodes)):
            room, pin = (node := dice.choice(nodes)).allocatable, {NODE_NAME: node.name}
            request = dice.pick(
                {GPU: room.get(GPU, 1)},
                {GPU: dice.pick(1, 2)},
                {GPU: 1, dice.pick(CPU, MEMORY): room[CPU] // 2000 * 1000},
                {CPU: room[CPU] // 1000 * 1000},
            )
            request |= {MEMORY: room[MEMORY] // 2**31 * 2**30} if MEMORY in request else {}
            tasks = dice.pick(1, 1, len(nodes))
            labels = pin if tasks == 1 and dice.chance(0.3) else {}
            written = self.tolerations(*request)
            ports = [PORT] * dice.chance(0.1)
            job = self.job(dice, self._class, request, tasks=tasks)
            there = replace(job, constraints=placement(pool | labels, written, ports))
            if starts_alone(self.runner, self.rules, there):
                job = dice.pick(there, replace(job, constraints=placement(labels, written, ports)))
                ahead = dice.pick(0, 0, 2) if self.result.per_job_ahead else 0
                return *(replace(job, name=f"ahead-{n}") for n in range(ahead)), job
        return None

    def allowed(self, plan):
        return self.bound + (len(plan.own) - 1) * (self.result.per_job_ahead or 0)

    def is_shut_out(self, job, record):
        """A job that is refused does not wait."""
        return False


class NoLongerWait(BoundedWait):
    """The bound of the old policy holds under the new one, unless a tenant was added."""

    weight = 0.1

    @cached_property
    def bound(self):
        if self.rules.policy.tenants.keys() - self.case.old.policy.tenants.keys():
            return self.result.bound
        return self.case.old_bounds.get(self.result.subject)

    def own(self, dice):
        return None if self.bound is None else super().own(dice)


class KeepsAccess(Target):
    """`no-access-lost`: the least job that could start under the old policy still can."""

    weight = 0.2

    def own(self, dice):
        tenant, class_name = tenant_and_class(self.result.subject)
        if not (names := [n for n in self.rules.names_of(tenant) if self.case.old.tenant(n).lane]):
            return None
        request = dice.pick({GPU: 1}, {GPU: 1}, {CPU: 1}, {MEMORY: 2**20})
        fields = {"name": "own", "submit": 0, "duration": 10, "request": request}
        return (Submission(tenant=dice.choice(names), class_name=class_name, **fields),)

    def may_move(self, name):
        return False

    def play(self, plan):
        (job,) = plan.own
        keys = (*job.request, *self.case.old.policy.assume_tolerated)
        was = replace(job, constraints=placement((), map(Toleration, keys)))
        now = replace(job, constraints=placement((), [ANY_TAINT]), max_runtime=60)
        record = self.runner.run(self.rules, [now], 0)
        if record.jobs[0].attempts or not starts_alone(self.runner, self.case.old, was):
            return Trial(plan, record, 0)
        told = f"own started under the old policy, and does not now ({record.jobs[0].cause})"
        return Trial(plan, record, 1, told)


def starts_alone(runner, rules, job):
    return bool(runner.run(rules, [replace(job, submit=0)], 0, awaited=[job]).jobs[0].attempts)


def _private_below(vertex, key):
    """At least what the tenants below it keep of a key while they are idle."""
    return sum(
        max(0, promised(below.guarantee, lent) - amount)
        for below in vertex.descendants()
        for lent, amount in below.terms.lending_limit.items()
        if split_pool(lent)[0] == split_pool(key)[0]
    )


def _crowding(record, own):
    """The part of what the jobs ask for that others held when they came."""
    at, asked = own[0].submit, own[0].request
    running = [
        held_by(job.submission)
        for job in record.jobs
        if any(attempt.start < at <= attempt.end for attempt in job.attempts)
    ]
    return max(
        sum(held.get(resource, 0) for held in running)
        / max(1, sum(node.allocatable.get(resource, 0) for node in record.nodes.values()))
        for resource in asked
    )
