"""Faults at the worst moment, as a rule between two writes to a gang, under an outside observer."""

import signal
import threading

import pytest

from support.kube.cluster import GPU, NAMESPACE, node, pod
from support.kube.plane import wait_for
from support.kube.relay import Request
from support.kube.scheduler import bound, gang, priority_class, wait_for_event, wait_until_told

HIGH = {"priorityClassName": "high"}
ON_N1 = {"nodeSelector": {"kubernetes.io/hostname": "n1"}}


@pytest.fixture(autouse=True)
def judged(cluster, observer, kubelet):
    cluster.create(priority_class("high", 9), node("n1"))
    yield
    observer.check()


class Delay:
    """Holds back such a request until `release`, even if its sender is gone. Repeats are lost."""

    def __init__(self, request):
        self._request, self._status = request, None
        self._held, self._released, self._sent = (threading.Event() for _ in range(3))

    def __call__(self, request, send):
        if request != self._request or self._sent.is_set():
            return send()
        if self._held.is_set():
            return None
        self._held.set()
        self._released.wait()
        try:
            self._status = send()
        finally:
            self._sent.set()
        return self._status

    def wait(self):
        wait_for(self._held.is_set, self._request)

    def release(self):
        """Returns the API server's status, if it gives one."""
        self._released.set()
        wait_for(self._sent.is_set, "an answer")
        return self._status


def _spread_gang(cluster, name):
    """It runs, and fills n1 and n2."""
    group, first, second = gang(name, 2, gpus=8, nodeName="n1")
    second["spec"]["nodeName"] = "n2"
    cluster.create(node("n2"), group, first, second)


def test_a_leader_that_is_paused_past_its_lease_does_no_harm(cluster, relay, relayed, standby):
    cluster.create(pod("stale", gpus=8))
    relay.meddle = delay = Delay(Request("bind", "stale"))
    relayed.start()
    delay.wait()
    relayed.process.send_signal(signal.SIGSTOP)
    try:
        cluster.create(*gang("urgent", 2, gpus=4, **HIGH))
        standby.start()
        wait_for(lambda: bound(cluster) == {"urgent-0": "n1", "urgent-1": "n1"})
        assert delay.release() == 403
    finally:
        relayed.process.send_signal(signal.SIGCONT)
    wait_for(lambda: relayed.get("/readyz") and not relayed.metric("leader"), "it to stand by")
    assert standby.metric("leader")

    standby.stop()
    cluster.create(node("n2"))
    assert cluster.wait_until_bound("stale") == "n2"


def test_a_restart_of_the_api_server_between_two_binds(cluster, observer, relay, relayed):
    observer.limits = {"default": {GPU: 12}}
    cluster.create(node("n2"), *gang("train", 3, gpus=4, **HIGH), pod("over", gpus=4))
    relay.meddle = delay = Delay(Request("bind", "train-2"))
    relayed.start("tick: 30s\ntenants: {default: {limit: {GPU: 12}}}")
    wait_for(lambda: bound(cluster).keys() == {"train-0", "train-1"})
    observer.catch_up()
    relay.meddle = lambda request, send: None  # Until the observer is back.
    cluster.plane.stop_api_server()
    assert delay.release() is None
    cluster.plane.start_api_server()
    cluster.create(pod("marker", schedulerName="nobody"))
    observer.catch_up()
    relay.mend()
    wait_for(lambda: bound(cluster).keys() == {"train-0", "train-1", "train-2"})
    wait_until_told(cluster, "over", "quota")
    observer.catch_up()
    assert observer.stopped() == set()


@pytest.mark.parametrize("rival", [{}, HIGH], ids=["lower", "equal"])
def test_a_half_bound_gang_keeps_the_room_of_a_bind_that_failed(
    cluster, observer, relay, relayed, rival
):
    cluster.create(*gang("train", 2, gpus=4, **HIGH))
    relay.meddle = delay = Delay(Request("bind", "train-1"))
    relayed.start("tick: 60s")
    delay.wait()
    cluster.create(pod("rival", gpus=4, **rival))
    wait_for_event(cluster, "FailedBinding", "train-1")
    relay.mend()
    wait_for(lambda: bound(cluster).keys() == {"train-0", "train-1"})
    observer.catch_up()
    assert (observer.stopped(), cluster.node_of("rival")) == (set(), None)


def test_what_happened_before_a_compaction_is_found_by_a_new_list(
    cluster, observer, relay, relayed
):
    cluster.create(node("n2"), *(pod(f"on-{n}", gpus=8, nodeName=n) for n in ("n1", "n2")))
    cluster.create(*gang("train", 2, gpus=4))
    relayed.start()
    wait_until_told(cluster, "train-1", "capacity")
    relay.watches_flow.clear()
    relay.meddle = lambda request, send: request.kind != "watch" and send()
    cluster.delete("Pod", "on-n1")
    cluster.create(pod("unheard-of", gpus=8, nodeName="n1"))
    cluster.delete("Pod", "on-n2")
    observer.catch_up()
    cluster.plane.compact()
    observer.catch_up()
    relay.mend()
    wait_for(lambda: bound(cluster) == {"unheard-of": "n1", "train-0": "n2", "train-1": "n2"})
    # If the server took long to come back, a new term has listed before any watch was tried.
    assert "watching /api/v1/pods: 410" in relayed.log or "no longer leading" in relayed.log


