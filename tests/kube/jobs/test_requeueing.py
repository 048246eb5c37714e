"""A job is stopped and requeued whole, under the real Job controller."""

import pytest

from apportion.adapters.kubeapi import ApiError, Client
from support.kube.cluster import node, path_of, pod
from support.kube.jobs import (
    SUSPENDED,
    TRACKING,
    failures,
    job,
    names_of,
    pods_of,
    suspension,
    wait_for_pods,
    was_suspended,
)
from support.kube.plane import wait_for
from support.kube.scheduler import bound, budget, priority_class, wait_for_event, wait_until_told

HIGH = {"priorityClassName": "high"}
RANKS = {"subdomain": "ranks"}
SWEEP = {"completionMode": "NonIndexed"}


@pytest.fixture(autouse=True)
def classes(cluster, controllers, kubelet):
    cluster.create(priority_class("low", -1), priority_class("high", 9))


def test_a_preempted_job_spends_no_retry_and_keeps_its_place(cluster, scheduler):
    cluster.create(node("n1"), job("train", 8))
    scheduler.start()
    first = wait_for_pods(cluster, "train", 8)
    cluster.create(pod("earlier-by-name", gpus=8), pod("urgent", namespace="lab", gpus=1, **HIGH))
    cluster.wait_until_bound("urgent", "lab")
    assert not wait_for_pods(cluster, "train", 8, "Pending") & first
    assert suspension(cluster, "train") == (False, None)
    assert "apportion/epoch" not in cluster.get("Job", "train")["metadata"].get("annotations", {})
    said = wait_for_event(cluster, "Preempted", "train")
    assert "by another tenant's pod" in said
    assert said.endswith("it is suspended until its pods are gone")

    scheduler.stop()
    scheduler.start()
    cluster.delete("Pod", "urgent", "lab")
    wait_for(lambda: len(names_of(cluster, "train", "Running")) == 8, "it to run again", 30)
    assert failures(cluster, "train") == 0
    assert was_suspended(cluster, "train")


def test_a_failure_policy_sees_a_disruption_and_the_grace_is_capped(cluster, scheduler, kubelet):
    rules = [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]},
        {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}},
    ]
    slow = {"priorityClassName": "low", "terminationGracePeriodSeconds": 86_400}
    cluster.create(node("n1", gpus=2), job("train", 2, slow, podFailurePolicy={"rules": rules}))
    scheduler.start("classes: {low: {grace: 40s}}")
    kubelet.lingering |= (old := wait_for_pods(cluster, "train", 2))
    cluster.create(pod("urgent", gpus=2, **HIGH))
    metadata = lambda name: cluster.get("Pod", name)["metadata"]  # noqa: E731
    wait_for(lambda: all(metadata(n).get("deletionGracePeriodSeconds") == 40 for n in old))
    assert suspension(cluster, "train") == (True, "requeue")
    kubelet.release()
    wait_for_pods(cluster, "train", 2, "Pending")
    assert failures(cluster, "train") == 0


def test_one_pod_of_a_sweep_spends_no_retry(cluster, scheduler):
    cluster.create(node("n1", gpus=3), job("sweep", 3, backoffLimit=0, **SWEEP))
    scheduler.start()
    first = wait_for_pods(cluster, "sweep", 3)
    cluster.create(pod("urgent", gpus=1, **HIGH))
    cluster.wait_until_bound("urgent")
    cluster.delete("Pod", "urgent")
    assert len(wait_for_pods(cluster, "sweep", 3) & first) == 2
    assert (failures(cluster, "sweep"), was_suspended(cluster, "sweep")) == (0, False)


