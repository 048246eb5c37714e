"""Room is made for a pod: others are stopped through the Eviction API, or nodes drain."""

from datetime import datetime

import pytest

from apportion.adapters.kubeapi import ApiError
from support.kube.cluster import node, path_of, pod
from support.kube.plane import wait_for
from support.kube.scheduler import (
    bound,
    budget,
    condition,
    deployment,
    gang,
    priority_class,
    wait_for_event,
    wait_until_told,
)

LOW, HIGH = {"priorityClassName": "low"}, {"priorityClassName": "high"}
BRIEF = {"terminationGracePeriodSeconds": 1}
YEAR = 365 * 86_400
ENDS = {"restartPolicy": "Never"}
# The API server lets no pod be made an hour old, and a policy that sets `aging` means more.
AGE_AT_ONCE = """
from apportion.core.reservations import drains
from apportion.spec.model import policy
policy.DEFAULT_AGING = 1
"""


@pytest.fixture(autouse=True)
def classes(cluster):
    cluster.create(priority_class("low", 1), priority_class("mid", 5), priority_class("high", 9))


def _seconds(text):
    return datetime.fromisoformat(text).timestamp()


def test_the_room_is_held_and_the_bind_waits_until_the_victim_is_gone(cluster, scheduler, kubelet):
    kubelet.lingering.add("victim")
    cluster.create(
        node("n1"), pod("victim", gpus=4, nodeName="n1", terminationGracePeriodSeconds=600)
    )
    cluster.create(pod("urgent", gpus=8, **HIGH), pod("filler", gpus=4, **LOW))
    scheduler.start()
    told = wait_until_told(cluster, "urgent", "waits for default/victim to be gone")
    assert told["reason"] == "Preempting"
    assert cluster.get("Pod", "urgent")["status"]["nominatedNodeName"] == "n1"
    assert "by default/urgent (priority)" in wait_for_event(cluster, "Preempted", "victim")
    wait_until_told(cluster, "filler", "capacity")
    assert bound(cluster) == {}
    kubelet.release()
    wait_for(lambda: bound(cluster) == {"urgent": "n1"})
    assert scheduler.metric("preemptions_total", tenant="default", reason="priority") == 1


def test_a_budget_is_honoured(cluster, scheduler, controllers, kubelet):
    cluster.create(node("n1", gpus=3), deployment("web", 3, gpus=1), budget("web", minAvailable=2))
    scheduler.start()
    status = lambda: cluster.get("PodDisruptionBudget", "web")["status"]  # noqa: E731
    wait_for(lambda: status()["disruptionsAllowed"] == 1)
    cluster.create(pod("first", gpus=1, **HIGH), pod("second", gpus=1, **HIGH))
    cluster.wait_until_bound("first")
    wait_until_told(cluster, "second", "disruption budget default/web allows 0 evictions")
    assert sum(name.startswith("web") for name in bound(cluster)) == 2


def _refuse_unforeseeably(cluster, app):
    """A budget that says that it allows an eviction, but has too many that are not confirmed."""
    cluster.create(budget(app, minAvailable=0))
    unconfirmed = {f"p{n}": "2026-01-01T00:00:00Z" for n in range(2001)}
    status = {"observedGeneration": 1, "disruptionsAllowed": 9, "disruptedPods": unconfirmed}
    cluster.patch("PodDisruptionBudget", f"{app}/status", {"status": status})


def _wait_until_running(cluster, name, namespace="default"):
    wait_for(lambda: cluster.get("Pod", name, namespace)["status"]["phase"] == "Running")


def test_a_pod_under_two_budgets_is_no_victim_while_it_is(cluster, scheduler, controllers, kubelet):
    twin = budget("twice", minAvailable=0)
    twin["metadata"]["name"] = "twin"
    cluster.create(node("n1"), budget("twice", minAvailable=0), twin)
    cluster.create(pod("twice", gpus=8, nodeName="n1", labels={"app": "twice"}, **LOW))
    wait_for(
        lambda: all(b["status"]["disruptionsAllowed"] for b in cluster.list("PodDisruptionBudget"))
    )
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "twice"}}
    with pytest.raises(ApiError, match="more than one PodDisruptionBudget"):
        cluster.request("POST", path_of("Pod", "twice/eviction"), eviction)
    cluster.create(pod("urgent", gpus=8, **HIGH))
    scheduler.start()
    wait_until_told(cluster, "urgent", "default/twice overlapping default/twin allows 0")
    assert scheduler.metric("preemptions_total") == 0
    cluster.delete("PodDisruptionBudget", "twin")
    cluster.wait_until_bound("urgent")