def test_a_bind_misses_a_larger_pod_that_has_taken_the_name(cluster, relay, relayed):
    cluster.create(*gang("train", 2, gpus=4))
    relay.meddle = delay = Delay(Request("bind", "train-1"))
    relayed.start()
    delay.wait()
    cluster.delete("Pod", "train-1")
    cluster.create(gang("train", 2, gpus=8)[2])
    assert delay.release() == 409
    assert "could not be bound whole" in wait_for_event(cluster, "GangUndone", "train-0")
    assert bound(cluster) == {}


def test_an_eviction_misses_a_pod_that_has_taken_the_name(cluster, relay, relayed):
    cluster.create(node("n2"), pod("victim", gpus=8, nodeName="n1"))
    cluster.create(pod("urgent", gpus=8, **HIGH, **ON_N1))
    relay.meddle = delay = Delay(Request("evict", "victim"))
    relayed.start()
    delay.wait()
    cluster.delete("Pod", "victim")
    cluster.create(pod("victim", gpus=8))
    assert delay.release() == 409
    wait_for(lambda: bound(cluster) == {"urgent": "n1", "victim": "n2"})


@pytest.mark.parametrize("is_replaced", [True, False])
def test_a_gang_whose_node_is_removed_is_completed_or_stopped(cluster, relay, relayed, is_replaced):
    cluster.create(node("n2"), *gang("train", 2, gpus=8))
    relay.meddle = delay = Delay(Request("bind", "train-1"))
    relayed.start("tick: 20s" if is_replaced else None)
    (left,) = {"n1", "n2"} - {cluster.wait_until_bound("train-0")}
    delay.wait()
    cluster.delete("Node", left)
    assert delay.release() == 201  # The API server binds to a node that does not exist.
    cluster.create(pod("marker", gpus=8, nodeSelector={"kubernetes.io/hostname": left}))
    wait_until_told(cluster, "marker", "constraint")
    cluster.delete("Pod", "train-1")  # As the garbage collector does, a minute later.
    cluster.create(gang("train", 2, gpus=8)[2])
    if is_replaced:
        wait_until_told(cluster, "train-1", "capacity")
        cluster.create(node("n3"))
        wait_for(lambda: bound(cluster).keys() == {"train-0", "train-1"})
    else:
        assert "lost a member" in wait_for_event(cluster, "GangUndone", "train-0")


def test_a_gang_is_evicted_whole_though_no_answer_and_no_news_come(cluster, relay, relayed):
    _spread_gang(cluster, "old")
    cluster.create(pod("urgent", gpus=8, **HIGH, **ON_N1))

    def lose_answers(request, send):
        if request != Request("evict", "old-0"):
            return send()
        relay.watches_flow.clear()
        send()
        return None

    relay.meddle = lose_answers
    relayed.start()
    wait_for(lambda: relayed.metric("kube_writes_total", verb="evict") >= 2)
    relay.mend()
    wait_for(lambda: bound(cluster) == {"urgent": "n1"})


def test_a_half_bound_gang_is_not_forgotten_for_being_chosen_as_a_victim(
    cluster, relay, relayed, standby
):
    cluster.create(*gang("train", 2, gpus=4))
    relay.meddle = Delay(Request("bind", "train-1"))
    relayed.start("tick: 20s")
    cluster.wait_until_bound("train-0")
    relayed.stop(signal.SIGKILL)
    cluster.free_lease()

    cluster.create(pod("theirs", gpus=4, nodeName="n1", schedulerName="another"))
    cluster.create(pod("urgent", gpus=4, **HIGH))
    relay.meddle = delay = Delay(Request("evict", "train-0"))
    relayed.start()
    delay.wait()
    relayed.stop(signal.SIGKILL)
    cluster.free_lease()

    cluster.delete("Pod", "urgent")
    standby.start()
    wait_for(lambda: bound(cluster) == {"theirs": "n1"})


def test_a_bind_that_outlives_a_failure_to_store_is_fenced(cluster, relay, relayed):
    cluster.create(pod("stale", gpus=8))
    relay.meddle = delay = Delay(Request("bind", "stale"))
    relayed.start()
    delay.wait()
    touched = {"metadata": {"labels": {"edited": "by-hand"}}}
    cluster.patch("ConfigMap", "apportion-state", touched, NAMESPACE)
    cluster.create(*gang("urgent", 2, gpus=4, **HIGH))
    wait_for(lambda: bound(cluster) == {"urgent-0": "n1", "urgent-1": "n1"})
    assert "cannot keep the state" in relayed.log
    assert delay.release() == 403
