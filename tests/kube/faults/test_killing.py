"""Two stories, each played again for each of its writes, with a SIGKILL just after that write."""

import base64
import gzip
import json
import signal
import threading
from functools import partial

import pytest

from support.kube.cluster import GPU, NAMESPACE, node, pod
from support.kube.jobs import TRACKING, failures, job, names_of, pods_of, suspension, wait_for_pods
from support.kube.observer import Observer
from support.kube.plane import wait_for
from support.kube.scheduler import condition, gang, priority_class

POLICY = """
tick: 1s
aging: 1s
classes: {yielding: {yields: true, term: 3s}, low: {claims: false}, high: {claims: false}}
tenants: {lab: {limit: {GPU: 4}}}
"""
ENDING = {"urgent-0": "n1", "urgent-1": "n1", "aged-0": "n3", "aged-1": "n3", "capped-0": "n4"}


def _story():
    """`urgent` preempts `old`, though it needs only old-0's node, and `aged` gets a promise."""

    def on(host, priority, gpus, where="nodeSelector"):
        place = {"kubernetes.io/hostname": host} if where == "nodeSelector" else host
        brief = {"terminationGracePeriodSeconds": 1}
        return {where: place, "priorityClassName": priority, "gpus": gpus, **brief}

    old = gang("old", 2, **on("n1", "low", 8, "nodeName"))
    old[2]["spec"]["nodeName"] = "n2"
    return [
        *(priority_class(name, n) for n, name in enumerate(("low", "yielding", "high"))),
        *(node(f"n{n}") for n in range(1, 5)),
        *old,
        *gang("urgent", 2, **on("n1", "high", 4)),
        pod("brief", **on("n3", "yielding", 8, "nodeName")),
        *gang("aged", 2, **on("n3", "yielding", 4)),
        *(pod(f"capped-{n}", namespace="lab", **on("n4", "low", 4)) for n in range(2)),
    ]


class Killer:
    """Passes writes on one at a time, and kills after the `number`th of a kind to a job."""

    def __init__(self, scheduler, kind, job, number):
        self.left, self._scheduler, self._kind, self._job = number, scheduler, kind, job
        self._lock = threading.Lock()

    def __call__(self, request, send):
        if request.kind in ("read", "watch"):
            return send()
        with self._lock:
            if not self.left:
                return None
            counts = request.kind == self._kind and request.pod.startswith(self._job)
            if (status := send()) < 300 and counts:
                if self.left == 1 and (process := self._scheduler.process):
                    process.kill()
                self.left -= 1
            return status


def _is_over(cluster, observer):
    """Every pod is where it belongs or is told why it waits, and the stored state knows it."""
    if observer.running() != ENDING or not condition(cluster, "capped-1", "lab"):
        return False
    stored = cluster.get("ConfigMap", "apportion-state", NAMESPACE)["binaryData"]["state.json.gz"]
    return not json.loads(gzip.decompress(base64.b64decode(stored)))["gangs"]


def _play(cluster, relay, first, second, *write):
    """Returns the gangs that the kill left partial, or None if the story had no such write."""
    with Observer(cluster.plane) as observer:
        observer.limits, split = {"lab": {GPU: 4}}, None
        cluster.create(*_story())
        relay.meddle = killer = Killer(first, *write)
        first.launch()
        wait_for(lambda: not killer.left or _is_over(cluster, observer), "a kill or the ending")
        first.stop(signal.SIGKILL)
        if not killer.left:
            observer.catch_up()
            split = observer.partial_gangs()
            print(f"killed after {write}, with the partial gangs {split}")
            cluster.free_lease()
            second.start()
            wait_for(lambda: _is_over(cluster, observer), "the ending")
            second.stop(signal.SIGKILL)
        observer.check()
        assert observer.stopped() == {"old-0", "old-1", "brief"}
    assert "PromiseWithdrawn" not in first.log + second.log
    cluster.reset()
    return split


@pytest.fixture
def play(cluster, kubelet, relay, relayed, standby):
    cluster.install_pod_groups()
    relayed.write_policy(POLICY)
    standby.write_policy(POLICY)
    return partial(_play, cluster, relay, relayed, standby)


@pytest.mark.parametrize(
    ("kind", "job", "number", "is_split"),
    [
        ("bind", "capped", 1, False),
        ("evict", "old", 1, True),
        ("evict", "old", 2, False),
        ("bind", "urgent", 1, True),
        ("bind", "urgent", 2, False),
        ("evict", "brief", 1, False),
        ("bind", "aged", 1, True),
        ("bind", "aged", 2, False),
    ],
)
def test_a_kill_after_each_bind_and_eviction(play, kind, job, number, is_split):
    assert (job in play(kind, job, number)) == is_split


# Dry runs, Events and renewals are the only other writes. They leave nothing that is read again.
@pytest.mark.parametrize("kind", ["store", "condition"])
def test_a_kill_after_each_other_write(play, kind):
    """How many there are depends on what each cycle happens to see."""
    number = 1
    while play(kind, "", number) is not None:
        number += 1
    assert number > 1


@pytest.mark.parametrize(
    ("kind", "number", "is_wanted"),
    [
        ("untrack", 1, True),
        ("untrack", 2, True),
        ("untrack", 2, False),
        ("suspend", 1, True),
        ("suspend", 1, False),
        ("evict", 1, True),
        ("evict", 2, True),
        ("resume", 1, True),
    ],
)
def test_a_kill_after_each_write_of_a_suspension(
    cluster, controllers, kubelet, relay, relayed, standby, kind, number, is_wanted
):
    """Unless the room `is_wanted`, the urgent pod is gone before the next leader comes."""
    cluster.create(priority_class("high", 9), node("n1", gpus=2), job("train", 2, backoffLimit=0))
    relayed.start()
    old = wait_for_pods(cluster, "train", 2)
    kubelet.lingering |= old if kind == "evict" else set()
    relay.meddle = killer = Killer(relayed, kind, "train", number)
    cluster.create(pod("urgent", gpus=2, priorityClassName="high"))
    wait_for(lambda: not killer.left, "the kill")
    relayed.stop(signal.SIGKILL)
    kubelet.release()
    cluster.free_lease()
    if not is_wanted:
        cluster.delete("Pod", "urgent")
    standby.start()
    if is_wanted:
        cluster.wait_until_bound("urgent")
        cluster.delete("Pod", "urgent")

    def is_over():
        tracked = [
            p for p in pods_of(cluster, "train") if TRACKING in p["metadata"].get("finalizers", ())
        ]
        running = names_of(cluster, "train", "Running")
        return suspension(cluster, "train") == (False, None) and len(tracked) == len(running) == 2

    wait_for(is_over, "the Job to run, with its pods counted")
    assert failures(cluster, "train") == 0
    assert (names_of(cluster, "train", "Running") == old) == (kind == "untrack" and not is_wanted)
