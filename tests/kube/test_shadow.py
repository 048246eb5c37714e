"""`apportion kube --shadow` under its shipped role, beside the real kube-scheduler."""

import json
import re
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from apportion.adapters.kubeapi import ApiError, Client
from apportion.spec.output.units import show_time
from support.kube.cluster import node, path_of, pod
from support.kube.plane import wait_for
from support.kube.scheduler import Scheduler, bound, gang, priority_class

THEIRS = {"schedulerName": "default-scheduler"}
LOW, HIGH = ({"priorityClassName": name, **THEIRS} for name in ("low", "high"))
GUARANTEES = "tenants:\n  a: {guarantee: {GPU: 4}}\n  b: {guarantee: {GPU: 4}}\n"


class Shadow(Scheduler):
    def start(self, policy="", *flags):
        self.write_policy(policy)
        self.launch("--policy", self.policy, "--shadow", *flags)
        wait_for(lambda: self.get("/readyz"), "the shadow to have listed everything")

    def report(self):
        return json.loads(self.get("/shadow.json"))

    def wait_for_pods(self, count, result, when="settled"):
        wait_for(lambda: self.report()["total"][when][result]["pods"] == count, result)
        return self.report()


def _shadow(kubeconfig, folder):
    yield (shadow := Shadow(kubeconfig, folder))
    status = shadow.stop()
    print(shadow.log)
    assert status in (None, 0)
    assert "Traceback" not in shadow.log


@pytest.fixture
def shadow(cluster, shadow_kubeconfig, tmp_path):
    cluster.create(priority_class("low", 1), priority_class("high", 9))
    yield from _shadow(shadow_kubeconfig, tmp_path)


@pytest.fixture
def empowered(cluster, tmp_path):
    """A shadow with an administrator's rights."""
    yield from _shadow(cluster.plane.kubeconfig, tmp_path)


def refused_requests(cluster):
    """As the API server counts them, for every user."""
    text = cluster.plane.kubectl("get", "--raw", "/metrics")
    lines = "\n".join(re.findall(r"^authorization_attempts_total.*$", text, re.MULTILINE))
    samples = [each for family in text_string_to_metric_families(lines) for each in family.samples]
    return sum(each.value for each in samples if each.labels["result"] != "allowed")


def test_it_evicts_one_pod_where_kube_scheduler_evicts_four(
    cluster, shadow, shadow_kubeconfig, kubelet
):
    # kube-scheduler spares the oldest pods first, and so the one pod that would have been enough.
    cluster.create(node("n1"), pod("large", gpus=4, nodeName="n1", **LOW))
    small = [f"small-{n}" for n in range(4)]
    cluster.create(*(pod(name, gpus=1, nodeName="n1", **LOW) for name in small))
    wait_for(lambda: all("startTime" in each["status"] for each in cluster.list("Pod")))
    earlier = show_time(int(time.time()) - 900)
    cluster.patch("Pod", "large/status", {"status": {"startTime": earlier}})
    refused = refused_requests(cluster)
    shadow.start("", "--show-pods")
    cluster.plane.start_scheduler()
    cluster.create(pod("urgent", gpus=4, **HIGH))

    report = shadow.wait_for_pods(1, "both")
    assert bound(cluster) == {"large": "n1", "urgent": "n1"}
    (urgent,) = report["differences"]
    assert urgent["cluster"]["victims"] == [f"default/{name}" for name in small]
    assert urgent["apportion"]["victims"] == ["default/large"]
    assert (report["cluster_victims"], report["unjudged"]) == (4, 0)
    victims = [shadow.metric("shadow_victims_total", by=by) for by in ("cluster", "apportion")]
    assert victims == [4, 1]
    assert re.search(r"victims +4 +1\n", shadow.get("/shadow"))
    assert re.search(r"default/urgent: .*evicting 4 pods.*evicting 1 pod \(", shadow.log)
    assert shadow.stop() == 0
    assert "1 pod judged" in shadow.log

    # Its role allows no write, and the server has refused it nothing: so it tried none.
    assert refused_requests(cluster) == refused
    with Client.from_kubeconfig(shadow_kubeconfig) as client, pytest.raises(ApiError):
        client.request("DELETE", path_of("Pod", "large"))
    assert refused_requests(cluster) == refused + 1


def test_it_writes_nothing_even_with_the_rights_to(cluster, empowered):
    def everything():
        kinds = ("Pod", "Node", "Event", "ConfigMap", "Lease", "Namespace", "PriorityClass")
        found = ((kind, each["metadata"]) for kind in kinds for each in cluster.list(kind))
        return {
            (kind, each.get("namespace"), each["name"]): each["resourceVersion"]
            for kind, each in found
            if each.get("namespace") not in ("kube-system", "kube-public")  # The server's own.
        }

    cluster.create(priority_class("high", 9), node("n1"), node("n2"))
    cluster.create(pod("victim", gpus=8, nodeName="n1"), pod("huge", gpus=9))
    cluster.create(*(pod(name, gpus=8, priorityClassName="high") for name in ("one", "two")))
    before = everything()
    empowered.start("", "--namespace", "not-yet-made")
    waiting = empowered.wait_for_pods(2, "apportion_only", "waiting")["total"]["waiting"]
    assert waiting["apportion_only"]["apportion"]["victims"] == 1
    assert waiting["neither"]["reasons"] == {"shape": 1}
    empowered.write_policy("tenants: [")
    wait_for(lambda: empowered.metric("policy_refused"))
    assert empowered.stop() == 0
    assert everything() == before