def test_a_job_that_kueue_has_admitted_is_not_suspended(cluster, scheduler):
    cluster.create(node("n1", gpus=2), job("train", 2, suspend=True, backoffLimit=0))
    admit = {"spec": {"suspend": False}}
    cluster.request("PATCH", path_of("Job", "train"), admit, query={"fieldManager": "kueue"})
    scheduler.start()
    wait_for_pods(cluster, "train", 2)
    generation = cluster.get("Job", "train")["metadata"]["generation"]
    cluster.create(pod("urgent", gpus=2, **HIGH))
    cluster.wait_until_bound("urgent")
    wait_for_pods(cluster, "train", 2, "Pending")
    assert cluster.get("Job", "train")["metadata"]["generation"] == generation
    assert failures(cluster, "train") == 0


def test_a_users_suspension_is_left_alone(cluster, scheduler, kubelet):
    names = ("taken-over", "unmarked", "untouched")
    cluster.create(node("n1", gpus=6), job("own", 2, suspend=True), *(job(n, 2) for n in names))
    scheduler.start()
    for name in names:
        kubelet.lingering |= wait_for_pods(cluster, name, 2)
    cluster.create(pod("urgent", gpus=6, **HIGH))
    wait_for(lambda: all(suspension(cluster, name) == (True, "requeue") for name in names))
    claim = '{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "taken-over"},'
    claim += ' "spec": {"suspend": true}}'
    cluster.plane.kubectl("apply", "--server-side", "--validate=false", "-f", "-", stdin=claim)
    cluster.patch("Job", "unmarked", {"metadata": {"labels": {SUSPENDED: None}}})
    kubelet.release()
    wait_for(lambda: not any(suspension(cluster, name)[1] for name in names))
    wait_for_pods(cluster, "untouched", 2, "Pending")
    for name in ("own", "taken-over", "unmarked"):
        assert suspension(cluster, name) == (True, None)


def test_a_budget_that_is_spent_after_the_dry_run_still_holds(cluster, relay, relayed):
    cluster.create(node("n1", gpus=2), job("train", 2), budget("train", minAvailable=0))
    relayed.start()
    first = wait_for_pods(cluster, "train", 2)
    allowed = lambda: cluster.get("PodDisruptionBudget", "train")["status"]["disruptionsAllowed"]  # noqa: E731
    wait_for(lambda: allowed() == 2)

    def tighten(request, send):
        if request.kind == "untrack":
            cluster.patch("PodDisruptionBudget", "train", {"spec": {"minAvailable": 2}})
            wait_for(lambda: allowed() == 0)
        return send()

    relay.meddle = tighten
    cluster.create(pod("urgent", gpus=2, **HIGH))
    assert "disruption budget" in wait_for_event(cluster, "FailedEviction")
    wait_for(
        lambda: all(
            TRACKING in p["metadata"].get("finalizers", ()) for p in pods_of(cluster, "train")
        )
    )
    assert bound(cluster).keys() == first
    assert not was_suspended(cluster, "train")
    for each in pods_of(cluster, "train"):
        assert "DisruptionTarget" not in {c["type"] for c in each["status"]["conditions"]}


def _drain(cluster, name, pods):
    cluster.patch("Node", name, {"spec": {"unschedulable": True}})
    for each in pods:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": each}}
        cluster.request("POST", path_of("Pod", f"{each}/eviction"), eviction)


def test_a_drained_gang_gets_the_next_room_though_its_job_is_slow_to_ask(cluster, scheduler):
    cluster.create(node("n1", gpus=1), node("n2", gpus=1), job("train", 2, RANKS))
    scheduler.start("tick: 30s")
    wait_for_pods(cluster, "train", 2)
    cluster.create(pod("filler", namespace="idle", gpus=1))
    wait_until_told(cluster, "filler", "capacity", "idle")
    on = {host: name for name, host in bound(cluster).items()}
    _drain(cluster, "n2", [on["n2"]])
    wait_for(lambda: not cluster.get("Pod", on["n2"]))
    cluster.create(node("n3", gpus=1))
    wait_for(lambda: sorted(bound(cluster).values()) == ["n1", "n3"])
    assert on["n1"] in bound(cluster)
    assert len(wait_for_pods(cluster, "train", 2)) == 2