def test_a_pod_deleted_with_a_long_grace_is_evicted_with_its_own(cluster, scheduler, kubelet):
    kubelet.lingering.add("slow")
    cluster.create(node("n1"), pod("slow", gpus=8, nodeName="n1", terminationGracePeriodSeconds=90))
    cluster.request("DELETE", path_of("Pod", "slow"), {"gracePeriodSeconds": YEAR})
    metadata = lambda: cluster.get("Pod", "slow")["metadata"]  # noqa: E731
    asked = _seconds(metadata()["deletionTimestamp"]) - YEAR
    cluster.create(pod("urgent", gpus=8, **HIGH))
    scheduler.start()
    wait_for(lambda: metadata()["deletionGracePeriodSeconds"] == 90)
    assert _seconds(metadata()["deletionTimestamp"]) == asked + 90
    kubelet.release()
    cluster.wait_until_bound("urgent")
    assert scheduler.metric("preemptions_total") == 1


def test_a_victim_with_a_long_grace_is_evicted_once_across_a_restart(cluster, scheduler, kubelet):
    kubelet.lingering.add("slow")
    cluster.create(
        node("n1"), pod("slow", gpus=8, nodeName="n1", terminationGracePeriodSeconds=3600)
    )
    cluster.create(pod("urgent", gpus=8, **HIGH))
    scheduler.start()
    wait_for_event(cluster, "Preempted", "slow")
    for name, evictions in (("first", 1), ("second", 0)):
        cluster.create(pod(name, gpus=8))
        wait_until_told(cluster, name, "capacity")
        assert scheduler.metric("preemptions_total") == evictions
        scheduler.stop()
        scheduler.start()


def test_a_refused_eviction_leads_to_another_victim(cluster, scheduler, kubelet):
    _refuse_unforeseeably(cluster, "cheap")
    cluster.create(node("n1"), node("n2"))
    cluster.create(pod("cheap", gpus=8, nodeName="n1", labels={"app": "cheap"}, **LOW))
    cluster.create(pod("dear", gpus=8, nodeName="n2", priorityClassName="mid"))
    _wait_until_running(cluster, "cheap")
    cluster.create(pod("urgent", gpus=8, **HIGH))
    scheduler.start()
    wait_for(lambda: bound(cluster) == {"cheap": "n1", "urgent": "n2"})
    assert "too many evictions" in wait_for_event(cluster, "FailedEviction", "cheap")
    assert scheduler.metric("kube_writes_total", verb="evict", result="refused") == 1


def test_a_victim_that_never_leaves_leads_to_another(cluster, scheduler, kubelet):
    kubelet.lingering.add("stuck")
    cluster.create(node("n1"), node("n2"), pod("stuck", gpus=8, nodeName="n1", **LOW, **BRIEF))
    cluster.create(pod("dear", gpus=8, nodeName="n2", priorityClassName="mid"))
    cluster.create(pod("urgent", gpus=8, **HIGH))
    scheduler.start()
    assert cluster.wait_until_bound("urgent") == "n2"
    assert "deletionTimestamp" in cluster.get("Pod", "stuck")["metadata"]
    assert scheduler.metric("preemptions_total") == 2


def test_max_runtime_counts_from_the_bind_and_no_budget_lifts_it(cluster, scheduler, kubelet):
    cluster.create(budget("run", minAvailable=1), pod("run", labels={"app": "run"}, **LOW))
    cluster.create(pod("own", activeDeadlineSeconds=1), pod("bare", **LOW))
    scheduler.start("classes: {low: {max_runtime: 3s}}")
    wait_until_told(cluster, "run", "shape")
    kubelet.lingering.add("run")
    cluster.create(node("n1"))
    said = wait_for_event(cluster, "MaxRuntimeExceeded", "run")
    assert said.endswith("max_runtime of the class low, 3s; deleted despite its disruption budget")
    metadata = cluster.get("Pod", "run")["metadata"]
    stopped = _seconds(metadata["deletionTimestamp"]) - metadata["deletionGracePeriodSeconds"]
    conditions = {each["type"]: each for each in cluster.get("Pod", "run")["status"]["conditions"]}
    assert conditions["DisruptionTarget"]["status"] == "True"
    assert stopped >= _seconds(metadata["creationTimestamp"]) + 3
    assert "budget" not in wait_for_event(cluster, "MaxRuntimeExceeded", "bare")
    assert bound(cluster) == {"own": "n1"}  # Its deadline is the kubelet's to enforce.


def test_a_cooldown_passes_to_the_new_pod_and_outlives_a_restart(
    cluster, scheduler, controllers, kubelet
):
    cluster.create(node("n1"), deployment("batch", 1, gpus=8, **LOW))
    scheduler.start("classes: {low: {cooldown: 1h}}")
    (victim,) = wait_for(lambda: bound(cluster))
    cluster.create(pod("urgent", gpus=8, **HIGH))
    cluster.wait_until_bound("urgent")
    names = lambda: {p["metadata"]["name"] for p in cluster.list("Pod")} - {victim, "urgent"}  # noqa: E731
    (heir,) = wait_for(names)
    assert wait_until_told(cluster, heir, "cools down")["reason"] == "Backoff"
    scheduler.stop()
    cluster.delete("Pod", "urgent")
    scheduler.start()
    cluster.patch("Deployment", "batch", {"spec": {"replicas": 2}})
    (newcomer,) = wait_for(lambda: bound(cluster))
    assert newcomer != heir


