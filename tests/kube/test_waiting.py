"""What a tenant reads while its pod waits: a window, an estimate, and no other tenant's name."""

import time

from apportion.spec.output.units import show_time
from support.kube.cluster import node, pod
from support.kube.scheduler import priority_class, wait_for_event, wait_until_told

ENDS = {"restartPolicy": "Never"}


def test_a_window_keeps_a_pod_out_until_its_end_and_no_longer(cluster, scheduler):
    cluster.create(node("n1"), pod("short", gpus=1, activeDeadlineSeconds=60, **ENDS))
    start = int(time.time()) + 3600
    window = f"maintenance: [{{start: {show_time(start)}, duration: 1h}}]"
    cluster.create(pod("open", gpus=1, **ENDS))
    scheduler.start(f"{window}\nrefuse_unfit: true")
    cluster.wait_until_bound("short")
    told = wait_until_told(cluster, "open", f"closes n1 until {show_time(start + 3600)}")
    assert told["reason"] == "Claimed"
    assert "estimated start" in told["message"]
    assert "refuse_unfit: no effect under `kube`" in wait_for_event(cluster, "PolicyLoaded")

    # Nothing changes when this one ends, so only the clock can start the pod.
    end = int(time.time()) + 12
    scheduler.write_policy(
        f"maintenance: [{{start: {show_time(end - 60)}, end: {show_time(end)}}}]"
    )
    cluster.wait_until_bound("open")
    assert time.time() >= end


def test_neither_a_victim_nor_its_preemptor_learns_the_others_name(cluster, scheduler, kubelet):
    kubelet.lingering.add("victim")
    cluster.create(node("n1"), priority_class("high", 9))
    cluster.create(pod("victim", gpus=8, nodeName="n1", terminationGracePeriodSeconds=600))
    cluster.create(pod("urgent", namespace="lab", gpus=8, priorityClassName="high"))
    scheduler.start()
    told = wait_until_told(cluster, "urgent", "waits for another tenant's pod to be gone", "lab")
    assert "(not a promise)" in told["message"]
    assert "by another tenant's pod" in wait_for_event(cluster, "Preempted", "victim")
    wait_for_event(cluster, "FailedScheduling", "urgent")
    for event in cluster.list("Event"):
        foreign = "default/" if event["metadata"]["namespace"] == "lab" else "lab/"
        assert foreign not in event["message"]
