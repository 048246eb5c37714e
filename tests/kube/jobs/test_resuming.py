"""A job that apportion has suspended does not stay so."""

import pytest

from support.kube.cluster import node, pod
from support.kube.jobs import failures, job, suspension, wait_for_pods
from support.kube.plane import wait_for
from support.kube.scheduler import priority_class

URGENT = pod("urgent", gpus=2, priorityClassName="high")


@pytest.fixture(autouse=True)
def train(cluster, controllers, kubelet):
    cluster.create(priority_class("high", 9), node("n1", gpus=2), job("train", 2))


def test_a_stray_pod_with_its_label_does_not_keep_it_suspended(cluster, scheduler):
    cluster.create(pod("stray", gpus=9, labels={"batch.kubernetes.io/job-name": "train"}))
    scheduler.start()
    wait_for_pods(cluster, "train", 2)
    cluster.create(URGENT)
    wait_for_pods(cluster, "train", 2, "Pending")
    assert suspension(cluster, "train") == (False, None)


def test_the_last_replica_resumes_it_as_it_stops(cluster, scheduler, standby, kubelet):
    scheduler.start()
    standby.launch()
    kubelet.lingering |= wait_for_pods(cluster, "train", 2)
    cluster.create(URGENT)
    wait_for(lambda: suspension(cluster, "train")[0] and standby.get("/readyz"))
    assert scheduler.stop() == 0
    wait_for(lambda: standby.metric("leader"))
    assert suspension(cluster, "train") == (True, "requeue")
    assert standby.stop() == 0
    assert suspension(cluster, "train") == (False, None)
    kubelet.release()
    wait_for_pods(cluster, "train", 2, "Pending")
    assert failures(cluster, "train") == 0
