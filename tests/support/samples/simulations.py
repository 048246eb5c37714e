"""Made-up simulations of any size for the page's tests, measured as real ones are."""

from heapq import heapreplace
from random import Random

from apportion.sim.metrics import measure
from apportion.sim.record import Attempt, JobRecord, Record
from apportion.sim.report import Check, Gate, Simulation
from apportion.sim.scenarios.scenario import Outage, PolicyChange
from apportion.spec.model.cluster import Node
from apportion.spec.model.policy import Policy
from apportion.spec.model.workload import Submission

GPU = "nvidia.com/gpu"
GPUS_IN_NODE = 4
MARKUP = "</title></style><img src=x>\"'&amp;{{7*7}}"

FAILED = Check(
    metric="wait.p95", subject="cluster", before=60, after=120, passed=False, message="1m -> 2m"
)
PASSED = Check(
    metric="succeeded", subject="cluster", before=9, after=9, passed=True, message="9 -> 9"
)


def job(tenant, start, end, node="n0", *, name="job", submit=0, request=None):
    submission = Submission(
        name=name, tenant=tenant, submit=submit, duration=end - start, request=request or {GPU: 1}
    )
    attempt = Attempt(start=start, end=end, nodes=(node,), outcome="succeeded")
    return JobRecord(submission=submission, tenant=tenant, state="succeeded", attempts=[attempt])


def run(jobs, nodes=("n0",), *, end=100, outages=(), changes=(), policy=None):
    record = Record(
        end=end,
        nodes={name: Node(name, {GPU: GPUS_IN_NODE, "cpu": 8000}) for name in nodes},
        outages=outages,
        policies=tuple(PolicyChange(at, Policy()) for at in (0, *changes)),
        jobs=jobs,
    )
    return measure(record, policy=policy, scheduler="apportion")


def busy_run(tenants, nodes, jobs, *, prefix="", seed=0):
    """A nearly full cluster in which each job takes the GPU that is free first."""
    random = Random(seed)
    owners = [f"{prefix}team-{index}" for index in range(tenants)]
    weights = [1 / (index + 2) for index in range(tenants)]
    names = [f"{prefix}node-{index}" for index in range(nodes)]
    free = sorted((0, name) for name in names * GPUS_IN_NODE)
    records = []
    for index, tenant in enumerate(random.choices(owners, weights, k=jobs)):
        since, node = free[0]
        start = since + random.randrange(900)
        end = start + random.randrange(60, 7200)
        heapreplace(free, (end, node))
        submit = max(start - int(random.expovariate(1 / 60) * (owners.index(tenant) + 1)), 0)
        records.append(job(tenant, start, end, node, name=f"{prefix}job-{index}", submit=submit))
    end = max(until for until, _ in free)
    outage = Outage(end - 60, tuple(names[:2]))
    policy = f"{prefix}policy-{seed}.yaml"
    return run(records, names, end=end, outages=(outage,), changes=(end // 2,), policy=policy)


def simulation(*runs, checks=None, workload="jobs.csv", notes=()):
    gate = checks and Gate(
        passed=all(check.passed for check in checks),
        checks=checks,
        judged=len(runs) - 1,
        against=0 if len(runs) > 1 else None,
    )
    return Simulation(workload=workload, seed=0, gate=gate, runs=list(runs), notes=notes)
