"""How long the default policy check of `apportion.api.testing` takes, small and large."""

import time

from apportion import api
from apportion.api.testing import Check, View

GPU = "nvidia.com/gpu"


def inputs(nodes: int, teams: int) -> tuple[api.Policy, api.Cluster]:
    """Teams in tens under their organisations, with guarantees that share out the cluster."""
    share = 8 * nodes // teams
    lines = ["version: 1", "aging: 30m", "classes:", "  urgent: {priority: 9, max_runtime: 1h}"]
    lines += ["  batch: {priority: 0, yields: true, term: 10m}", "tenants:"]
    lines += [f"  org{n}: {{namespaces: []}}" for n in range(-(-teams // 10))]
    amounts = f"guarantee: {{{GPU}: {share}}}, limit: {{{GPU}: {4 * share}}}"
    lines += [f"  team{n}: {{parent: org{n // 10}, {amounts}}}" for n in range(teams)]
    status = {"allocatable": {"cpu": 64, "memory": "512Gi", GPU: 8, "pods": 110}}
    objects = [
        {"apiVersion": "v1", "kind": "Node", "metadata": {"name": f"n{n}"}, "status": status}
        for n in range(nodes)
    ]
    return api.parse_policy("\n".join(lines)), api.cluster_from_objects(objects)


def no_job_evicts_itself(view: View) -> bool:
    return all(each.victim.name != each.for_job.name for each in view.evictions)


if __name__ == "__main__":
    for size in ((4, 4), (500, 200)):
        policy, cluster = inputs(*size)
        wall, cpu = time.monotonic(), time.process_time()
        Check().policy(policy, cluster, no_job_evicts_itself)
        wall, cpu = time.monotonic() - wall, time.process_time() - cpu
        print(f"{size[0]} nodes, {size[1]} tenants: {wall:.1f} s, {cpu:.1f} s of CPU")
