"""Built-in scenarios in which the cluster or its policy changes under running work."""

from msgspec.structs import replace

from apportion.adapters.policy.load import parse_policy
from apportion.sim.scenarios.parts import (
    CPU_NODE,
    GPU_NODE,
    HOUR,
    MINUTE,
    JobTemplate,
    Size,
    Stream,
    cluster,
    cpus,
    gpus,
    workload,
)
from apportion.sim.scenarios.scenario import Outage, PolicyChange, Scenario
from apportion.spec.model.constraints import ZONE, Constraints, Requirement, Spread, TaskSelector
from apportion.spec.model.workload import Submission

# The guarantees add up to less than two zones hold.
_ZONE_LOSS = """
version: 1
victim_cost: work
restart_rate: 20/1m
classes:
  worker: {priority: 100000, preemptible: false}
  batch: {priority: 1000, max_runtime: 6h, retries: 3, retry_delay: 30s, max_retry_delay: 10m}
tenants:
  platform: {guarantee: {cpu: 300}}
  analytics: &team {guarantee: {cpu: 100}, classes: [batch], retry_budget: 100/1h}
  billing: *team
"""


def zone_loss(seed: int) -> Scenario:
    until, facts = 8 * HOUR, cluster(24, CPU_NODE, zones=("a", "b", "c"))
    workers = TaskSelector(None, (Requirement("apportion/class", "In", ("worker",)),))
    worker = Submission(
        name="worker",
        tenant="platform",
        class_name="worker",
        submit=0,
        duration=None,
        request=cpus(4),
        # A zone of dead nodes must not count as the emptiest, or no worker could move.
        constraints=Constraints(spread=(Spread(workers, ZONE, honours_taints=True),)),
    )
    sizes = (Size(30, cpus(2)), Size(35, cpus(4)), Size(25, cpus(8)), Size(10, cpus(16)))
    batch = JobTemplate(
        class_name="batch", sizes=sizes, median=30 * MINUTE, longest=4 * HOUR, failing=3
    )
    streams = [
        Stream("analytics", batch, 400, 0, until),
        Stream("billing", batch, 200, 0, until),
        Stream("billing", replace(batch, repeatable=False), 40, 0, until),
    ]
    lost = tuple(name for name, node in facts.nodes.items() if node.labels[ZONE] == "c")
    return Scenario(
        workload=workload(seed, streams, [worker] * 75),
        cluster=facts,
        policy=parse_policy(_ZONE_LOSS),
        outages=(Outage(3 * HOUR, lost, 2 * HOUR),),
        until=until,
    )


# No guarantees and nothing that yields, so that every eviction is for an urgent job.
_HOT_POLICY = """
version: 1
versioned: true
aging: 2h
victim_cost: work
classes:
  urgent: {priority: 100000, preemptible: false, max_runtime: 2h}
  training: {priority: 1000, preempts: false, max_runtime: 1d}
tenants:
  serving: {class_limits: {urgent: {nvidia.com/gpu: 48}}}
  speech: {classes: [training]}
"""
_BEFORE = """\
  language: {classes: [training]}
  vision: {classes: [training]}
"""
_AFTER = """\
  language: {classes: [training], weight: 2}
  vision: {classes: [training], limit: {nvidia.com/gpu: 32}}
"""


def hot_policy(seed: int) -> Scenario:
    until = 24 * HOUR
    sizes = (
        Size(40, gpus(1)),
        Size(25, gpus(2)),
        Size(20, gpus(4)),
        Size(12, gpus(8)),
        Size(3, gpus(8), tasks=2),
    )
    training = JobTemplate(
        class_name="training", sizes=sizes, median=90 * MINUTE, longest=16 * HOUR
    )
    replicas = (Size(50, gpus(1)), Size(30, gpus(2)), Size(20, gpus(4)))
    urgent = JobTemplate(
        class_name="urgent", sizes=replicas, median=15 * MINUTE, longest=90 * MINUTE
    )
    streams = [Stream("serving", urgent, 192, 2 * HOUR, until - HOUR, burst=12)]
    for tenant, kind, jobs in (
        ("language", replace(training, checkpoint=HOUR), 120),
        ("speech", training, 70),
        ("vision", training, 150),
    ):
        streams += [Stream(tenant, kind, 14, 0, 30 * MINUTE), Stream(tenant, kind, jobs, 0, until)]
    return Scenario(
        workload=workload(seed, streams),
        cluster=cluster(16, GPU_NODE),
        policy=parse_policy(_HOT_POLICY + _BEFORE),
        changes=(PolicyChange(12 * HOUR, parse_policy(_HOT_POLICY + _AFTER)),),
        until=until,
    )