def test_an_aged_gang_starts_by_its_promise_across_a_restart(cluster, scheduler, kubelet):
    cluster.install_pod_groups()
    small = {"gpus": 4, **LOW, **BRIEF}
    cluster.create(node("n1"), node("n2"), *(pod(f"small-{n}", **small) for n in range(3)))
    scheduler.start("aging: 1s\ntick: 5s\nclasses: {low: {yields: true, term: 25s}}")
    wait_for(lambda: len(bound(cluster)) == 3)
    cluster.create(*gang("train", 2, gpus=8, **LOW))
    headline = wait_until_told(cluster, "train-0", "start_by")["message"].partition(": ")[0]
    start_by = _seconds(headline.rpartition(" ")[2])
    scheduler.stop()
    cluster.create(pod("late", **small))
    scheduler.start()
    assert (
        wait_until_told(cluster, "late", "promised to default/train")["reason"] == "Unschedulable"
    )
    wait_for(lambda: bound(cluster).keys() == {"train-0", "train-1"})
    for name in ("train-0", "train-1"):
        assert _seconds(condition(cluster, name)["lastTransitionTime"]) <= start_by
    assert "(starvation)" in wait_for_event(cluster, "Preempted", "small-0")
    assert scheduler.metric("promises_missed_total") == 0


def test_a_gang_of_which_one_pod_may_not_be_evicted_is_left_whole(cluster, scheduler, kubelet):
    cluster.install_pod_groups()
    group, first, second = gang("train", 2, gpus=4, nodeName="n1", **LOW)
    second["metadata"]["labels"] = second["metadata"]["labels"] | {"app": "kept"}
    _refuse_unforeseeably(cluster, "kept")
    cluster.create(node("n1"), group, first, second)
    _wait_until_running(cluster, "train-1")
    cluster.create(pod("urgent", gpus=8, **HIGH))
    scheduler.start()
    wait_until_told(cluster, "urgent", "its eviction was refused")
    assert bound(cluster) == {"train-0": "n1", "train-1": "n1"}


def test_a_borrowers_budget_and_grace_only_delay_a_reclaim(cluster, scheduler, kubelet):
    kubelet.lingering.add("borrower")
    slow = {"terminationGracePeriodSeconds": 86_400, "labels": {"app": "kept"}}
    cluster.create(node("n1"), budget("kept", minAvailable=1))
    cluster.create(pod("borrower", gpus=8, nodeName="n1", **slow))
    scheduler.start("reclaim_delay: 8s\ntenants: {lab: {guarantee: {GPU: 8}}}")
    owner = cluster.create(pod("owner", namespace="lab", gpus=8))
    wait_until_told(cluster, "owner", "budget of another tenant", "lab")

    said = wait_for_event(cluster, "Preempted", "borrower")
    assert "overrides the disruption budget default/kept" in said
    assert said in scheduler.log
    assert [e["type"] for e in cluster.list("Event") if e["message"] == said] == ["Warning"]
    victim = cluster.get("Pod", "borrower")
    assert victim["metadata"]["deletionGracePeriodSeconds"] == 30
    stopped = _seconds(victim["metadata"]["deletionTimestamp"]) - 30
    assert stopped >= _seconds(owner["metadata"]["creationTimestamp"]) + 8
    conditions = {each["type"]: each for each in victim["status"]["conditions"]}
    assert conditions["DisruptionTarget"]["reason"] == "PreemptionByScheduler"
    assert scheduler.metric("budget_overrides_total", tenant="default") == 1
    kubelet.release()
    assert cluster.wait_until_bound("owner", "lab") == "n1"


def test_a_reservation_is_told_and_outlives_its_leader(cluster, scheduler, standby, kubelet):
    cluster.create(node("n1"), node("n2"), pod("service", gpus=4, nodeName="n2"))
    cluster.create(pod("small", gpus=4, nodeName="n1", **ENDS), pod("big", gpus=8, **ENDS))
    scheduler.patch = standby.patch = AGE_AT_ONCE
    scheduler.start()
    wait_until_told(cluster, "big", "reserved n1, and waits for default/small to end")
    assert wait_for_event(cluster, "Reserved", "big") == "Room is reserved on n1"
    assert scheduler.metric("reservation_changes_total", change="made") == 1
    assert scheduler.metric("reservations", tenant="default") == 1

    scheduler.stop()
    standby.start()
    wait_for(lambda: standby.metric("reservations") == 1, "the standby to hold the room")
    assert standby.metric("reservation_changes_total") == 0, "it is kept, and not made anew"
    cluster.create(pod("late", gpus=4, nodeSelector={"kubernetes.io/hostname": "n1"}, **ENDS))
    wait_until_told(cluster, "late", "it would delay default/big")
    kubelet.finish("small")
    assert cluster.wait_until_bound("big") == "n1"
    wait_for_event(cluster, "Scheduled", "big")
    assert standby.metric("reservation_changes_total", change="withdrawn") == 0
