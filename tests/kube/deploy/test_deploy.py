"""The files of deploy/, as kubectl, the API server and promtool take them."""

import json
import re
import shutil

import pytest
import yaml

from apportion.adapters.kubeapi import Client
from apportion.adapters.kubeapi.resources import RESOURCES
from apportion.adapters.policy.load import load_policy
from apportion.service.kube.policies import NO_SOURCE, Policies
from apportion.service.metrics import Metrics
from support.kube.cluster import NAMESPACE, SHADOW_NAMESPACE, path_of
from support.kube.plane import ROOT, find_binary, run

DEPLOY = ROOT / "deploy"
ALERTS = DEPLOY / "alerts.yaml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
SUSPENDED = "jobs", "jobsets", "trainjobs", "pytorchjobs", "mpijobs", "rayclusters", "rayjobs"
READS = {"get", "list", "watch"}


def rendered(plane, overlay):
    return list(yaml.safe_load_all(plane.kubectl("kustomize", DEPLOY / overlay)))


def rights(kubeconfig, namespace):
    """As (verb, resource), without what every user may do."""
    path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
    with Client.from_kubeconfig(kubeconfig) as client:
        answer = json.loads(client.request("POST", path, {"spec": {"namespace": namespace}}))
    return {
        (verb, resource)
        for rule in answer["status"]["resourceRules"]
        for verb in rule["verbs"]
        for resource in rule["resources"]
        if not resource.startswith("selfsubject")
    }


@pytest.mark.usefixtures("scheduler_kubeconfig", "shadow_kubeconfig")
@pytest.mark.parametrize(("overlay", "replicas"), [("base", 2), ("shadow", 1)])
def test_the_pods_pass_the_restricted_security_standard(cluster, overlay, replicas):
    objects = {each["kind"]: each for each in rendered(cluster.plane, overlay)}
    namespace, deployment = objects["Namespace"]["metadata"], objects["Deployment"]["spec"]
    assert namespace["labels"]["pod-security.kubernetes.io/enforce"] == "restricted"
    assert deployment["replicas"] == replicas
    body = {"metadata": {"name": "p"}, "spec": deployment["template"]["spec"]}
    stored = cluster.request("POST", path_of("Pod", "", namespace["name"]), body)["spec"]
    assert stored["schedulerName"] == "default-scheduler"
    assert stored["serviceAccountName"] == objects["ServiceAccount"]["metadata"]["name"]
    assert stored["volumes"][0]["configMap"]["name"] == objects["ConfigMap"]["metadata"]["name"]
    assert ("--shadow" in stored["containers"][0]["args"]) == (overlay == "shadow")


@pytest.mark.parametrize("overlay", ["base", "shadow"])
def test_only_the_namespace_of_prometheus_may_reach_the_port(plane, overlay):
    objects = {each["kind"]: each for each in rendered(plane, overlay)}
    policy, deployment = objects["NetworkPolicy"], objects["Deployment"]
    pod, spec = deployment["spec"]["template"], policy["spec"]
    assert policy["metadata"]["namespace"] == deployment["metadata"]["namespace"]
    assert spec["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert spec["policyTypes"] == ["Ingress"]  # It must still reach the API server.
    assert "hostNetwork" not in pod["spec"]
    # The API server sets this label, so a tenant cannot give it to its own namespace.
    peer = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}}}
    port = pod["spec"]["containers"][0]["ports"][0]["containerPort"]
    assert spec["ingress"] == [{"from": [peer], "ports": [{"protocol": "TCP", "port": port}]}]


def test_the_base_lists_all_its_files():
    listed = yaml.safe_load((DEPLOY / "base/kustomization.yaml").read_text())["resources"]
    files = {path.name for path in (DEPLOY / "base").iterdir()}
    assert files - set(listed) == {"kustomization.yaml", "policy.yaml"}


