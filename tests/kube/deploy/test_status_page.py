"""The status page of `apportion kube`."""

from support.kube.cluster import node, pod
from support.kube.plane import wait_for
from support.kube.scheduler import priority_class


def test_it_is_served_only_when_asked_for(scheduler):
    scheduler.start()
    assert scheduler.get("/") is None


def test_it_shows_the_queue_the_nodes_and_the_victims(cluster, scheduler, kubelet):
    cluster.create(priority_class("high", 9), node("n1"), node("n2", unschedulable=True))
    cluster.create(pod("victim", gpus=8, nodeName="n1"), pod("huge", gpus=9))
    cluster.create(pod("urgent", gpus=8, priorityClassName="high"))
    scheduler.start("", "--policy", scheduler.policy, "--show-pods")
    cluster.wait_until_bound("urgent")
    page = wait_for(lambda: "1 job running, 1 waiting" in (got := scheduler.get("/") or "") and got)
    queue, nodes, preemptions = page.split("<section")[2:]
    assert "huge" in queue and "shape" in queue
    assert "n2" in nodes and "cordoned" in nodes
    assert "victim" in preemptions and "default/urgent" in preemptions
