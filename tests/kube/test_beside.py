"""Beside the real kube-scheduler, the room that victims free reaches the job that evicted them."""

import json
import signal
import subprocess
import sys

import pytest

from apportion.adapters.kubeapi import Client
from apportion.spec.model.schedulers import HOLD_TAINT
from support.kube.beside import is_closed, listed, other, refusal, taints
from support.kube.cluster import NAMESPACE, node, path_of, pod
from support.kube.plane import ROOT, wait_for
from support.kube.scheduler import (
    bound,
    condition,
    priority_class,
    wait_for_event,
    wait_until_told,
)

HIGH = {"priorityClassName": "high"}
ANY_TAINT = {"tolerations": [{"operator": "Exists"}]}
HOLDS = ROOT / "deploy/base/holds.yaml"


@pytest.fixture(autouse=True)
def classes(cluster):
    cluster.create(priority_class("high", 9))


def _trainers(cluster, kubelet):
    """Two fill n1. Once evicted, they stay until the test removes them."""
    kubelet.lingering |= {"trainer-0", "trainer-1"}
    cluster.create(node("n1"), *(pod(f"trainer-{n}", gpus=4, nodeName="n1") for n in (0, 1)))


def _preempt(cluster):
    cluster.create(pod("urgent", gpus=8, **HIGH))
    wait_for(lambda: not any(name.startswith("trainer") for name in bound(cluster)), "evictions")


def _evicted(cluster):
    return {
        each["metadata"]["name"]
        for each in cluster.list("Pod")
        if "deletionTimestamp" in each["metadata"]
    }


def _wait_until_released(cluster):
    wait_for(lambda: not taints(cluster) and not listed(cluster), "the hold to end")
    wait_for(lambda: not is_closed(cluster, "n1"))


def test_kube_scheduler_does_not_take_the_freed_room(cluster, scheduler, kubelet):
    _trainers(cluster, kubelet)
    cluster.plane.start_scheduler()
    cluster.create(other("small", gpus=1), other("tolerant", gpus=1, **ANY_TAINT))
    wait_until_told(cluster, "small", "Insufficient nvidia.com/gpu")
    scheduler.start()
    _preempt(cluster)
    cluster.delete("Pod", "trainer-0")  # Half of the room now lies idle.
    for name in ("small", "tolerant"):
        wait_for(lambda: cluster.node_of(name) or "holds" in condition(cluster, name)["message"])  # noqa: B023
    assert bound(cluster) == {}
    kubelet.release()
    wait_for(lambda: bound(cluster) == {"urgent": "n1"})
    _wait_until_released(cluster)
    cluster.create(other("later"))
    assert cluster.wait_until_bound("later") == "n1"
    assert scheduler.metric("preemptions_total") == 2


def test_other_pods_go_elsewhere_and_system_pods_still_start(cluster, scheduler, kubelet):
    _trainers(cluster, kubelet)
    # kube-scheduler would much rather use n1, which has nearly all its CPU free.
    dedicated = {"key": "dedicated", "effect": "NoSchedule"}
    cluster.create(node("n2", gpus=0, cpu="4"), pod("load", cpu="2", nodeName="n2"))
    cluster.patch("Node", "n1", {"spec": {"taints": [dedicated]}})
    scheduler.start()
    cluster.create(pod("urgent", gpus=8, tolerations=[{"key": "dedicated"}], **HIGH))
    wait_for(lambda: taints(cluster) == {"n1": "PreferNoSchedule"})
    cluster.plane.start_scheduler()
    cluster.create(other("web", tolerations=[{"key": "dedicated"}]))
    on_n1 = {"nodeSelector": {"kubernetes.io/hostname": "n1"}, **ANY_TAINT}
    cluster.create(other("agent", namespace="kube-system", **on_n1))
    assert cluster.wait_until_bound("web") == "n2"
    assert cluster.wait_until_bound("agent", "kube-system") == "n1"
    assert not is_closed(cluster, "n1", NAMESPACE)
    cluster.delete("Pod", "urgent")
    _wait_until_released(cluster)
    assert cluster.get("Node", "n1")["spec"]["taints"] == [dedicated]


def test_no_victim_is_stopped_before_the_hold_or_for_a_plan_that_is_spoilt(
    cluster, relay, relayed, kubelet
):
    cluster.create(node("n1"), node("n2"), pod("small", gpus=4, nodeName="n1"))
    cluster.create(*(pod(f"large-{n}", gpus=4, nodeName="n2") for n in (0, 1)))
    was_closed = {}

    def meddle(request, send):
        if request.kind == "hold" and not cluster.get("Pod", "quick"):
            cluster.create(other("quick", gpus=1, nodeName="n1"))  # A bind that was in flight.
        if request.kind == "evict":
            was_closed[request.pod] = is_closed(cluster, "n2")
        return send()

    relay.meddle = meddle
    relayed.start()
    cluster.create(pod("urgent", gpus=8, **HIGH))
    assert cluster.wait_until_bound("urgent") == "n2"
    assert was_closed == {"large-0": True, "large-1": True}
    assert bound(cluster) == {"urgent": "n2", "small": "n1", "quick": "n1"}