def test_the_overlays_share_no_object(plane):
    base, shadow = (
        {(each["kind"], each["metadata"]["name"]) for each in rendered(plane, overlay)}
        for overlay in ("base", "shadow")
    )
    assert base & shadow == set()


def test_the_documented_step_removes_all_of_the_shadow_and_no_more(plane, tmp_path):
    manual = (ROOT / "docs/deploy.md").read_text()
    (mine := shutil.copytree(DEPLOY, tmp_path / "deploy") / "mine").mkdir(exist_ok=True)
    (mine / "policy.yaml").write_text("version: 1\n")
    (mine / "kustomization.yaml").write_text(
        re.search(r"```yaml\n(resources:.*?)```", manual, re.S)[1]
    )
    folder = re.search(r"^kubectl delete -k (\S+)$", manual, re.M)[1]
    removed, installed = (
        set(plane.kubectl("delete", "-k", each, "--dry-run=client", "-o", "name").split())
        for each in (ROOT / folder, mine)
    )
    assert removed == installed
    assert "clusterrolebinding.rbac.authorization.k8s.io/apportion-read-shadow" in removed


@pytest.mark.parametrize("overlay", ["base", "shadow"])
def test_the_documented_patches_apply(plane, tmp_path, overlay):
    manual = (ROOT / "docs/monitoring.md").read_text()
    patches = "".join(re.findall(r"```yaml\npatches:\n(.*?)```", manual, re.S))
    (mine := shutil.copytree(DEPLOY, tmp_path / "deploy") / "mine").mkdir(exist_ok=True)
    (mine / "kustomization.yaml").write_text(f"resources: [../{overlay}]\npatches:\n{patches}")
    text = plane.kubectl("kustomize", mine)
    assert "kubernetes.io/metadata.name: observability" in text
    assert "- --show-pods" in text


@pytest.mark.parametrize("namespace", ["default", NAMESPACE, SHADOW_NAMESPACE])
def test_the_shadow_may_only_read(shadow_kubeconfig, scheduler_kubeconfig, namespace):
    granted = rights(shadow_kubeconfig, namespace)
    assert {verb for verb, _ in granted} <= READS
    assert {(verb, each.plural) for each in RESOURCES for verb in ("list", "watch")} <= granted


def test_the_scheduler_may_do_little_outside_its_namespace(scheduler_kubeconfig):
    granted = rights(scheduler_kubeconfig, "default")
    assert not {resource for _, resource in granted} & {"*", "secrets", "configmaps", "leases"}
    assert {right for right in granted if right[0] not in READS and right[1] != "events"} == {
        ("create", "pods/binding"),
        ("create", "pods/eviction"),
        ("delete", "pods"),
        ("patch", "pods/status"),
        ("patch", "persistentvolumeclaims"),
        ("patch", "persistentvolumes"),
        ("patch", "nodes"),
        ("patch", "podgroups"),
        *(("patch", owner) for owner in SUSPENDED),
    }


def test_the_shipped_policy_is_valid():
    assert load_policy(DEPLOY / "base/policy.yaml").tenants == {}


def test_the_alerts_are_well_formed_and_use_metrics_that_exist():
    run(find_binary("promtool"), "check", "rules", "--lint-fatal", ALERTS)
    used = set(re.findall(r"apportion_\w+", ALERTS.read_text()))
    Policies(NO_SOURCE, metrics := Metrics(), lambda: None)
    assert used - set(re.findall(r"# TYPE (\w+)", metrics.render().decode())) == set()


FAIRNESS, MISSED = "apportion_fairness_index", "apportion_promises_missed_total"
PREEMPTED, LEADER = "apportion_preemptions_total", "apportion_leader"
CYCLE = "apportion_last_cycle_timestamp_seconds"
ALARMS = "apportion_alarms_total"
REFUSED = "apportion_policy_refused"
DAY = 24 * 60


