"""A Job's deadline, under the real Job controller."""

from support.kube.cluster import node
from support.kube.jobs import job, suspension, wait_for_pods
from support.kube.plane import wait_for
from support.kube.scheduler import wait_for_event

POOL = "aging: 10m\nbounded_pool: all\npools: {all: {}}"


def test_raising_it_keeps_no_pod_in_the_bounded_pool(cluster, controllers, kubelet, scheduler):
    cluster.create(node("n1"))
    scheduler.start(POOL)
    cluster.create(*(job(name, 1, activeDeadlineSeconds=12) for name in ("raised", "kept")))
    for name in ("raised", "kept"):
        wait_for_pods(cluster, name, 1)
    cluster.patch("Job", "raised", {"spec": {"activeDeadlineSeconds": 10**7}})
    assert "past its deadline" in wait_for_event(cluster, "MaxRuntimeExceeded", "raised")
    assert suspension(cluster, "raised") == (True, "max-runtime")

    conditions = wait_for(lambda: cluster.get("Job", "kept")["status"].get("conditions"))
    assert {each["reason"] for each in conditions} == {"DeadlineExceeded"}
    assert not suspension(cluster, "kept")[0]