def test_a_gang_and_its_room_outlast_the_job_controllers_backoff(cluster, scheduler):
    """After two failures that is 20 s, which is twice the patience."""
    cluster.create(node("n1", gpus=1), node("n2", gpus=2), job("train", 3, RANKS))
    scheduler.start()
    first = wait_for_pods(cluster, "train", 3)
    drained = {name for name, host in bound(cluster).items() if host == "n2"}
    _drain(cluster, "n2", drained)
    wait_for(lambda: not any(cluster.get("Pod", name) for name in drained))
    cluster.create(pod("filler", namespace="idle", gpus=1), node("n3", gpus=2))
    wait_for(lambda: len(names_of(cluster, "train", "Running")) == 3, "it to be whole", 90)
    assert names_of(cluster, "train", "Running") & first == first - drained
    assert cluster.node_of("filler", "idle") is None


def test_a_drained_gang_without_room_is_requeued_whole(cluster, scheduler):
    cluster.create(node("n1", gpus=3), node("n2", gpus=1), job("train", 4, RANKS))
    scheduler.start()
    wait_for_pods(cluster, "train", 4)
    _drain(cluster, "n2", [name for name, host in bound(cluster).items() if host == "n2"])
    assert "has lost a member" in wait_for_event(cluster, "GangUndone", "train")
    wait_for_pods(cluster, "train", 4, "Pending")
    assert bound(cluster) == {}
    assert failures(cluster, "train") == 1  # The drain's own eviction.


def test_max_runtime_ends_a_job_once(cluster, scheduler):
    cluster.create(node("n1"), job("train", 2, {"priorityClassName": "low"}))
    scheduler.start("classes: {low: {max_runtime: 2s}}")
    assert wait_for_event(cluster, "MaxRuntimeExceeded", "train").endswith("it stays suspended")
    wait_for(lambda: not cluster.list("Pod"))
    scheduler.stop()
    # Once this one is resumed, the new leader has been through the marked Jobs.
    left = job("left", 1, {"gpus": 9}, suspend=True)
    left["metadata"]["labels"] = {SUSPENDED: "requeue", "app": "left"}
    cluster.create(left)
    scheduler.start()
    wait_for(lambda: suspension(cluster, "left") == (False, None))
    assert suspension(cluster, "train") == (True, "max-runtime")
    assert not pods_of(cluster, "train")


def test_the_role_may_only_suspend_and_resume(cluster, scheduler, scheduler_kubeconfig):
    cluster.create(job("train", 1), job("own", 1, suspend=True))
    mark = {"labels": {SUSPENDED: "requeue"}}
    with Client.from_kubeconfig(scheduler_kubeconfig) as client:

        def refusal(name, patch):
            try:
                client.request("PATCH", path_of("Job", name), patch)
            except ApiError as error:
                return error.message
            return ""

        for patch in (
            {"spec": {"suspend": True, "backoffLimit": 1}},
            {"spec": {"activeDeadlineSeconds": 1}},
            {"metadata": {"labels": {"app": None}}},
            {"metadata": {"annotations": {"other": "x"}}},
            {"metadata": {"finalizers": ["example.com/keep"]}},
        ):
            assert "may only suspend and resume" in refusal("train", patch), patch
        for patch in ({"spec": {"suspend": False}}, {"metadata": mark}):
            assert "not its own" in refusal("own", patch)
        scheduler.start()
        stale = {"metadata": {"annotations": {"apportion/epoch": "1"}}, "spec": {"suspend": True}}
        assert "a newer apportion leader" in refusal("train", stale)
        # A Job that max_runtime has ended keeps its old epoch, which must not stop its user.
        ended = job("ended", 1, suspend=True)
        ended["metadata"]["annotations"] = {"apportion/epoch": "1"}
        cluster.create(ended)
        cluster.patch("Job", "ended", {"spec": {"suspend": False}})
