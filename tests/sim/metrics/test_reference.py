"""The sweeps against a reference that looks at every second of a random record."""

import random
from collections import defaultdict
from fractions import Fraction
from statistics import mean

import pytest

from apportion.sim.metrics import measure
from apportion.sim.record import Attempt, JobRecord, Record
from apportion.sim.scenarios.scenario import Outage, PolicyChange
from apportion.spec.model.cluster import Node
from apportion.spec.model.policy import Policy, TenantPolicy
from apportion.spec.model.workload import Submission

GPU = "nvidia.com/gpu"
END, TICK = 60, 3
TENANTS = "abcd"
NODES = {
    "n0": Node("n0", {GPU: 8, "cpu": 16}),
    "n1": Node("n1", {GPU: 4, "cpu": 16, "pods": 2}),
    "n2": Node("n2", {GPU: 8, "cpu": 8}),
}


def random_policy(rng, parent):
    """`a` and `b` may have a parent; `d` is only a namespace."""
    parents = {"org": None, "a": parent, "b": parent, "c": None}
    return Policy(
        tick=TICK,
        tenants={
            name: TenantPolicy(parent=above, weight=Fraction(rng.randint(1, 4)))
            for name, above in parents.items()
        },
    )


def random_job(rng, index, resources):
    request = {key: amount for key in resources if (amount := rng.choice([0, 1, 1, 2, 4, 9]))}
    tenant, tasks, now = rng.choice(TENANTS), rng.randint(1, 2), rng.randrange(END)
    submission = Submission(
        name=f"j{index}", tenant=tenant, submit=now, duration=None, tasks=tasks, request=request
    )
    job = JobRecord(submission=submission, tenant=tenant)
    while job.state == "pending" and (start := now + rng.choice([0, 3, 10, 30])) < END:
        now = min(END, start + rng.randint(1, 15))
        nodes = tuple(rng.choices(list(NODES), k=tasks))
        job.attempts.append(Attempt(start=start, end=now, nodes=nodes))
        job.state = rng.choice(["pending", "succeeded"])
    return job


def random_record(seed, resources=(GPU, "cpu"), parent="org"):
    rng = random.Random(seed)
    return Record(
        end=END,
        nodes=NODES,
        outages=tuple(
            Outage(rng.randrange(END), (rng.choice(["n1", "n2"]),), rng.choice([None, 5, 20]))
            for _ in range(3)
        ),
        policies=(
            PolicyChange(0, random_policy(rng, parent)),
            PolicyChange(rng.randrange(1, END + 10), random_policy(rng, parent)),
        ),
        jobs=[random_job(rng, index, resources) for index in range(20)],
    )


class Second:
    def __init__(self, record, now):
        self.policy = [each.policy for each in record.policies if each.at <= now][-1]
        down = {
            node
            for outage in record.outages
            if outage.at <= now < outage.at + (outage.duration or END)
            for node in outage.nodes
        }
        self.free = {n: {"pods": 99, **NODES[n].allocatable} for n in NODES if n not in down}
        self.up = {key: sum(free[key] for free in self.free.values()) for key in (GPU, "cpu")}
        self.held = {tenant: defaultdict(int) for tenant in TENANTS}
        self.waiting, self.passed_over = [], set()
        for job in record.jobs:
            nodes = [n for each in job.attempts if each.start <= now < each.end for n in each.nodes]
            over = job.state == "succeeded" and job.attempts[-1].end <= now
            if job.submission.submit <= now and not nodes and not over:
                self.waiting.append(job.submission)
                ends = [each.end for each in job.attempts if each.end <= now]
                starts = [each.start for each in job.attempts if each.start > now]
                if min(starts, default=END) - max(ends, default=job.submission.submit) > TICK:
                    self.passed_over.add(job.tenant)
            for node in nodes:
                for key, amount in {**job.submission.request, "pods": 1}.items():
                    self.held[job.tenant][key] += amount
                    if node in self.free:
                        self.free[node][key] -= amount

    def share(self, tenant):
        return max(self.held[tenant][key] / amount for key, amount in self.up.items())

    def weight(self, name):
        return self.policy.tenants.get(name, TenantPolicy()).weight

    def weighted_shares(self):
        waiting = self.passed_over
        inside = waiting & {"a", "b"}
        top = waiting - inside | ({"org"} if inside else set())
        parts = {name: self.weight(name) / sum(map(self.weight, top)) for name in top}
        for name in inside:
            parts[name] = parts["org"] * self.weight(name) / sum(map(self.weight, inside))
        return {name: self.share(name) / parts[name] for name in waiting}

    def stranded(self):
        def fits(request, room):
            return room.get("pods", 1) > 0 and all(room[key] >= n for key, n in request.items())

        tasks = [
            job.request
            for job in self.waiting
            if GPU in job.request and any(fits(job.request, n.allocatable) for n in NODES.values())
        ]
        return sum(
            max(0, free[GPU])
            for free in self.free.values()
            if tasks and not any(fits(task, free) for task in tasks)
        )

    def entitlement(self, tenant):
        """For one resource and no parents: the water level, by bisection."""
        asked = {name: self.held[name][GPU] for name in TENANTS}
        for job in self.waiting:
            asked[job.tenant] += job.tasks * job.request.get(GPU, 0)
        weights = {name: float(self.weight(name)) for name in TENANTS}
        low, high = 0.0, 100.0
        for _ in range(35):
            level = (low + high) / 2
            given = sum(min(asked[name], level * weights[name]) for name in TENANTS)
            low, high = (level, high) if given <= self.up[GPU] else (low, level)
        return min(asked[tenant], low * weights[tenant]) / self.up[GPU]


def index_of(shares):
    return (max(shares) - min(shares)) / mean(shares) if any(shares) else 0


def near(value):
    return pytest.approx(value, abs=2e-6)


@pytest.mark.parametrize("seed", range(25))
def test_the_sweeps_agree_with_every_second(seed):
    record = random_record(seed)
    run = measure(record, policy=None, scheduler="apportion")
    seconds = [Second(record, now) for now in range(END)]

    up = sum(each.up[GPU] for each in seconds)
    held = sum(held[GPU] for each in seconds for held in each.held.values())
    assert run.utilisation[GPU] == near(held / up)
    assert run.fragmentation == near(sum(each.stranded() for each in seconds) / up)
    for tenant in run.tenants:
        shares = [each.share(tenant.name) for each in seconds]
        assert run.series.shares[tenant.name] == near(shares)
        assert tenant.share == near(mean(shares))
        assert run.series.waiting[tenant.name] == [
            sum(job.tenant == tenant.name for job in each.waiting) for each in seconds
        ]

    contended = [shares for each in seconds if len(shares := each.weighted_shares()) >= 2]
    assert run.fairness_index == near(mean(index_of(each.values()) for each in contended))
    means = [
        mean(each[name] for each in contended if name in each) for name in set().union(*contended)
    ]
    assert run.long_run_fairness_index == near(index_of(means))


@pytest.mark.parametrize("seed", range(10))
def test_entitlement_agrees_with_a_water_level_at_every_second(seed):
    record = random_record(seed, resources=[GPU], parent=None)
    seconds = [Second(record, now) for now in range(END)]
    for tenant in measure(record, policy=None, scheduler="apportion").tenants:
        assert tenant.entitlement == near(mean(each.entitlement(tenant.name) for each in seconds))