# A series is (metric, pod, a value for each minute). The last column is {minute: whether it fires}.
@pytest.mark.parametrize(
    ("alert", "series", "firing"),
    [
        ("Unfair", [(FAIRNESS, "a", "0.3x4400")], {3 * DAY - 1: False, 3 * DAY + 1: True}),
        ("Unfair", [(FAIRNESS, "a", "0.25x4400")], {3 * DAY + 1: False}),
        ("Unfair", [(FAIRNESS, "a", "0.3x99 0.1x9 0.3x4300")], {3 * DAY + 1: False}),
        (
            "Unfair",
            [(FAIRNESS, "a", "0.3x99 stale"), (FAIRNESS, "b", "_x102 0.3x4300")],
            {3 * DAY + 1: True},
        ),
        ("PromiseMissed", [(MISSED, "a", "0x9 1x30")], {9: False, 11: True, 30: False}),
        ("PromiseMissed", [(MISSED, "a", "5x9 0x30")], {11: False}),
        ("WaitUnbounded", [(ALARMS, "a", "0x9 1x30")], {9: False, 11: True, 30: False}),
        ("PreemptionStorm", [(PREEMPTED, "a", "0+20x40")], {10: False, 30: True}),
        ("PreemptionStorm", [(PREEMPTED, "a", "0+5x40")], {30: False}),
        ("PreemptionStorm", [(PREEMPTED, "a", "0x9 900x40")], {19: False, 26: False}),
        ("Stalled", [(LEADER, "a", "1x20"), (CYCLE, "a", "0+60x9 540x10")], {10: False, 15: True}),
        (
            "Stalled",
            [
                (LEADER, "a", "1x20"),
                (CYCLE, "a", "0+60x20"),
                (LEADER, "b", "0x20"),
                (CYCLE, "b", "0x20"),
            ],
            {15: False},
        ),
        ("NoLeader", [(LEADER, "a", "1x4 0x20"), (LEADER, "b", "0x5 1x20")], {5: False, 9: False}),
        ("NoLeader", [(LEADER, "a", "1x4 0x20"), (LEADER, "b", "0x25")], {6: False, 8: True}),
        (
            "PolicyRefused",
            [(LEADER, "a", "1x30"), (REFUSED, "a", "0x4 1x9 0x15")],
            {4: False, 8: False, 11: True, 16: False},
        ),
        (
            "PolicyRefused",
            [
                (LEADER, "a", "0x20"),
                (REFUSED, "a", "1x20"),
                (LEADER, "b", "1x20"),
                (REFUSED, "b", "0x20"),
            ],
            {15: False},
        ),
    ],
)
def test_an_alert_fires_when_it_should(tmp_path, alert, series, firing):
    check_alert(tmp_path, alert, series, firing, NAMESPACE, {"namespace": NAMESPACE})


def test_a_shadow_raises_no_alert_and_is_no_leader(tmp_path):
    series = [(LEADER, "a", "1x40"), (PREEMPTED, "a", "0+20x40")]
    check_alert(tmp_path, "PreemptionStorm", series, {30: False}, SHADOW_NAMESPACE, {})
    check_alert(tmp_path, "NoLeader", series, {30: True}, SHADOW_NAMESPACE, {})


def check_alert(folder, alert, series, firing, namespace, labels):
    rule = RULES[name := f"Apportion{alert}"]
    expected = {"exp_labels": rule["labels"] | labels, "exp_annotations": rule["annotations"]}
    test = {
        "interval": "1m",
        "input_series": [
            {"series": f'{metric}{{namespace="{namespace}",pod="{pod}"}}', "values": values}
            for metric, pod, values in series
        ],
        "alert_rule_test": [
            {"eval_time": f"{minute}m", "alertname": name, "exp_alerts": [expected] * fires}
            for minute, fires in firing.items()
        ],
    }
    (file := folder / "test.yaml").write_text(
        json.dumps({"rule_files": [str(ALERTS)], "tests": [test]})
    )
    run(find_binary("promtool"), "test", "rules", file)
