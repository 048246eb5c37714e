"""Gangs that keep each other's pods from being made, under the real Job controller and quota."""

import signal

import pytest

from support.kube.cluster import GPU, node, path_of
from support.kube.jobs import (
    failures,
    job,
    names_of,
    pods_of,
    suspension,
    wait_for_pods,
    was_suspended,
)
from support.kube.plane import wait_for
from support.kube.scheduler import priority_class, thing, wait_for_event

GPUS = f"requests.{GPU}"


@pytest.fixture(autouse=True)
def nodes(cluster, controllers, kubelet):
    cluster.create(node("n1"), node("n2"), priority_class("high", 9))


def _limit(cluster):
    cluster.create(thing("ResourceQuota", "gpus", spec={"hard": {GPUS: "12"}}))
    wait_for(lambda: cluster.get("ResourceQuota", "gpus")["status"].get("used"))


def _deadlock(cluster, **second):
    """Each of two Jobs gets 6 of its 8 pods, as it may if they are applied together."""
    _limit(cluster)
    cluster.create(job("first", 8, backoffLimit=0, parallelism=6))
    wait_for_pods(cluster, "first", 6, "Pending")
    cluster.create(job("second", 8, backoffLimit=0, **second))
    wait_for_pods(cluster, "second", 6, "Pending")
    cluster.patch("Job", "first", {"spec": {"parallelism": 8}})


def _finish(cluster, kubelet, name):
    for each in wait_for_pods(cluster, name, 8):
        kubelet.finish(each)


def test_the_more_urgent_gang_becomes_whole_and_then_the_other(cluster, scheduler, kubelet):
    _deadlock(cluster, pods={"priorityClassName": "high"})
    scheduler.start()
    wait_for_pods(cluster, "second", 8)
    said = wait_for_event(cluster, "QuotaDeadlock", "first")
    assert "default/Job/second" in said
    assert "ResourceQuota default/gpus" in said
    wait_for_pods(cluster, "first", 4, "Pending")
    assert suspension(cluster, "first") == (False, None)
    _finish(cluster, kubelet, "second")
    wait_for_pods(cluster, "first", 8)
    assert (failures(cluster, "first"), was_suspended(cluster, "second")) == (0, False)


def test_a_job_of_kueues_is_left_alone_so_the_other_gives_way(cluster, scheduler):
    _deadlock(cluster)
    mark = {"metadata": {"labels": {"admitted": "yes"}}}
    cluster.request("PATCH", path_of("Job", "second"), mark, query={"fieldManager": "kueue"})
    scheduler.start()
    wait_for_pods(cluster, "second", 8)
    assert (was_suspended(cluster, "first"), was_suspended(cluster, "second")) == (True, False)


def test_a_crash_leaves_nothing_suspended(cluster, scheduler):
    _deadlock(cluster)
    scheduler.start()
    wait_for(lambda: suspension(cluster, "second") == (True, "quota"))
    scheduler.stop(signal.SIGKILL)
    wait_for(lambda: not pods_of(cluster, "second"))
    assert suspension(cluster, "second") == (True, "quota")
    cluster.free_lease()
    scheduler.start()
    wait_for(lambda: suspension(cluster, "second") == (False, None))
    assert failures(cluster, "second") == 0


def test_a_sweep_of_jobs_that_are_applied_together_all_run(cluster, scheduler, kubelet):
    names = {"a", "b", "c", "d"}
    _limit(cluster)
    scheduler.start()
    cluster.create_many(job(name, 8, backoffLimit=0) for name in names)
    while names:
        whole = lambda: [n for n in names if len(names_of(cluster, n, "Running")) == 8]  # noqa: E731
        (name,) = wait_for(whole, f"one of {names} to run", 180)
        _finish(cluster, kubelet, name)
        names.remove(name)
        assert failures(cluster, name) == 0
