"""Built-in scenarios in which tenants compete for a cluster that stays as it is."""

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
from apportion.sim.scenarios.scenario import Scenario

_SMALL = (Size(65, gpus(1)), Size(25, gpus(2)), Size(10, gpus(4)))
_ONE_GPU = (Size(100, gpus(1)),)

# No guarantees, so that the shares are the order's doing. It sets no `aging`: every queue only
# grows, so every lane would always be taken, and first come would displace fair share.
_GPU_RUSH = """
version: 1
half_life: 4h
classes:
  training: {priority: 1000, max_runtime: 12h, checkpoint: 30m}
tenants:
  language: {weight: 1}
  robotics: {weight: 1}
  speech: {weight: 1}
  vision: {weight: 1}
"""


def gpu_rush(seed: int) -> Scenario:
    until = 8 * HOUR
    training = JobTemplate(class_name="training", sizes=_SMALL, median=HOUR, longest=10 * HOUR)
    # About 180 of these jobs use up a quarter of the cluster for the whole run.
    demand = {"language": 450, "robotics": 240, "speech": 290, "vision": 360}
    opening = [Stream(tenant, training, 70, 0, 10 * MINUTE, burst=5) for tenant in demand]
    steady = [Stream(tenant, training, jobs, 0, until) for tenant, jobs in demand.items()]
    return Scenario(
        workload=workload(seed, opening + steady),
        cluster=cluster(32, GPU_NODE),
        policy=parse_policy(_GPU_RUSH),
        until=until,
    )


_FLOOD = """
version: 1
half_life: 4h
borrow_for: 1h
victim_cost: work
classes:
  notebook: {priority: 10000, preemptible: false, max_runtime: 4h, headroom: {nvidia.com/gpu: 4}}
  batch: {priority: 1000, max_runtime: 8h, cooldown: 10m}
tenants:
  automl: &team {guarantee: {nvidia.com/gpu: 32}, max_pending: 400, submit_rate: 200/10m}
  robotics: *team
  speech: *team
  vision: *team
"""


def flood(seed: int) -> Scenario:
    until = 10 * HOUR
    trial = JobTemplate(class_name="batch", sizes=_ONE_GPU, median=15 * MINUTE, longest=4 * HOUR)
    batch = JobTemplate(class_name="batch", sizes=_SMALL, median=30 * MINUTE, longest=6 * HOUR)
    notebook = JobTemplate(
        class_name="notebook", sizes=_ONE_GPU, median=30 * MINUTE, longest=3 * HOUR, estimates=False
    )
    streams = [Stream("automl", trial, 1800, 2 * HOUR, 4 * HOUR, burst=50)]
    for tenant in ("robotics", "speech", "vision"):
        streams += [Stream(tenant, batch, 100, 0, until), Stream(tenant, notebook, 20, 0, until)]
    return Scenario(
        workload=workload(seed, streams),
        cluster=cluster(16, GPU_NODE),
        policy=parse_policy(_FLOOD),
        until=until,
    )


# One priority, so nothing preempts. Small jobs find room by themselves and need no promise.
_LARGE_GANGS = """
version: 1
aging: 30m
victim_cost: work
classes:
  gang: {priority: 1000, max_runtime: 6h, checkpoint: 30m}
  batch: {priority: 1000, yields: true, term: 30m, checkpoint: 15m, claims: false}
  short: {priority: 1000, max_runtime: 1h, claims: false}
tenants:
  pretraining: {classes: [gang]}
  speech: {classes: [batch, short]}
  vision: {classes: [batch, short]}
"""


def large_gangs(seed: int) -> Scenario:
    until = 24 * HOUR
    whole_nodes = (Size(60, gpus(8), tasks=4), Size(40, gpus(8), tasks=8))
    gang = JobTemplate(class_name="gang", sizes=whole_nodes, median=HOUR, longest=4 * HOUR)
    batch = JobTemplate(
        class_name="batch", sizes=_SMALL, median=45 * MINUTE, longest=12 * HOUR, estimates=False
    )
    short = JobTemplate(class_name="short", sizes=_SMALL, median=15 * MINUTE, longest=45 * MINUTE)
    streams = [Stream("pretraining", gang, 8, HOUR, 20 * HOUR)]
    for tenant in ("speech", "vision"):
        streams += [
            Stream(tenant, batch, 30, 0, 10 * MINUTE, burst=5),
            Stream(tenant, batch, 520, 0, until),
            Stream(tenant, short, 250, 0, until),
        ]
    return Scenario(
        workload=workload(seed, streams),
        cluster=cluster(16, GPU_NODE),
        policy=parse_policy(_LARGE_GANGS),
        until=until,
    )


_FIVE_PODS = """
version: 1
half_life: 6h
victim_cost: work
classes:
  pipeline: {priority: 1000, min_runtime: 10m, max_runtime: 12h, retries: 2, retry_delay: 30s}
tenants:
  team-0: &team {guarantee: {cpu: 32, memory: 128Gi}, limit: {pods: 5}}
""" + "".join(f"  team-{number}: *team\n" for number in range(1, 10))


def five_pods(seed: int) -> Scenario:
    until, policy = 24 * HOUR, parse_policy(_FIVE_PODS)
    pod = JobTemplate(
        class_name="pipeline", sizes=(Size(100, cpus(8)),), median=HOUR, longest=8 * HOUR, failing=3
    )
    streams = [Stream(tenant, pod, 5, 0, 5 * MINUTE, burst=5) for tenant in policy.tenants]
    streams += [Stream(tenant, pod, 50, 0, until, burst=5) for tenant in policy.tenants]
    return Scenario(
        workload=workload(seed, streams), cluster=cluster(10, CPU_NODE), policy=policy, until=until
    )