def test_a_job_whose_room_is_taken_twice_rests(cluster, scheduler, kubelet):
    for n in range(3):
        cluster.create(node(f"n{n}"), pod(f"victim-n{n}", gpus=8, nodeName=f"n{n}"))
        kubelet.lingering.add(f"victim-n{n}")
    scheduler.start()
    cluster.create(pod("urgent", gpus=8, **HIGH))
    robbed = set()
    for _ in range(2):
        (victim,) = wait_for(lambda: _evicted(cluster) - robbed, "an eviction")
        robbed.add(victim)
        # A pod that names its node passes no scheduler.
        cluster.create(other(f"for-{victim}", gpus=1, nodeName=victim.removeprefix("victim-")))
    assert "took the room" in wait_for_event(cluster, "RoomTaken", "urgent")
    wait_for(lambda: condition(cluster, "urgent").get("reason") == "Backoff")
    assert _evicted(cluster) == robbed
    _wait_until_released(cluster)


def test_a_long_grace_closes_a_node_only_at_its_start_and_near_its_end(cluster, scheduler, kubelet):
    for name, grace in (("long", 86_400), ("short", 110)):
        where = {"nodeSelector": {"kubernetes.io/hostname": name}}
        slow = {"nodeName": name, "terminationGracePeriodSeconds": grace}
        cluster.create(node(name), pod(f"on-{name}", gpus=8, **slow))
        cluster.create(pod(f"for-{name}", gpus=8, **where, **HIGH))
        kubelet.lingering.add(f"on-{name}")
    scheduler.start("reclaim_delay: 30s")
    wait_for(lambda: len(_evicted(cluster)) == 2)
    assert is_closed(cluster, "long")
    wait_for(lambda: not listed(cluster) and not taints(cluster), "both holds to pause")
    cluster.delete("Pod", "for-long")
    cluster.create(pod("again", gpus=8, nodeSelector={"kubernetes.io/hostname": "long"}, **HIGH))
    wait_for(lambda: cluster.get("Pod", "again")["status"].get("nominatedNodeName"))
    assert wait_for(lambda: listed(cluster), "the end of the short grace to be near") == "short"
    assert not is_closed(cluster, "long")
    kubelet.release()
    wait_for(lambda: bound(cluster) == {"again": "long", "for-short": "short"})


def test_a_hold_outlasts_its_leader_but_not_the_last_replica(cluster, scheduler, standby, kubelet):
    _trainers(cluster, kubelet)
    scheduler.start()
    standby.launch()
    _preempt(cluster)
    wait_for(lambda: taints(cluster) and standby.get("/readyz"))
    versions = lambda: [  # noqa: E731
        cluster.get(*each)["metadata"]["resourceVersion"]
        for each in (("Node", "n1"), ("LimitRange", "apportion-held", NAMESPACE))
    ]
    before = versions()
    assert scheduler.stop() == 0
    cluster.create(pod("marker"))
    wait_for(lambda: condition(cluster, "marker"), "the standby to schedule")
    assert (versions(), is_closed(cluster, "n1")) == (before, True)
    assert standby.stop() == 0
    assert (taints(cluster), listed(cluster)) == ({}, "")


def test_a_new_leader_ends_the_holds_of_one_that_crashed(cluster, scheduler, kubelet):
    _trainers(cluster, kubelet)
    scheduler.start()
    _preempt(cluster)
    wait_for(lambda: taints(cluster))
    scheduler.stop(signal.SIGKILL)
    cluster.delete("Pod", "urgent")
    cluster.create(node("n2", taints=[{"key": HOLD_TAINT, "effect": "NoSchedule"}]))
    cluster.free_lease()
    scheduler.start()
    _wait_until_released(cluster)


def test_removing_the_manifests_opens_the_nodes_and_then_a_hard_taint_serves(
    cluster, scheduler, kubelet
):
    _trainers(cluster, kubelet)
    scheduler.start()
    _preempt(cluster)
    wait_for(lambda: taints(cluster))
    scheduler.stop(signal.SIGKILL)
    cluster.plane.start_scheduler()
    cluster.plane.kubectl("delete", "-f", HOLDS)
    try:
        cluster.create(other("web"))
        assert cluster.wait_until_bound("web") == "n1"
        cluster.plane.kubectl("apply", "-f", HOLDS, "-l", "app.kubernetes.io/component=writer")
        cluster.free_lease()
        scheduler.start()
        wait_for(lambda: taints(cluster) == {"n1": "NoSchedule"})
        assert "no admission policy keeps other schedulers off" in scheduler.log
        kubelet.release()
        assert cluster.wait_until_bound("urgent") == "n1"
        _wait_until_released(cluster)
    finally:
        scheduler.stop()
        cluster.plane.kubectl("apply", "-f", HOLDS)
    annotations = {"apportion/held-nodes": "n7,n8"}
    cluster.patch(
        "LimitRange", "apportion-held", {"metadata": {"annotations": annotations}}, NAMESPACE
    )
    wait_for(lambda: is_closed(cluster, "n8"), "a policy that is applied anew to read the list")
    assert not is_closed(cluster, "n1")


