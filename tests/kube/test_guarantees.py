"""What holds with no setting but guarantees: reclaims, and reservations."""

from datetime import datetime

from support.kube.cluster import node, pod
from support.kube.scheduler import budget, wait_for_event, wait_until_told

ENDS = {"restartPolicy": "Never"}
# The API server lets no pod be made an hour old, and a policy that sets `aging` means more.
AGE_AT_ONCE = """
from apportion.core.reservations import drains
from apportion.spec.model import policy
policy.DEFAULT_AGING = 1
"""


def _seconds(text):
    return datetime.fromisoformat(text).timestamp()


def test_a_borrowers_budget_and_grace_only_delay_a_reclaim(cluster, scheduler, kubelet):
    kubelet.lingering.add("borrower")
    slow = {"terminationGracePeriodSeconds": 86_400, "labels": {"app": "kept"}}
    cluster.create(node("n1"), budget("kept", minAvailable=1))
    cluster.create(pod("borrower", gpus=8, nodeName="n1", **slow))
    scheduler.start("reclaim_delay: 8s\ntenants: {lab: {guarantee: {GPU: 8}}}")
    owner = cluster.create(pod("owner", namespace="lab", gpus=8))
    wait_until_told(cluster, "owner", "default/kept", "lab")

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
    cluster.create(pod("late", gpus=4, nodeSelector={"kubernetes.io/hostname": "n1"}, **ENDS))
    standby.start()
    wait_until_told(cluster, "late", "it would delay default/big")
    assert standby.metric("reservations") == 1
    assert standby.metric("reservation_changes_total") == 0, "it is kept, and not made anew"
    kubelet.finish("small")
    assert cluster.wait_until_bound("big") == "n1"
    wait_for_event(cluster, "Scheduled", "big")
    assert standby.metric("reservation_changes_total", change="withdrawn") == 0
