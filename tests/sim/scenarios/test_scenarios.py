"""The built-in scenarios are what docs/scenarios.md says. No scheduler runs here."""

from collections import Counter
from functools import cache
from hashlib import sha256
from statistics import median

import pytest

from apportion.sim.record import held_by
from apportion.sim.scenarios.built_in import BUILT_IN
from apportion.sim.scenarios.parts import GPU, HOUR
from apportion.spec.model.amounts import total
from apportion.spec.model.constraints import ZONE
from support.paths import ROOT

SEEDS = range(5)
DIGESTS = {
    "gpu-rush": "c1a28dcbe527",
    "flood": "df3360d5ea24",
    "large-gangs": "8c075e2353b5",
    "five-pods": "01d37c1621c7",
    "zone-loss": "afb9f2105a7a",
    "hot-policy": "b4d720c85558",
}


@cache
def built(name, seed=0):
    return BUILT_IN[name].build(seed)


def of_class(scenario, name):
    return [job for job in scenario.workload.jobs if job.class_name == name]


def capacity(scenario):
    return total(node.allocatable for node in scenario.cluster.nodes.values())


def load(scenario, jobs, by=None):
    """The part of the GPUs that would serve these jobs up to a time, if none of them waited."""
    by = by or scenario.until
    asked = sum(held_by(job)[GPU] * max(0, min(job.duration, by - job.submit)) for job in jobs)
    return asked / (capacity(scenario)[GPU] * by)


def digest(scenario):
    rows = [
        (j.name, j.tenant, j.submit, j.duration, j.tasks, j.request, j.max_runtime, j.failures)
        for j in scenario.workload.jobs
    ]
    return sha256(repr(rows).encode()).hexdigest()[:12]


def test_a_seed_always_gives_the_same_jobs():
    assert {name: digest(built(name)) for name in BUILT_IN} == DIGESTS
    assert all(digest(built(name, 1)) != DIGESTS[name] for name in BUILT_IN)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_job_could_run_to_its_end(name):
    scenario = built(name)
    jobs, nodes = scenario.workload.jobs, scenario.cluster.nodes
    assert 200 <= len({job.name for job in jobs}) == len(jobs) <= 2500
    assert [job.submit for job in jobs] == sorted(job.submit for job in jobs)
    assert jobs[-1].submit < scenario.until
    assert all(node.labels["kubernetes.io/hostname"] == key for key, node in nodes.items())
    room = nodes["node-01"].allocatable
    assert room["pods"] == 110
    for policy in (scenario.policy, *(change.policy for change in scenario.changes)):
        for job in jobs:
            tenant, terms = policy.tenants[job.tenant], policy.classes[job.class_name]
            assert job.class_name in (tenant.classes or policy.classes)
            assert job.tasks <= len(nodes)
            assert all(0 < amount <= room[key] for key, amount in job.request.items())
            assert all(held_by(job).get(key, 0) <= most for key, most in tenant.limit.items())
            assert all(job.duration < most for most in (job.max_runtime, terms.max_runtime) if most)


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_is_documented(name):
    assert f"## `{name}`" in (ROOT / "docs/scenarios.md").read_text()


def test_run_times_have_a_heavy_tail_and_users_ask_for_too_much():
    jobs = built("gpu-rush").workload.jobs
    durations = sorted(job.duration for job in jobs)
    assert median(durations) == pytest.approx(HOUR, rel=0.1)
    assert sum(durations[-len(jobs) // 10 :]) > sum(durations) / 3
    assert 2 < median(job.max_runtime / job.duration for job in jobs) < 3


@pytest.mark.parametrize("seed", SEEDS)
def test_in_the_gpu_rush_equal_tenants_all_want_more_than_a_share_throughout(seed):
    scenario = built("gpu-rush", seed)
    tenants, jobs = scenario.policy.tenants, scenario.workload.jobs
    assert {tenant.weight for tenant in tenants.values()} == {1}
    assert max(held_by(job)[GPU] for job in jobs) * 16 == capacity(scenario)[GPU] / len(tenants)
    for hour in range(1, 9):
        loads = [load(scenario, [j for j in jobs if j.tenant == t], hour * HOUR) for t in tenants]
        assert min(loads) > 1 / len(tenants)
    assert max(loads) > 1.3 * min(loads)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_flood_passes_its_queue_limit_while_the_others_stay_below_their_guarantees(seed):
    scenario = built("flood", seed)
    for name, tenant in scenario.policy.tenants.items():
        jobs = [job for job in scenario.workload.jobs if job.tenant == name]
        if name == "automl":
            assert len(jobs) > 4 * tenant.max_pending
        else:
            assert load(scenario, jobs) * capacity(scenario)[GPU] < 0.75 * tenant.guarantee[GPU]


@pytest.mark.parametrize("seed", SEEDS)
def test_large_gangs_meet_a_steady_stream_of_their_own_priority(seed):
    scenario = built("large-gangs", seed)
    assert {terms.priority for terms in scenario.policy.classes.values()} == {1000}
    gangs = [held_by(job)[GPU] for job in of_class(scenario, "gang")]
    assert len(gangs) == 8
    assert set(gangs) <= {32, 64}
    assert 0.75 < load(scenario, of_class(scenario, "batch") + of_class(scenario, "short")) < 1


def test_five_pods_a_tenant_are_more_than_the_cluster_holds():
    scenario = built("five-pods")
    assert scenario.until == 24 * HOUR
    assert all(j.request == {"cpu": 8000, "memory": 32 * 2**30} for j in scenario.workload.jobs)
    assert [tenant.limit for tenant in scenario.policy.tenants.values()] == [{"pods": 5}] * 10
    assert capacity(scenario)["cpu"] == 40 * 8000


def test_one_zone_of_three_is_lost_under_75_workers():
    scenario = built("zone-loss")
    nodes, (outage,) = scenario.cluster.nodes, scenario.outages
    assert Counter(node.labels[ZONE] for node in nodes.values()) == {"a": 8, "b": 8, "c": 8}
    assert [nodes[name].labels[ZONE] for name in outage.nodes] == ["c"] * 8
    workers = of_class(scenario, "worker")
    assert len(workers) == 75
    (spread,) = workers[0].constraints.spread
    assert spread.topology_key == ZONE
    assert spread.tasks.matches("platform", {"apportion/class": "worker"})
    assert not spread.tasks.matches("billing", {"apportion/class": "batch"})


@pytest.mark.parametrize("seed", SEEDS)
def test_urgent_bursts_meet_a_cluster_that_training_fills(seed):
    scenario = built("hot-policy", seed)
    assert list(Counter(job.submit for job in of_class(scenario, "urgent")).values()) == [12] * 16
    assert load(scenario, of_class(scenario, "training")) > 0.8


def test_the_hot_change_raises_a_weight_and_sets_a_limit():
    scenario = built("hot-policy")
    (change,) = scenario.changes
    before, after = scenario.policy.tenants, change.policy.tenants
    assert (before["language"].weight, after["language"].weight) == (1, 2)
    assert (before["vision"].limit, after["vision"].limit) == ({}, {GPU: 32})