def test_a_promise_holds_its_nodes_only_when_it_is_nearly_due(cluster, scheduler, kubelet):
    for name, seconds in (("soon", 20), ("late", 3600)):
        terms = {"activeDeadlineSeconds": seconds, "terminationGracePeriodSeconds": 1}
        cluster.create(node(name), pod(f"on-{name}", gpus=8, nodeName=name, **terms))
        where = {"kubernetes.io/hostname": name}
        cluster.create(pod(f"for-{name}", namespace=name, gpus=8, nodeSelector=where))
    scheduler.start("aging: 1s\ntenants: {soon: {}, late: {}}\n")
    for name in ("soon", "late"):
        wait_until_told(cluster, f"for-{name}", "start_by", name)
    wait_for(lambda: taints(cluster))
    assert listed(cluster) == "soon"


def test_the_roles_can_change_nothing_of_a_node_but_the_taint(cluster, scheduler_kubeconfig):
    theirs, ours = (
        {"key": "gpu", "effect": "NoSchedule"},
        {"key": HOLD_TAINT, "effect": "NoSchedule"},
    )
    cluster.create(node("n1", taints=[theirs], podCIDR="10.1.0.0/24"), node("bare"))
    cluster.create(node("cordoned", unschedulable=True))
    owner = {"apiVersion": "v1", "kind": "Node", "name": "bare", "uid": "1"}
    forbidden = [
        ("n1", {"metadata": {"labels": {"pool": "a"}}}),
        ("n1", {"metadata": {"labels": None}}),
        ("n1", {"metadata": {"annotations": {"a": "b"}}}),
        ("n1", {"metadata": {"finalizers": ["a/b"]}}),
        ("n1", {"metadata": {"ownerReferences": [owner]}}),
        ("n1", {"spec": {"unschedulable": True}}),
        ("cordoned", {"spec": {"unschedulable": None}}),
        ("bare", {"spec": {"providerID": "x"}}),
        ("bare", {"spec": {"taints": [theirs]}}),
        ("n1", {"spec": {"taints": [ours]}}),
        ("n1", {"spec": {"taints": [theirs | {"value": "x"}]}}),
        ("n1", {"spec": {"taints": [theirs, ours | {"effect": "NoExecute"}]}}),
    ]
    with Client.from_kubeconfig(scheduler_kubeconfig) as client:
        patch = lambda name, body: refusal(client, "PATCH", path_of("Node", name), body)  # noqa: E731
        wait_for(lambda: patch(*forbidden[0]), "the policy to take effect")
        for name, body in forbidden:
            assert "nothing of a node but its own taint" in (patch(name, body) or ""), body
            assert refusal(cluster.client, "PATCH", path_of("Node", name), body) is None
        assert patch("n1", {"spec": {"taints": [theirs, ours]}}) is None
        assert patch("bare", {"spec": {"taints": [ours]}}) is None
        assert patch("n1/status", {"status": {"phase": "Running"}}).startswith("403")


def test_plan_names_the_victims_that_kube_evicts(cluster, scheduler, kubelet):
    """The cheapest victim is kube-scheduler's, and so is a pod that would evict if it were ours."""
    cluster.create(node("n1"), node("n2", taints=[{"key": HOLD_TAINT, "effect": "NoSchedule"}]))
    cluster.create(priority_class("higher", 10), other("theirs", gpus=8, nodeName="n1"))
    cluster.create(*(pod(f"ours-{n}", gpus=4, nodeName="n2") for n in (0, 1)))
    cluster.create(other("waiting", gpus=8, priorityClassName="higher"))
    cluster.create(pod("urgent", gpus=8, **HIGH))

    def plan(*flags):
        command = ["plan", "--kubeconfig", cluster.plane.kubeconfig, "-o", "json", *flags]
        done = subprocess.run(
            [sys.executable, "-m", "apportion.cli", *command], capture_output=True
        )
        made = json.loads(done.stdout)
        victims = {each["victim"].removeprefix("default/") for each in made["preemptions"]}
        return made["scope"], victims, {each["task"]: each["node"] for each in made["placements"]}

    planned = plan()
    assert plan("--scope", "all")[:2] == ("all", {"theirs", "ours-0", "ours-1"})
    kubelet.lingering |= {"theirs", "ours-0", "ours-1"}
    scheduler.start()
    wait_for(lambda: len(_evicted(cluster)) == 2)
    victims = _evicted(cluster)
    kubelet.release()
    assert planned == ("own", victims, {"default/urgent": cluster.wait_until_bound("urgent")})
    assert bound(cluster) == {"theirs": "n1", "urgent": "n2"}