def test_every_pod_of_a_burst_is_judged_before_its_bind(cluster, shadow, kubelet):
    cluster.create_many(node(f"n{n}") for n in range(10))
    cluster.plane.start_scheduler()
    cluster.create(pod("first", **THEIRS))
    cluster.wait_until_bound("first")
    shadow.start("tenants:\n  default: {limit: {GPU: 50}}\n")
    for n in range(60):
        cluster.create(pod(f"p{n:02}", gpus=1, **THEIRS))
    shadow.wait_for_pods(50, "both")
    report = shadow.wait_for_pods(10, "cluster_only")
    assert report["total"]["settled"]["cluster_only"]["reasons"] == {"quota": 10}
    assert report["unjudged"] == 0
    idle = {"cluster": 20, "apportion": 20, "held_back": 10}
    wait_for(lambda: shadow.report()["idle_gpus"] == idle)
    # Nobody asked for pods to be named.
    assert report["differences"] is None
    assert "p59" in shadow.log
    assert not any("p59" in shadow.get(path) for path in ("/shadow", "/shadow.json", "/metrics"))


def test_a_guarantee_that_kube_scheduler_knows_nothing_of(cluster, shadow, kubelet):
    cluster.create(node("n1"), pod("borrower", namespace="a", gpus=6, nodeName="n1", **THEIRS))
    cluster.plane.start_scheduler()
    shadow.start(GUARANTEES, "--show-pods")
    cluster.create(pod("owner", namespace="b", gpus=4, **THEIRS))
    (owner,) = wait_for(lambda: shadow.report()["differences"])
    assert (owner["result"], owner["waiting"]) == ("apportion_only", True)
    assert owner["apportion"]["victims"] == ["a/borrower"]
    assert "b/owner: the cluster has found no room" in shadow.log
    assert shadow.metric("shadow_waiting_pods", tenant="b", result="apportion_only") == 1
    assert shadow.report()["idle_gpus"] == {"cluster": 2, "apportion": 4, "held_back": 0}

    kubelet.finish("borrower", "a")
    both = shadow.wait_for_pods(1, "both")["tenants"]["b"]["settled"]["both"]
    assert both["cluster"]["wait_seconds"] > both["apportion"]["wait_seconds"] + 2
    assert (both["cluster"]["victims"], both["apportion"]["victims"]) == (0, 1)


def test_room_that_the_cluster_makes_is_not_put_to_apportions_credit(cluster, shadow, kubelet):
    kubelet.lingering.add("kept")
    safe = {"labels": {"preemptible": "false"}, "terminationGracePeriodSeconds": 600}
    cluster.create(node("n1"), pod("kept", gpus=8, nodeName="n1", **safe, **LOW))
    cluster.plane.start_scheduler()
    shadow.start("classes: {low: {opt_out: true}}")
    cluster.create(pod("urgent", gpus=8, **HIGH))
    shadow.wait_for_pods(1, "cluster_only", "waiting")
    wait_for(lambda: "deletionTimestamp" in cluster.get("Pod", "kept")["metadata"])
    kubelet.release()
    tally = shadow.wait_for_pods(1, "cluster_only")["total"]["settled"]["cluster_only"]
    assert (tally["cluster"]["victims"], tally["reasons"]) == (1, {"protected": 1})


def test_a_gang_that_kube_scheduler_starts_in_part(cluster, shadow, kubelet):
    cluster.install_pod_groups()
    group, *members = gang("train", 3, gpus=4, **THEIRS)
    cluster.create(node("n1"), group)
    cluster.plane.start_scheduler()
    shadow.start()
    cluster.create(*members)
    shadow.wait_for_pods(2, "cluster_only")
    shadow.wait_for_pods(1, "neither", "waiting")
    wait_for(lambda: shadow.metric("shadow_idle_gpus", by="held_back") == 8)


def test_it_goes_on_after_an_outage(cluster, shadow, kubelet):
    cluster.create(node("n1"))
    shadow.start()
    cluster.plane.stop_api_server()
    wait_for(lambda: shadow.get("/readyz") is None)
    assert shadow.get("/healthz") and shadow.get("/shadow")
    cluster.plane.start_api_server()
    cluster.create(pod("after", gpus=1, **THEIRS))
    shadow.wait_for_pods(1, "apportion_only", "waiting")
    wait_for(lambda: shadow.get("/readyz"))
    cluster.plane.start_scheduler()
    wait_for(lambda: (r := shadow.report())["total"]["settled"]["both"]["pods"] + r["unjudged"])
