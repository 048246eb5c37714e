"""The observer of the fault tests can fail: here the test itself schedules, badly."""

import pytest

from support import waiting
from support.kube.cluster import GPU, node, path_of, pod
from support.kube.scheduler import gang


def test_it_finds_a_node_and_a_limit_that_were_exceeded_for_a_moment(cluster, observer):
    observer.limits = {"lab": {GPU: 3}}
    cluster.create(node("n1", cpu="2", gpus=4), node("n2"))
    cluster.create(pod("a", namespace="lab", cpu="1500m", gpus=3, nodeName="n1"))
    cluster.create(pod("fits", cpu="500m", gpus=1, nodeName="n1"))
    observer.check()
    cluster.create(pod("b", cpu="1", nodeName="n1"))
    cluster.create(pod("c", namespace="lab", gpus=1, nodeName="n2"))
    cluster.delete("Pod", "b")
    cluster.delete("Pod", "c", "lab")
    with pytest.raises(AssertionError):
        observer.check()
    assert observer.excesses() == [f"limit lab: 4 {GPU} of 3", "node n1: 3 cpu of 2"]


def test_a_pod_holds_its_room_until_it_is_gone(cluster, observer):
    cluster.create(node("n1"), pod("victim", gpus=8, nodeName="n1"))
    cluster.request("DELETE", path_of("Pod", "victim"))
    cluster.create(pod("early", gpus=1, nodeName="n1"))
    observer.catch_up()
    assert observer.excesses() == [f"node n1: 9 {GPU} of 8"]


def test_it_finds_a_gang_that_stays_partial(cluster, observer, monkeypatch):
    cluster.create(node("n1"), *gang("train", 2, nodeName="n1"))
    observer.check()
    cluster.request("DELETE", path_of("Pod", "train-0"))
    observer.catch_up()
    monkeypatch.setattr(waiting, "PATIENCE", 0)
    with pytest.raises(AssertionError, match=r"partial gangs \['train'\]"):
        observer.check()
